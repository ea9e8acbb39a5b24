"""A virtual environment with a cell's torch and the project's build requirements."""

import json
import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import Distribution, distributions
from pathlib import Path
from typing import Any, Self, TextIO

from elftools.elf.elffile import ELFFile
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelyard import credentials, process
from wheelyard.errors import ToolchainError
from wheelyard.plan.cells import PYPI, PYTORCH, Cell
from wheelyard.plan.targets import Target
from wheelyard.plan.versions import dotted, numbers
from wheelyard.toolchain.cache import Cache, Entry
from wheelyard.toolchain.requests import Request

# Importing cpp_extension here also leaves its bytecode, which every build then saves.
_PROBE = """
import json, sys, sysconfig
facts = {"site": sysconfig.get_path("platlib"), "include": sysconfig.get_path("include")}
if sys.argv[1] == "torch":
    import torch, torch.utils.cpp_extension
    facts["torch"] = {
        "version": torch.__version__,
        "cuda": torch.version.cuda,
        "hip": getattr(torch.version, "hip", None),
        "cxx11_abi": torch.compiled_with_cxx11_abi(),
    }
print(json.dumps(facts))
"""
_LIBRARY = re.compile(r"(torch|nvidia/\w+|cusparselt)/lib/[^/]+\.so[^/]*")
_INDEX_REMEDY = "Check torch, torch-index and build-requires in [tool.wheelyard], and the network."


@dataclass(frozen=True)
class InstalledTorch:
    """Read from torch itself: builds of one version differ in their C++ ABI."""

    version: str
    cuda: str | None
    cxx11_abi: bool
    hip: str | None = None


@dataclass(frozen=True)
class Environment:
    path: Path
    site: Path
    include: Path
    torch: InstalledTorch | None

    @property
    def python(self) -> Path:
        return self.path / "bin/python"

    @property
    def nvidia_wheels(self) -> list[Path]:
        return sorted(self.site.glob("nvidia/*")) if self.torch else []

    @cached_property
    def torch_libraries(self) -> dict[str, Path]:
        """What an installed torch provides, by each name that a binary may ask for."""
        files = (file for each in _installed_with("torch", self.site) for file in each.files or ())
        found = {
            file.name: self.site / file
            for file in files
            if ".so" in file.name and _LIBRARY.fullmatch(file.as_posix())
        }
        # torch 2.4 has libgomp.so.1 as libgomp-a34b3233.so.1, and loads it when imported.
        renamed = [path for name, path in found.items() if re.search(r"-[0-9a-f]{8}\.so", name)]
        return found | {soname: path for path in renamed for soname in _sonames(path)}


def _installed_with(package: str, site: Path) -> list[Distribution]:
    """It and all that it requires. What only the build requires is not on users' machines."""
    installed = {canonicalize_name(each.name): each for each in distributions(path=[str(site)])}
    pending, seen = [(canonicalize_name(package), "")], set()
    while pending:
        name, extra = wanted = pending.pop()
        if name in installed and wanted not in seen:
            seen.add(wanted)
            for each in map(Requirement, installed[name].requires or ()):
                if not each.marker or each.marker.evaluate({"extra": extra}):
                    pending += [(canonicalize_name(each.name), more) for more in ("", *each.extras)]
    return [installed[name] for name in sorted({name for name, _ in seen})]


def _sonames(library: Path) -> list[str]:
    with library.open("rb") as file:
        dynamic: Any = ELFFile(file).get_section_by_name(".dynamic")
        return [tag.soname for tag in dynamic.iter_tags("DT_SONAME")]


