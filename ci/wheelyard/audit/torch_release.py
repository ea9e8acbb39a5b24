"""Fetches and reads the libraries of one release of torch, for resolving a wheel's symbols."""

import functools
import re
import sys
from pathlib import Path
from typing import Any

from wheelyard.audit.expectations import TorchFacts
from wheelyard.audit.facts.reader import read_host_facts
from wheelyard.audit.names import library
from wheelyard.errors import SettingsError
from wheelyard.files import typed_path
from wheelyard.plan.accelerators import CPU
from wheelyard.plan.cells import PYPI, PYTORCH
from wheelyard.plan.model import Compatibility, TorchRow
from wheelyard.plan.targets import Target
from wheelyard.plan.versions import Python, Torch, dotted
from wheelyard.toolchain.cache import Cache
from wheelyard.toolchain.environment import Uv
from wheelyard.wheel.metadata import WheelName, platform_machine


@functools.lru_cache(maxsize=2)
def installed_torch(folder: Path) -> TorchFacts:
    """`folder` is the `torch` package."""
    script = folder / "version.py"
    found = re.search(
        r"__version__ = ['\"]([^+'\"]+)", script.read_text() if script.is_file() else ""
    )
    if not found:
        raise SettingsError(
            f"{folder} is neither a version of torch nor the folder of an installed one.",
            "Pass a release such as 2.4.1, or a path that ends in site-packages/torch.",
        )
    libraries = {
        path.name.lower(): binary
        for path in sorted(folder.glob("lib/*"))
        if library(path.name).is_torch and (binary := read_host_facts(path))
    }
    return TorchFacts(found[1], libraries)


def torch_for(
    wheel: WheelName, choice: str, index: str | None, tables: Compatibility
) -> TorchFacts:
    """`choice` is a release, which is fetched without its requirements, or a folder."""
    if not re.fullmatch(r"[\d.]+", choice):
        return installed_torch(typed_path(choice, Path.cwd()))
    torch = Torch.parse(choice)
    row = tables.torch.get(dotted(torch.minor), TorchRow())
    target = (
        wheel.label.target if wheel.label else Target(CPU.prefix)
    )  # which stands for PyPI's own
    is_windows = wheel.platforms[0].startswith("win")
    machine = platform_machine(wheel.platforms[0]) or "x86_64"
    platform = f"{machine}-pc-windows-msvc" if is_windows else f"{machine}-manylinux_2_28"
    is_on_pypi = str(target) == row.pypi and platform.startswith("x86_64-manylinux")
    index = index or (PYTORCH if str(target) in (row.targets or ()) and not is_on_pypi else PYPI)
    # Its exports are the same for every Python.
    pythons = [Python.parse(each).version for each in row.python or ()]
    python = wheel.oldest_python or sys.version_info[:2]
    python = python if python in pythons or not pythons else pythons[0]
    cache = Cache.from_environment()

    def install(path: Path) -> dict[str, Any]:
        arguments = ["pip", "install", "--no-deps", "--only-binary=:all:", f"--target={path}"]
        arguments += [f"--python={sys.executable}", f"--python-version={dotted(python)}"]
        arguments += [f"--python-platform={platform}", torch.requirement]
        remedy = "Check --torch and --torch-index, and the network."
        Uv(cache, index, target).run(arguments, f"fetch torch {torch}", remedy)
        return {}

    with cache.in_use():
        key = [str(torch), platform, index, str(target) if index == PYTORCH else None]
        entry = cache.entry("torch", key, f"the libraries of torch {torch}", install)
        return installed_torch(entry.path / "torch")
