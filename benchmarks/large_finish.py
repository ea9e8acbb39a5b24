"""Repair, labelling and audit of a wheel that was just built, beside `auditwheel repair` alone."""

import os
import tempfile
import time
import zipfile
from pathlib import Path

from large_merge import MODULE
from measuring import measure
from published import FOLDER, LINUX, download
from results import Row, record
from wheelyard.audit.facts.sections import Elf
from wheelyard.build.backend import ProjectFiles, build_requirements, ready_backend
from wheelyard.build.builder import finish_wheel
from wheelyard.build.local import raw_wheel_in
from wheelyard.build.workspace import CellBuild, Recipe
from wheelyard.plan.matrix import load_plan
from wheelyard.source.checkout import stage
from wheelyard.toolchain.cache import Cache

KERNELS = r'asm(".section .nv_fatbin, \"a\"; .balign 8; .incbin \"kernels.bin\"; .text");'
SETUP = 'from setuptools import *\nsetup(name="big", ext_modules=[Extension("ext", ["ext.c"])])'
FILES = {
    "ext.c": MODULE + KERNELS,
    "setup.py": SETUP,
    "pyproject.toml": """
[build-system]
requires = ["setuptools>=77"]
[tool.wheelyard]
python = ["3.12"]
targets.cu121 = { torch = [], archs = ["9.0"] }
waive = [{ code = "gpu-missing", file = "*", reason = "Borrowed kernels" }]
""",
}


def write_project(root: Path) -> None:
    """Writes one module, with the GPU code of sgl-kernel's largest."""
    root.mkdir()
    for name, text in FILES.items():
        (root / name).write_text(text)
    with zipfile.ZipFile(download("sgl-kernel", "0.3.21", FOLDER, LINUX)) as wheel:
        library = Path(wheel.extract("sgl_kernel/flash_ops.abi3.so", root.parent))
    with library.open("rb") as file:
        elf = Elf(file)
        (root / "kernels.bin").write_bytes(elf.read(elf.named[".nv_fatbin"]))
    library.unlink()


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    cache = Cache.from_environment()
    with cache.in_use(), tempfile.TemporaryDirectory(dir=FOLDER) as name:
        folder, root = Path(name), Path(name, "project")
        write_project(root)
        plan = load_plan(root)
        build = CellBuild(Recipe.of(plan), plan.cells[0], cache)
        requires, files = build_requirements(root), ProjectFiles(lambda to: stage(root, to, None))
        with ready_backend(build, "wheel", requires, files) as backend:
            # Both get it uncompressed, which spares the peer some work too.
            raw = backend.build(backend.workspace.path / "raw")
            started = time.monotonic()
            own = finish_wheel(build, raw_wheel_in([backend.workspace], raw), folder, None).path
            seconds = time.monotonic() - started
            os.environ["PATH"] += f"{os.pathsep}{build.compilers.prefix}/bin"  # for patchelf
            peer = measure("auditwheel", "repair", "-w", folder / "peer", raw)
        (theirs,) = (folder / "peer").iterdir()
        print(f"{own.stat().st_size:,} bytes, and {theirs.stat().st_size:,} from auditwheel")
        work = f"Repair, label and audit of {own.stat().st_size / 1e6:.0f} MB"
        record(Row(work, "`auditwheel repair`", "Wall s", peer.wall, seconds, 2))


if __name__ == "__main__":
    main()
