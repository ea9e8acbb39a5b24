"""What a build asks of its accelerator's toolchain. `cuda.py` and `rocm.py` give the answers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from wheelyard.plan.cells import Cell


@dataclass(frozen=True, kw_only=True)
class ToolkitHome:
    """A toolkit as one workspace presents it. The defaults are those of a target without one."""

    compiler: Path | None = None
    """The launcher runs this program."""
    compile_flags: Sequence[str] = ()
    link_flags: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    """The build gets these besides the ones that the accelerator's row names."""
    placeholders: Mapping[str, str] = field(default_factory=dict)
    bundled_libraries: Path | None = None
    """A repair may copy the libraries of this folder into the wheel."""
    system_libraries: Path | None = None
    """Users have the libraries of this folder installed, so they stay out of the wheel."""
    driver_stubs: Path | None = None
    registers_kernels: bool = False
    """The load check can watch which kernels a library registers with this runtime."""


@dataclass(frozen=True)
class GpuToolchain:
    """This base class serves the targets that have no toolkit."""

    cell: Cell

    def conda_packages(self, *, with_toolkit: bool) -> list[str]:
        """Returns what conda-forge must add to gcc."""
        return []

    def make_home(
        self, home: Path, toolkit: Path, gcc: Path, wheels: Sequence[Path]
    ) -> ToolkitHome:
        """Lays out `toolkit` in `home`. `wheels` are the vendor's packages that came with torch."""
        return ToolkitHome()

    def for_tests(self, folder: Path, toolkit: Path, venv: Path, env: dict[str, str]) -> None:
        """Puts its compiler in `folder`, and adds to `env`, for tests that compile as they run."""

    def on_windows(self) -> ToolkitHome:
        """Finds the toolkit that the machine has installed."""
        return ToolkitHome()


def gpu_toolchain(cell: Cell) -> GpuToolchain:
    from wheelyard.toolchain.cuda import Cuda
    from wheelyard.toolchain.rocm import Rocm

    toolkit = cell.target.accelerator.toolkit
    return {"cuda": Cuda, "rocm": Rocm}[toolkit.name](cell) if toolkit else GpuToolchain(cell)


def link_all(folder: Path, targets: Iterable[Path]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for target in sorted(targets):
        if target.exists() and not target.name.startswith(("__init__", "__pycache__")):
            link(folder / target.name, target)


def link(path: Path, target: Path) -> None:
    """The first link of a name stays, so the toolkit's own files come before a wheel's."""
    if not path.is_symlink():
        path.symlink_to(target)
