"""A virtual environment with a cell's torch and the project's build requirements."""

import json
import os
import re
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import Distribution, distributions
from pathlib import Path
from typing import Any, Self, TextIO

from elftools.elf.elffile import ELFFile
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheelyard import credentials, process
from wheelyard.errors import SettingsError, ToolchainError
from wheelyard.plan.cells import PYPI, PYTORCH, Cell
from wheelyard.plan.targets import Target
from wheelyard.plan.versions import dotted
from wheelyard.toolchain.cache import Cache, Entry
from wheelyard.toolchain.conda import SUBDIRS
from wheelyard.toolchain.lockfile import Request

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
    """This is read from torch itself, since builds of one version differ in their C++ ABI."""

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
        """Returns the libraries of an installed torch, by each name that a binary may use."""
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
    """Returns the package and all that it requires. Users lack what only the build requires."""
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
    """torch comes from here: `PYPI`, `PYTORCH` or a URL."""
    target: Target | None = None
    """This is the flavour of torch, or None where torch is not wanted."""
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
        """The index is named in variables, so that a password in the URL stays out of the log."""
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
    """torch requires triton, but imports it only to compile a graph, and it is large."""
    is_wanted = any("triton" in Requirement(each).name.lower() for each in wants)
    return (
        []
        if is_wanted
        else [f"--excludes={Path(__file__).with_name('not-for-builds.txt').as_uri()}"]
    )


def _steers_uv(name: str) -> bool:
    """Says whether a variable is for the user's other work, unlike those about the network."""
    pattern = r"VIRTUAL_ENV|CONDA_PREFIX|PYTHON(PATH|HOME)|UV_(PYTHON|SYSTEM_PYTHON|TORCH_BACKEND)"
    return bool(re.fullmatch(rf"{pattern}|UV_(CONSTRAINT|OVERRIDE|NO_CACHE)", name))


def environment_request(cell: Cell, build_requires: Iterable[str]) -> Request:
    """The project's own line for torch is left out: the cell says which torch to build against."""
    wants = {"ninja"}
    for text in (*build_requires, *cell.options.build_requires):
        try:
            name = canonicalize_name(Requirement(text).name)
        except InvalidRequirement as error:
            raise SettingsError(f"A build requirement is invalid: {error}") from None
        if name != "torch":
            wants.add(text)
        elif not cell.torch:
            raise SettingsError(
                f"The build requires {text!r}, but {cell.target} has torch = [].",
                "List the versions of torch to build against.",
            )
    title, source = "build tools", str(cell.python)
    if cell.torch:
        wants |= {cell.torch.requirement, "setuptools"}  # torch.utils.cpp_extension imports it
        title = f"torch {cell.torch}"
        # PyPI has one build of each torch, which targets share.
        source += "-pypi" if cell.torch_index == PYPI else f"-{cell.target}"
    subdir = SUBDIRS[cell.platform.machine]
    return Request(f"{title} for Python {cell.python}", source, subdir, tuple(sorted(wants)))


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
    accelerator, wanted = cell.target.accelerator, dotted(cell.target.version[:2])
    if torch and accelerator.toolkit:
        title, found = accelerator.title, getattr(torch, accelerator.toolkit.torch_attribute)
        if not f"{found}.".startswith(f"{wanted}."):
            raise ToolchainError(
                f"The index gave torch {torch.version}, built for "
                f"{f'{title} {found}' if found else f'no {title}'}, "
                f"but {cell.target} needs one for {title} {wanted}.",
                f"Set this target's torch-index to {PYTORCH!r}, or to an index with that build.",
            )
    return Environment(path, Path(facts["site"]), Path(facts["include"]), torch)
