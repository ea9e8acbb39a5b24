"""The loader's choice on machines that are not at hand, and its questions on this one."""

import ast
import platform
import sys
from pathlib import Path

import pytest

from wheelyard.plan.cpu import cpu_levels
from wheelyard.variants import loader
from wheelyard.variants.assembly import GPU_STACKS

X86 = cpu_levels("x86_64")
ALL_REGISTERS = 0x600E7


class Described(loader.Machine):
    def __init__(self, level="amx", machine="x86_64", without=(), **answers):
        super().__init__(GPU_STACKS)
        self.features = [
            each for each in cpu_levels(machine)[level].features if each.name not in without
        ]
        self.answers = {
            "saved_registers": ALL_REGISTERS,
            "may_use_tiles": True,
            "driver": None,
        } | answers

    def ask(self, question, *arguments):
        if question == "cpuid":
            own = [each for each in self.features if each[1:3] == arguments]
            return [
                sum(1 << each.bit for each in own if each.register == number) for number in range(4)
            ]
        return arguments[0] in self.answers["runtimes"] if arguments else self.answers[question]


def variant(name, **conditions):
    defaults = {
        "torch": None,
        "cxx11_abi": None,
        "gpu": None,
        "uses_gpu": False,
        "needs_runtime": False,
    }
    return {"name": name, "words": {}, "features": [], **defaults, **conditions}


def chosen(variants, machine):
    table = {"project": "tiny", "variable": "TINY_VARIANT", "words": [], "variants": variants}
    try:
        return loader.choose("tiny.ext", table, machine)["name"]
    except ImportError as error:
        return str(error)


def at_levels(machine):
    return [variant(name, features=level.features) for name, level in cpu_levels(machine).items()]


@pytest.mark.parametrize(
    ("machine", "level"),
    [
        *((Described(name), name) for name in X86),
        pytest.param(
            Described("avx2", saved_registers=0x3), "baseline", id="AVX registers are not saved"
        ),
        pytest.param(Described(saved_registers=0x7), "avx2", id="AVX-512 registers are not saved"),
        pytest.param(Described(may_use_tiles=False), "avx512bf16", id="AMX is not permitted"),
        pytest.param(
            Described("avx512bf16", without=["avx512vbmi", "avx512bf16"]),
            "avx512vnni",
            id="VNNI without VBMI",
        ),
        pytest.param(Described("avx2", without=["fma"]), "baseline", id="one feature masked"),
    ],
)
def test_the_highest_level_that_runs_is_chosen(machine, level):
    assert chosen(at_levels("x86_64"), machine) == level


@pytest.mark.parametrize("level", cpu_levels("aarch64"))
def test_the_highest_level_is_chosen_on_arm(level):
    assert chosen(at_levels("aarch64"), Described(level, "aarch64")) == level


@pytest.mark.parametrize("level", X86.values(), ids=X86)
def test_the_compiler_enables_nothing_that_the_loader_does_not_check(gxx, level):
    def macros(*flags):
        listing = gxx("", "-E", "-dM", *flags, name="macros").read_text()
        return {
            line.split()[1].strip("_").lower().replace("_", "") for line in listing.splitlines()
        }

    added = macros(*level.flags) - macros("-march=x86-64")
    checked = {each.name.replace(".", "").replace("-", "") for each in level.features}
    # crc32 is a part of SSE4.2, and the rest are about floating point.
    assert {name for name in added if not name.startswith(("crc32", "fp", "flt"))} == checked


@pytest.mark.skipif(platform.machine() != "x86_64", reason="asks CPUID")
def test_cpuid_agrees_with_the_kernel():
    flags = {word.replace("_", "") for word in Path("/proc/cpuinfo").read_text().split()}
    spelling = {"sse3": "pni", "bmi": "bmi1", "lzcnt": "abm"}
    for feature in X86["avx512bf16"].features:
        has_it = loader.cpu_objection({"features": [feature]}, loader.Machine()) is None
        assert has_it == (spelling.get(feature.name, feature.name.replace(".", "")) in flags), (
            feature
        )


def torch(gpu, cxx11_abi=True):
    return Described(torch={"text": "2.10.0", "minor": (2, 10), "cxx11_abi": cxx11_abi, "gpu": gpu})


STABLE = {"torch": ((2, 10), (99, 0), "torch>=2.10")}
TARGETS = {"cu126": ("cu", (12, 6)), "cu128": ("cu", (12, 8)), "cu130": ("cu", (13, 0))}


@pytest.mark.parametrize(
    ("gpu", "expected"),
    [
        (("cu", (12, 4)), "cu126"),
        (("cu", (12, 6)), "cu126"),
        (("cu", (12, 9)), "cu128"),
        (("cu", (13, 2)), "cu130"),
        (("rocm", (7, 0)), "cpu"),
        (None, "cpu"),
    ],
)
def test_the_choice_follows_torchs_cuda(gpu, expected):
    variants = [variant(name, gpu=own, uses_gpu=True, **STABLE) for name, own in TARGETS.items()]
    assert chosen([*variants, variant("cpu", **STABLE)], torch(gpu)) == expected
    if expected == "cpu":
        assert "cu130 needs a torch built for CUDA 13" in chosen(variants, torch(gpu))


def test_a_cpu_module_of_cuda_builds_loads_beside_any_torch():
    variants = [variant(name, gpu=own, **STABLE) for name, own in TARGETS.items()]
    assert chosen(variants, torch(None)) in TARGETS
    assert chosen(variants, torch(("cu", (13, 0)))) == "cu130"


def test_the_choice_follows_torchs_cxx_abi():
    variants = [variant("old", cxx11_abi=False, **STABLE), variant("new", cxx11_abi=True, **STABLE)]
    assert [chosen(variants, torch(None, each)) for each in (False, True)] == ["old", "new"]


@pytest.mark.parametrize(
    ("driver", "runtimes", "expected"),
    [
        ((13, 0), [12, 13], "cu130"),
        ((13, 0), [12], "cu128"),
        ((12, 9), [12, 13], "cu128"),
        (None, [13], "cu130"),
    ],
)
def test_without_torch_the_choice_follows_the_driver_and_runtime(driver, runtimes, expected):
    variants = [
        variant(name, gpu=own, uses_gpu=True, needs_runtime=True) for name, own in TARGETS.items()
    ]
    machine = Described(driver=driver, runtimes=runtimes)
    assert chosen(variants, machine) == expected
    assert chosen([*variants, variant("cpu")], machine) == (expected if driver else "cpu")
    assert "needs the runtime of CUDA 12" in chosen(variants, Described(driver=driver, runtimes=[]))


def test_a_runtime_from_a_wheel_is_found(torch_folder, monkeypatch):
    monkeypatch.syspath_prepend(torch_folder("cu121").parent)
    assert (loader.Machine().has_runtime(12), loader.Machine().has_runtime(9)) == (True, False)


def test_it_is_python_3_8_and_imports_only_the_standard_library():
    tree = ast.parse(Path(loader.__file__).read_text(), feature_version=(3, 8))
    names = {
        each.name for node in ast.walk(tree) if isinstance(node, ast.Import) for each in node.names
    }
    names |= {
        node.module.partition(".")[0] for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)
    }
    assert names - sys.stdlib_module_names == {"torch"}
