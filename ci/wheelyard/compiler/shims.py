"""Lays out the folder through which a build reaches the launcher."""

import hashlib
import sys
from pathlib import Path

from wheelyard.compiler.config import LauncherConfig
from wheelyard.compiler.links import LINKED, WATCHED
from wheelyard.compiler.store import STAND_IN_COMPILER
from wheelyard.files import write_forwarder, write_script

_HOST_COMPILERS = {"gcc": "gcc", "cc": "gcc", "g++": "g++", "c++": "g++"}


def launcher_digest() -> str:
    """Objects that another launcher made may rest on other rules."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def prepare_launcher(config: LauncherConfig) -> None:
    work = Path(config.work)
    for folder in ("bin", LINKED, WATCHED, "scratch"):
        (work / folder).mkdir()
    for name, tool in _HOST_COMPILERS.items():
        write_shim(work, work / "bin" / name, tool)
    write_script(work / "stand-in-compiler", STAND_IN_COMPILER)
    config.save()


def write_shim(work: Path, path: Path, tool: str) -> None:
    # -E and -P keep the cell's PYTHONPATH and the project's files out of wheelyard's Python.
    command = [sys.executable, "-E", "-P", "-m", "wheelyard.compiler.launcher", str(work), tool]
    write_forwarder(path, *command)
