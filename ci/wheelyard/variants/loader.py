"""Loads the build of this module that suits the installed torch, the GPU stack and the CPU.

wheelyard put this file in the place of a native module, whose builds lie beside it. It runs on
Python 3.8 and later, with the standard library alone.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # importing typing would take longer than all the rest
if TYPE_CHECKING:
    from typing import Any

_HWCAP = -1
_TILES = 0x60000
_OS_SAVES_REGISTERS = 1 << 27
# cpuid(leaf, subleaf, uint32 registers[4]) and xgetbv(), for the System V convention.
_CPUID = bytes.fromhex("53 4989d0 89f8 89f1 0fa2 418900 41895804 41894808 4189500c 5b c3")
_XGETBV = bytes.fromhex("31c9 0f01d0 c3")
_RUNTIME_FOLDERS = ("nvidia/cu{}/lib", "nvidia/cuda_runtime/lib")


class Machine:
    """Asks the machine, and only what a choice needs."""

    def __init__(self, stacks: dict[str, tuple[str, str]] | None = None) -> None:
        """`stacks` has the title of each kind of GPU, and its attribute of `torch.version`."""
        self.stacks = stacks or {}
        self._answers: dict[Any, Any] = {}

    def ask(self, question: str, *arguments: Any) -> Any:
        key = (question, *arguments)
        if key not in self._answers:
            self._answers[key] = getattr(self, question)(*arguments)
        return self._answers[key]

    def torch(self) -> dict[str, Any] | None:
        try:
            import torch
        except ModuleNotFoundError as error:
            if error.name != "torch":
                raise
            return None
        gpu = None
        for kind, (_, attribute) in self.stacks.items():
            if version := getattr(torch.version, attribute, None):
                gpu = kind, _numbers(version)
        return {
            "text": str(torch.__version__),
            "minor": _numbers(torch.__version__),
            "cxx11_abi": torch.compiled_with_cxx11_abi(),
            "gpu": gpu,
        }

    def driver(self) -> tuple[int, int] | None:
        """Returns the newest CUDA that the driver supports."""
        import ctypes

        version = ctypes.c_int()
        driver = _library("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
        if not driver or driver.cuDriverGetVersion(ctypes.byref(version)) or not version.value:
            return None
        return version.value // 1000, version.value % 1000 // 10

    def has_runtime(self, major: int) -> bool:
        name = f"cudart64_{major}.dll" if os.name == "nt" else f"libcudart.so.{major}"
        paths = (
            os.path.join(top, each.format(major), name)
            for top in sys.path
            for each in _RUNTIME_FOLDERS
        )
        return any(map(_library, [*filter(os.path.exists, paths), name]))

    def cpuid(self, leaf: int, subleaf: int) -> list[int]:
        import ctypes

        if leaf == _HWCAP:
            return [ctypes.CDLL(None).getauxval(16)]
        registers = (ctypes.c_uint32 * 4)()
        first = leaf & 0x80000000
        # Past the highest leaf, a CPU repeats another's answer.
        if leaf == first or leaf <= self.ask("cpuid", first, 0)[0]:
            self._run(_CPUID, ctypes.c_uint32(leaf), ctypes.c_uint32(subleaf), registers)
        return list(registers)

    def saved_registers(self) -> int:
        return self._run(_XGETBV) if self.ask("cpuid", 1, 0)[2] & _OS_SAVES_REGISTERS else 0

    def may_use_tiles(self) -> bool:
        """Linux gives AMX tiles only to a process that asks."""
        import ctypes

        arch_prctl, request_permission, tile_data = map(ctypes.c_long, (158, 0x1023, 18))
        return bool(ctypes.CDLL(None).syscall(arch_prctl, request_permission, tile_data) == 0)

    def _run(self, code: bytes, *arguments: Any) -> int:
        import ctypes
        import mmap

        try:
            access = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC  # an emulator must read it
            page = mmap.mmap(-1, len(code), mmap.MAP_PRIVATE, access)
        except (OSError, AttributeError):  # a system that forbids this gets the baseline
            return 0
        page.write(code)
        address = ctypes.addressof(ctypes.c_char.from_buffer(page))
        return int(ctypes.CFUNCTYPE(ctypes.c_uint32)(address)(*arguments))


def _library(name: str) -> Any:
    import ctypes

    try:
        return ctypes.CDLL(name)
    except OSError:
        return None


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(int("".join(filter(str.isdigit, each[:2]))) for each in version.split(".")[:2])


def _dotted(numbers: tuple[int, ...]) -> str:
    return ".".join(map(str, numbers))


def _gpu_text(gpu: tuple[str, tuple[int, ...]], machine: Machine) -> str:
    return f"{machine.stacks[gpu[0]][0]} {_dotted(gpu[1])}"


def torch_objection(variant: dict[str, Any], machine: Machine) -> str | None:
    if not variant["torch"]:
        return None
    (oldest, newest, requirement), torch = variant["torch"], machine.ask("torch")
    if not torch or not oldest <= torch["minor"] <= newest:
        return f"needs {requirement}"
    if variant["cxx11_abi"] not in (None, torch["cxx11_abi"]):
        return f"needs a torch with _GLIBCXX_USE_CXX11_ABI={variant['cxx11_abi']:d}"
    return None


def gpu_objection(variant: dict[str, Any], machine: Machine) -> str | None:
    if not variant["gpu"] or not variant["uses_gpu"]:
        return None
    kind, (major, *_) = variant["gpu"]
    wanted = _gpu_text((kind, (major,)), machine)
    if variant["torch"]:
        found = (machine.ask("torch") or {}).get("gpu")
        return (
            None
            if found and (found[0], found[1][0]) == (kind, major)
            else f"needs a torch built for {wanted}"
        )
    # Without torch, a merge takes only builds for the driver that `Machine` can ask.
    if (machine.ask("driver") or (major,))[0] < major:
        return f"needs a driver for {wanted}"
    if variant["needs_runtime"] and not machine.ask("has_runtime", major):
        return f"needs the runtime of {wanted}"
    return None


def _uses_tiles(variant: dict[str, Any]) -> bool:
    return any(feature[-1] == _TILES for feature in variant["features"])


def cpu_objection(variant: dict[str, Any], machine: Machine) -> str | None:
    for name, leaf, subleaf, register, bit, state in reversed(variant["features"]):
        if not machine.ask("cpuid", leaf, subleaf)[register] >> bit & 1:
            return f"needs a CPU with {name}"
        if state and machine.ask("saved_registers") & state != state:
            return f"needs the system to enable the registers of {name}"
    if _uses_tiles(variant) and not machine.ask("may_use_tiles"):
        return "needs the kernel's permission to use AMX"
    return None


def _preference(variant: dict[str, Any], machine: Machine) -> tuple[Any, ...]:
    oldest_torch = variant["torch"][0] if variant["torch"] else ()
    return _gpu_fit(variant, machine), oldest_torch, len(variant["features"])


def _gpu_fit(variant: dict[str, Any], machine: Machine) -> tuple[int, tuple[int, ...]]:
    """Best is the newest build that is not newer than the GPU stack."""
    own = variant["gpu"]
    if not own:
        return 1, ()
    if variant["torch"]:
        found = (machine.ask("torch") or {}).get("gpu")
    else:
        found = machine.ask("driver") and (own[0], machine.ask("driver"))
    if not found or found[0] != own[0]:
        return 0, ()
    is_newer = own[1] > found[1]
    fit = tuple(-each for each in own[1]) if is_newer else own[1]
    return 2 + 2 * (own[1][0] == found[1][0]) + (not is_newer), fit


def choose(module: str, table: dict[str, Any], machine: Machine) -> dict[str, Any]:
    variable, variants = table["variable"], table["variants"]
    words = set(os.environ.get(variable, "").lower().replace(",", " ").replace("-", " ").split())
    if words - set(table["words"]):
        raise ImportError(
            f"{variable} must be made of these words: {', '.join(table['words'])}.", name=module
        )
    # A word that none of this module's variants has is meant for another module.
    words &= {word for each in variants for word in each["words"].values()}
    objections = {"torch": torch_objection, "gpu": gpu_objection, "cpu": cpu_objection}
    lost = []
    for variant in sorted(variants, key=lambda each: _preference(each, machine), reverse=True):
        reason = None if words <= set(variant["words"].values()) else f"is ruled out by {variable}"
        for kind, objection in objections.items():
            if not reason and variant["words"].get(kind) not in words:
                reason = objection(variant, machine)
        if not reason:
            return dict(variant)
        lost.append(f"  {variant['name']} {reason}")
    lines = [f"{module} has no build for this environment.", _installed(variants, machine), *lost]
    lines.append(
        f"Install what one of those needs, or a build of {table['project']} for what you have."
    )
    raise ImportError("\n".join(filter(None, lines)), name=module)


def _installed(variants: list[dict[str, Any]], machine: Machine) -> str | None:
    if any(each["torch"] for each in variants):
        torch = machine.ask("torch")
        if not torch:
            return "torch is not installed."
        flavour = _gpu_text(torch["gpu"], machine) if torch["gpu"] else "the CPU"
        return f"torch {torch['text']} is installed, for {flavour}."
    if any(each["gpu"] for each in variants):
        driver = machine.ask("driver")
        return (
            f"The driver is for CUDA {_dotted(driver)}." if driver else "There is no CUDA driver."
        )
    return None


def load(namespace: dict[str, Any], table: dict[str, Any]) -> None:
    """Puts the native module in this one's place. Its `__variant__` says which it is."""
    from importlib.machinery import ExtensionFileLoader, ModuleSpec

    if "__variant__" in namespace:  # importlib.reload runs this file within the native module
        namespace.update(namespace["__variant_origin__"])
        return
    name, machine = namespace["__name__"], Machine(table["stacks"])
    variant = choose(name, table, machine)
    if _uses_tiles(variant):  # even if the choice was forced
        machine.ask("may_use_tiles")
    path = os.path.join(os.path.dirname(namespace["__file__"]), variant["file"])
    loader = ExtensionFileLoader(name, path)
    spec = ModuleSpec(name, loader, origin=path)
    spec.has_location = True
    module = loader.create_module(spec)
    origin = {"__spec__": spec, "__loader__": loader, "__package__": spec.parent, "__file__": path}
    vars(module).update(origin, __variant__=variant["name"], __variant_origin__=origin)
    # A thread that has been waiting for this import gets the module that it first saw.
    namespace["__getattr__"] = lambda attribute: getattr(module, attribute)
    sys.modules[name] = module
    vars(spec)["_initializing"] = True  # which makes other threads wait
    try:
        loader.exec_module(module)
    finally:
        vars(spec)["_initializing"] = False