@dataclass(frozen=True)
class Uv:
    cache: Cache
    index: str = PYPI
    """Of torch: `PYPI`, `PYTORCH` or a URL."""
    target: Target | None = None
    """The flavour of torch; None where torch is not wanted."""
    log: TextIO | None = None
    pass_env: Sequence[str] = ()

    @classmethod
    def for_cell(cls, cache: Cache, cell: Cell, log: TextIO | None = None) -> Self:
        index, target = (cell.torch_index, cell.target) if cell.torch else (PYPI, None)
        return cls(cache, index, target, log, cell.options.pass_env)

    def run(self, arguments: process.Command, purpose: str, remedy: str = "") -> str:
        from uv import find_uv_bin

        env = {name: value for name, value in os.environ.items() if not _steers_uv(name)}
        env |= {"UV_CACHE_DIR": str(self.cache.downloads / "uv"), "UV_PYTHON_DOWNLOADS": "never"}
        env |= {"UV_LINK_MODE": "hardlink", **self.index_variables}
        direct = [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1"]
        env |= dict.fromkeys(("NO_PROXY", "no_proxy"), ",".join(filter(None, direct)))
        # Not in the project, whose own [tool.uv] is about its development environment.
        command = [find_uv_bin(), "--color=never", *arguments]
        secrets = credentials.for_installers() | credentials.named(self.pass_env)
        return process.run(
            command, purpose, cwd=Path("/"), env=env, secrets=secrets, log=self.log, remedy=remedy
        )

    @property
    def index_variables(self) -> dict[str, str]:
        """In the environment, so that a password in the URL stays out of the log."""
        if self.index == PYPI:
            return {}
        if self.index == PYTORCH:
            return {"UV_TORCH_BACKEND": str(self.target)}
        # torch's indexes also hold a few old copies of common packages.
        return {"UV_INDEX": self.index, "UV_INDEX_STRATEGY": "unsafe-first-match"}

    def solve(self, request: Request, python: Path) -> list[str]:
        with tempfile.TemporaryDirectory(dir=self.cache.root) as folder:
            wants, pins = Path(folder, "wants.in"), Path(folder, "pins.txt")
            wants.write_text("\n".join(request.wants))
            arguments = ["pip", "compile", "--quiet", "--no-header", "--no-annotate"]
            arguments += _without_triton(request.wants)
            arguments += [f"--python={python}", f"--output-file={pins}", str(wants)]
            self.run(arguments, f"resolve {request.title}", _INDEX_REMEDY)
            return pins.read_text().splitlines()

    def create(
        self, path: Path, python: Path, title: str, wants: Sequence[str], *options: str
    ) -> dict[str, Any]:
        """Returns the facts that `read_environment` takes."""
        self.run(["venv", "--no-project", f"--python={python}", path], "create an environment")
        install = ["pip", "install", f"--python={path}/bin/python", *options, "--", *wants]
        self.run(install, f"install {title}", _INDEX_REMEDY)
        probe = [f"{path}/bin/python", "-I", "-c", _PROBE, "torch" if self.target else ""]
        facts: dict[str, Any] = json.loads(process.read(probe, "import torch").splitlines()[-1])
        return facts


def _without_triton(wants: Sequence[str]) -> list[str]:
    """torch requires it, but imports it only to compile a graph. Each Python has its own copy."""
    is_wanted = any("triton" in Requirement(each).name.lower() for each in wants)
    return (
        []
        if is_wanted
        else [f"--excludes={Path(__file__).with_name('not-for-builds.txt').as_uri()}"]
    )


def _steers_uv(name: str) -> bool:
    """Settings of the user's other work. Those about indexes and the network still apply."""
    pattern = r"VIRTUAL_ENV|CONDA_PREFIX|PYTHON(PATH|HOME)|UV_(PYTHON|SYSTEM_PYTHON|TORCH_BACKEND)"
    return bool(re.fullmatch(rf"{pattern}|UV_(CONSTRAINT|OVERRIDE|NO_CACHE)", name))


def cached_environment(
    uv: Uv, cell: Cell, python: Entry, title: str, wants: Sequence[str]
) -> Environment:
    def create(path: Path) -> dict[str, Any]:
        return uv.create(path, python.path / "bin/python", title, wants, *_without_triton(wants))

    index = [cell.torch_index, str(cell.target) if cell.torch_index == PYTORCH else None]
    entry = uv.cache.entry("env", [python.path.name, index, list(wants)], title, create)
    return read_environment(cell, entry.path, entry.facts)


def read_environment(cell: Cell, path: Path, facts: dict[str, Any]) -> Environment:
    torch = InstalledTorch(**facts["torch"]) if "torch" in facts else None
    if torch and cell.target.is_cuda and numbers(torch.cuda or "0")[:2] != cell.target.version:
        raise ToolchainError(
            f"The index gave torch {torch.version}, built for "
            f"{f'CUDA {torch.cuda}' if torch.cuda else 'no CUDA'}, "
            f"but {cell.target} needs one for CUDA {dotted(cell.target.version)}.",
            f"Set this target's torch-index to {PYTORCH!r}, or to an index that has that build.",
        )
    if (
        torch
        and cell.target.kind == "rocm"
        and not f"{torch.hip}.".startswith(f"{dotted(cell.target.version[:2])}.")
    ):
        raise ToolchainError(
            f"The index gave torch {torch.version}, which is not built for {cell.target}.",
            _INDEX_REMEDY,
        )
    return Environment(path, Path(facts["site"]), Path(facts["include"]), torch)
