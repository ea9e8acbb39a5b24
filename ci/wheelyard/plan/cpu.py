"""Defines the CPU levels for the compiler's flags, the loader's conditions and the audit."""

from dataclasses import dataclass
from typing import NamedTuple

from wheelyard.errors import SettingsError, nearest

BASELINE = "baseline"
_EAX, _EBX, _ECX, _EDX = range(4)
# The registers that the system must save, as bits of XCR0.
_YMM, _ZMM, _TILES = 0x6, 0xE6, 0x60000
_HWCAP = -1


class Feature(NamedTuple):
    name: str
    """This is how gcc spells it."""
    leaf: int
    """This is the leaf of CPUID. On Arm, the bit is one of AT_HWCAP."""
    subleaf: int
    register: int
    bit: int
    state: int = 0


_X86 = {
    BASELINE: (),
    "avx2": (
        Feature("sse3", 1, 0, _ECX, 0),
        Feature("ssse3", 1, 0, _ECX, 9),
        Feature("sse4.1", 1, 0, _ECX, 19),
        Feature("sse4.2", 1, 0, _ECX, 20),
        Feature("popcnt", 1, 0, _ECX, 23),
        Feature("movbe", 1, 0, _ECX, 22),
        Feature("xsave", 1, 0, _ECX, 26),
        Feature("bmi", 7, 0, _EBX, 3),
        Feature("bmi2", 7, 0, _EBX, 8),
        Feature("lzcnt", 0x80000001, 0, _ECX, 5),
        Feature("avx", 1, 0, _ECX, 28, _YMM),
        Feature("f16c", 1, 0, _ECX, 29, _YMM),
        Feature("fma", 1, 0, _ECX, 12, _YMM),
        Feature("avx2", 7, 0, _EBX, 5, _YMM),
    ),
    "avx512": (
        Feature("avx512f", 7, 0, _EBX, 16, _ZMM),
        Feature("avx512dq", 7, 0, _EBX, 17, _ZMM),
        Feature("avx512cd", 7, 0, _EBX, 28, _ZMM),
        Feature("avx512bw", 7, 0, _EBX, 30, _ZMM),
        Feature("avx512vl", 7, 0, _EBX, 31, _ZMM),
    ),
    "avx512vnni": (Feature("avx512vnni", 7, 0, _ECX, 11, _ZMM),),
    "avx512vbmi": (Feature("avx512vbmi", 7, 0, _ECX, 1, _ZMM),),
    "avx512bf16": (Feature("avx512bf16", 7, 1, _EAX, 5, _ZMM),),
    "amx": (
        Feature("amx-tile", 7, 0, _EDX, 24, _TILES),
        Feature("amx-int8", 7, 0, _EDX, 25, _TILES),
        Feature("amx-bf16", 7, 0, _EDX, 22, _TILES),
    ),
}
# gcc 12 has the dot products only on top of Armv8.2, which brings the other three.
_ARM_BITS = {"crc": 7, "lse": 8, "rdma": 12, "dotprod": 20}
_ARM = {
    BASELINE: (),
    "dotprod": tuple(Feature(name, _HWCAP, 0, 0, bit) for name, bit in _ARM_BITS.items()),
}
_LEVELS: dict[str, dict[str, tuple[Feature, ...]]] = {"x86_64": _X86, "aarch64": _ARM}


@dataclass(frozen=True, order=True)
class CpuLevel:
    rank: int
    name: str
    machine: str
    features: tuple[Feature, ...]
    """These are its own features, and those of every level below it."""

    @property
    def flags(self) -> list[str]:
        names = [each.name for each in self.features]
        if self.machine == "aarch64":
            return ["+".join(["-march=armv8.2-a" if names else "-march=armv8-a", *names])]
        return ["-march=x86-64", *(f"-m{name}" for name in names)]


def cpu_levels(machine: str) -> dict[str, CpuLevel]:
    """Returns the machine's levels, with the lowest first."""
    levels = {}
    features: tuple[Feature, ...] = ()
    for rank, (name, added) in enumerate(_LEVELS.get(machine, {BASELINE: ()}).items()):
        features += added
        levels[name] = CpuLevel(rank, name, machine, features)
    return levels


def level_rank(name: str) -> int:
    return next((list(table).index(name) for table in _LEVELS.values() if name in table), 0)


def chosen_levels(names: list[str], machine: str) -> tuple[CpuLevel, ...]:
    """Returns the named levels that this kind of machine has, or else its baseline."""
    known = {name for table in _LEVELS.values() for name in table}
    spelled = {name.lower().replace("-", "").replace("_", "") for name in names}
    for unknown in sorted(spelled - known):
        raise SettingsError(f"{unknown!r} is not a CPU level.", nearest(unknown, known))
    levels = cpu_levels(machine)
    return tuple(each for name, each in levels.items() if name in spelled) or (levels[BASELINE],)
