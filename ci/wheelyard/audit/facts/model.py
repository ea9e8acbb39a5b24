"""Holds what is known of a wheel once it has been read."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from wheelyard.audit.names import library
from wheelyard.plan.archs import GpuArch
from wheelyard.plan.targets import Target
from wheelyard.plan.versions import Numbers, allowed_minors
from wheelyard.wheel.archive import Member
from wheelyard.wheel.metadata import Metadata, WheelName, torch_range
from wheelyard.wheel.variants import Variants


@dataclass(frozen=True, slots=True)
class GpuCode:
    """Describes one source file's code for one architecture."""

    arch: GpuArch
    kernels: frozenset[str]
    size: int
    """This is the size that it has in the binary."""
    ptx: Numbers | None = None
    """This is the version of PTX, or None for machine code."""


Unit = tuple[GpuCode, ...]
"""A unit is the code of one source file, from which the driver picks one entry."""


class Need(NamedTuple):
    """Says where an undefined symbol must come from, as far as the binary says."""

    library: str = ""
    version: str = ""


@dataclass(frozen=True)
class Binary:
    system: str
    """This is `linux` or `windows`."""
    machine: str
    libraries: tuple[str, ...] = ()
    exported: frozenset[str] = frozenset()
    needed: Mapping[str, Need] = field(default_factory=dict)
    soname: str = ""
    search_path: tuple[str, ...] = ()
    passes_on_search_path: bool = False
    """An RPATH, unlike a RUNPATH, also serves the libraries that this one needs."""
    weak: frozenset[str] = frozenset()
    """These are exports that are copies of inline functions, and needs that may stay unmet."""
    versions: frozenset[Need] = frozenset()
    isa_level: int = 1
    """The loader is told to insist on this x86-64 level."""
    executable_stack: bool = False
    units: tuple[Unit, ...] = ()
    has_gpu_section: bool = False
    gpu_code_elsewhere: bool = False
    extensions: Mapping[str, str] = field(default_factory=dict)
    """Each instruction set extension has an example. They are read only for a CPU variant."""

    @property
    def uses_gpu(self) -> bool:
        return self.has_gpu_section or any(library(each).accelerator for each in self.libraries)

    @cached_property
    def python_modules(self) -> set[str]:
        found = map(re.compile(r"Py(?:Init|ModExport)_(.+)").fullmatch, self.exported)
        return {match[1] for match in found if match}

    @property
    def links_torch(self) -> bool:
        return any(library(each).is_torch for each in self.libraries)

    @property
    def is_extension(self) -> bool:
        """An extension is tied to one Python or torch, unlike a vendored library."""
        return bool(self.python_modules) or self.links_torch

    @property
    def gpu_code(self) -> list[GpuCode]:
        return [code for unit in self.units for code in unit]


def toolkits_of(binaries: Iterable[Binary]) -> set[Target]:
    """Returns the major versions of toolkits, such as `cu12`, whose libraries they need."""
    needs = (name for each in binaries for name in each.libraries)
    return {toolkit for name in needs if (toolkit := library(name).toolkit)}


@dataclass(frozen=True)
class Wheel:
    name: WheelName
    size: int
    members: list[Member]
    info_folders: list[str]
    texts: Mapping[str, bytes]
    """These are METADATA and its neighbours, by their name in the .dist-info folder."""
    hashes: Mapping[str, str]
    binaries: Mapping[str, Binary]
    damaged: Mapping[str, str]
    """These binaries could not be read, and each has the reason."""
    variants: Variants
    torch_of_part: SpecifierSet | None = None
    """This is set for one build within a merged wheel, which is narrower than the whole."""

    @cached_property
    def metadata(self) -> Metadata:
        return Metadata(self.texts.get("METADATA", b""))

    @cached_property
    def installed_with(self) -> list[Requirement]:
        return self.metadata.installed_with(self.name)

    @cached_property
    def torch(self) -> SpecifierSet | None:
        """This is None if installing the wheel does not install torch."""
        if self.torch_of_part is not None:
            return self.torch_of_part
        return torch_range(self.installed_with)

    @property
    def torch_text(self) -> str:
        return "no torch" if self.torch is None else f"torch{self.torch}"

    @property
    def torch_minors(self) -> list[Numbers]:
        return allowed_minors(self.torch or SpecifierSet())

    @property
    def toolkits(self) -> set[Target]:
        return toolkits_of(self.binaries.values())

    @cached_property
    def library_paths(self) -> dict[str, list[str]]:
        """Maps each file name, spelled as other binaries ask for it, to the wheel's copies."""
        paths: dict[str, list[str]] = {}
        for path, binary in self.binaries.items():
            name = path.rpartition("/")[2]
            paths.setdefault(name.lower() if binary.system == "windows" else name, []).append(path)
        return paths

    @cached_property
    def extensions(self) -> set[str]:
        """Python or torch loads these itself, rather than through another of the binaries."""
        needed = {name for binary in self.binaries.values() for name in binary.libraries}
        helpers = {path for name in needed for path in self.library_paths.get(name, ())}
        return {
            path
            for path, binary in self.binaries.items()
            if binary.python_modules or (binary.links_torch and path not in helpers)
        }

    @cached_property
    def links_torch(self) -> bool:
        return any(binary.links_torch for binary in self.binaries.values())

    def info_path(self, name: str) -> str:
        return f"{self.info_folders[0]}/{name}" if self.info_folders else name
