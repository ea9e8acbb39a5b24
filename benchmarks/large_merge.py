"""Merging two wheels of 500 MB, beside `wheel unpack` and `wheel pack`; and the loader's cost."""

import argparse
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path

from measuring import Cost, compare, measure, median
from published import FOLDER, LINUX, download
from wheelyard.audit.expectations import Expectations
from wheelyard.audit.wheel import audit_wheel
from wheelyard.variants.merge import merge_wheels
from wheelyard.wheel.archive import open_archive
from wheelyard.wheel.writer import Content, contents, write_wheel

TAG = "cp310-abi3-manylinux_2_28_x86_64"
RELABEL = """
import sys, pathlib
from wheelyard.wheel.distribution import Distribution, copy_unlabelled
copy_unlabelled(Distribution.read(pathlib.Path(sys.argv[1])), pathlib.Path(sys.argv[2]))
"""
MODULE = """
#include <Python.h>
void scale(float* x) { for (int i = 0; i < 4096; ++i) x[i] *= 3; }
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "ext"};
PyMODINIT_FUNC PyInit_ext(void) { return PyModuleDef_Init(&module); }
"""


def write(folder: Path, label: str, files: dict[str, Content], requires: str = "") -> Path:
    info = f"big-1+{label}.dist-info"
    files[f"{info}/METADATA"] = (
        f"Metadata-Version: 2.1\nName: big\nVersion: 1+{label}\n{requires}".encode()
    )
    files[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {TAG}\n".encode()
    folder.mkdir(exist_ok=True)
    write_wheel(folder / f"big-1+{label}-{TAG}.whl", files)
    return folder / f"big-1+{label}-{TAG}.whl"


def large_inputs(folder: Path, copies: int) -> list[Path]:
    """Each wheel has sgl-kernel's libraries: a module that differs, and a tree of its own."""
    with open_archive(download("sgl-kernel", "0.3.21", FOLDER, LINUX)) as archive:
        sgl, wheels = contents(archive), []
        for label, own, other in (("cu128", "sm90", "sm100"), ("cu129", "sm100", "sm90")):
            files: dict[str, Content] = {
                "big/common_ops.abi3.so": sgl[f"sgl_kernel/{own}/common_ops.abi3.so"]
            }
            for copy in range(copies):
                files[f"big/{label}_{copy}/flash_ops.abi3.so"] = sgl["sgl_kernel/flash_ops.abi3.so"]
                files[f"big/{label}_{copy}/common_ops.abi3.so"] = sgl[
                    f"sgl_kernel/{other}/common_ops.abi3.so"
                ]
            wheels.append(write(folder, label, files, "Requires-Dist: torch==2.9.*\n"))
        return wheels


def by_hand(folder: Path, inputs: list[Path]) -> Cost:
    """All are unpacked, and one tree is packed. It has no loader, and one copy of the module."""
    costs = [measure("wheel", "unpack", each, "-d", folder / "trees") for each in inputs]
    first, *others = sorted((folder / "trees").iterdir())
    for tree in (each for other in others for each in other.glob("big/cu*")):
        tree.rename(first / "big" / tree.name)
    costs.append(measure("wheel", "pack", first, "-d", folder / "trees"))
    shutil.rmtree(folder / "trees")
    walls, cpus, megabytes = zip(*costs, strict=True)
    return Cost(sum(walls), sum(cpus), max(megabytes))


def time_relabel(folder: Path) -> None:
    """Measures the step of `invoke release` that takes a label off for PyPI."""
    wheel = download("sgl-kernel", "0.3.21", FOLDER, LINUX)
    own = median(measure("python", "-c", RELABEL, wheel, folder) for _ in range(3))
    compare(
        "Relabelling of 536 MB",
        15,
        {"wheel unpack, pack": by_hand(folder, [wheel]), "wheelyard": own},
    )


def check(folder: Path, merged: Path) -> None:
    """sgl-kernel needs libnuma, and leaves it to the machine."""
    audit_wheel(merged, Expectations(left_to_users=["libnuma*"])).passed_wheel()
    measure("uv", "pip", "install", "--no-cache", "--no-deps", f"--target={folder}/site", merged)
    print(
        f"The result has {merged.stat().st_size:,} bytes, passes the audit, and installs with uv."
    )


def import_milliseconds(wheel: Path) -> float:
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site := wheel.parent / "site")
    script = (
        "import time; start = time.perf_counter(); import ext; print(time.perf_counter() - start)"
    )
    runs = (
        subprocess.check_output([sys.executable, "-E", "-c", script], cwd=site) for _ in range(21)
    )
    return 1000 * statistics.median(map(float, runs))


def time_loader(folder: Path) -> None:
    """It runs without torch, which would have imported what the loader needs."""
    (folder / "ext.c").write_text(MODULE)
    wheels = []
    for level in ("x86-64", "x86-64-v3", "x86-64-v4"):
        flags = [
            f"-march={level}",
            "-mprefer-vector-width=512",
            f"-I{sysconfig.get_path('include')}",
        ]
        subprocess.run(
            ["cc", "-O3", "-shared", "-fPIC", *flags, "ext.c", "-o", "ext.so"],
            cwd=folder,
            check=True,
        )
        wheels.append(write(folder / level, "cpu", {"ext.abi3.so": folder / "ext.so"}))
    direct, through = map(import_milliseconds, (wheels[0], merge_wheels(wheels, folder / "levels")))
    print(f"Importing a module takes {direct:.2f} ms, and {through:.2f} ms through the loader.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--zip64", action="store_true", help="merge past 4 GiB, with no peer")
    is_huge = parser.parse_args().zip64
    FOLDER.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=FOLDER) as name:
        folder = Path(name)
        inputs = large_inputs(folder, 6 if is_huge else 1)
        own = median(
            measure("wheelyard", "merge", *inputs, "-o", folder / "out")
            for _ in range(1 if is_huge else 3)
        )
        if is_huge:
            print(f"It took {own.wall:.1f} s and {own.megabytes:.0f} MB.")
        else:
            compare(
                "Merge of two 514 MB wheels",
                15,
                {"wheel unpack, pack": by_hand(folder, inputs), "wheelyard merge": own},
            )
        check(folder, *(folder / "out").iterdir())
        time_loader(folder)
        if not is_huge:
            time_relabel(folder)


if __name__ == "__main__":
    main()
