"""Keeps what the checks of a wheel need to know about each binary that its build linked."""

import shutil
import tempfile
from pathlib import Path

from wheelyard import process
from wheelyard.compiler.config import LauncherConfig

LINKED = "linked"
"""The folder with a copy of each: evidence that it was made here, and not downloaded."""
WATCHED = "watched"
"""The folder with a twin of each that holds its own CUDA runtime, under the copy's name."""
REGISTERING = (
    *("__cudaRegisterFatBinary", "__cudaRegisterFatBinaryEnd", "__cudaRegisterFunction"),
    *("__cudaRegisterVar", "__cudaRegisterManagedVar"),
)
_HAS_GPU_CODE = b"\0.nvFatBinSegment\0"
# The static runtime looks this up in the driver. Other code has no reason to name it.
_HAS_RUNTIME = b"\0cuGetExportTable\0"


def keep_link(config: LauncherConfig, command: list[str], output: str, env: dict[str, str]) -> None:
    """A twin calls `__wrap_` functions in the runtime's place, so its calls can be watched."""
    with tempfile.NamedTemporaryFile(dir=Path(config.work, LINKED), delete=False) as copy:
        shutil.copyfile(output, copy.name)
    content = Path(output).read_bytes() if "-shared" in command else b""
    if _HAS_GPU_CODE in content and _HAS_RUNTIME in content:
        twin = Path(config.work, WATCHED, Path(copy.name).name)
        flags = [f"-Wl,--wrap={name}" for name in REGISTERING]
        flags += ["-Wl,--unresolved-symbols=ignore-all", "-o", str(twin)]
        process.run([*command, *flags], f"link a twin of {output} to check its kernels", env=env)
