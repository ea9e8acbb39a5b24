"""Turns settings into the list of cells."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from packaging.requirements import InvalidRequirement, Requirement

from wheelyard.errors import SettingsError, nearest
from wheelyard.plan import compatibility
from wheelyard.plan.archs import CudaArch
from wheelyard.plan.cells import PYPI, PYTORCH, Cell, Platform
from wheelyard.plan.compatibility import listed
from wheelyard.plan.cpu import chosen_levels
from wheelyard.plan.environment import check_env
from wheelyard.plan.merges import plan_merges
from wheelyard.plan.model import Compatibility, Options, Settings, TargetSettings
from wheelyard.plan.packages import DEFAULT_FOLDER, Package, Place, plan_packages, plan_places
from wheelyard.plan.settings import load_settings, words
from wheelyard.plan.targets import Target
from wheelyard.plan.versions import Python, Torch, dotted

DIST = Path("dist")
STATE_FOLDER = Path(".nox/wheelyard")
LOGS = STATE_FOLDER / "logs"
# Also used where CUDA allows a newer one: gcc 15 is stricter than many projects are ready for.
_DEFAULT_GCC = 14


@dataclass(frozen=True)
class Plan:
    root: Path
    settings: Settings
    cells: tuple[Cell, ...]
    """Oldest torch and Python first, since their wheels may also serve the later ones."""
    places: tuple[Place, ...]
    packages: tuple[Package, ...]
    merges: tuple[frozenset[Cell], ...]
    """Of each set, the cells of one Python make one wheel."""

    @property
    def default_target(self) -> Target | None:
        return Target.parse(self.settings.default_target) if self.settings.default_target else None

    @property
    def outputs(self) -> list[Path]:
        """Folders that a release writes to, which are no part of the source."""
        index = self.settings.index
        folders = [place.folder for place in self.places if place.kind == "folder"]
        folders += [] if index.git else [index.path or DEFAULT_FOLDER]
        return [self.root / each for each in folders]

    @property
    def sessions(self) -> list[str]:
        return list(dict.fromkeys(cell.session for cell in self.cells))

    def select(self, session: str) -> list[Cell]:
        """The cells of a name such as `3.12-cu121`, or an error that says what would work."""
        python_text, _, target_text = re.sub("^(build|test)-", "", session).partition("-")
        python, target = Python.parse(python_text), Target.parse(target_text)
        of_target = [cell for cell in self.cells if cell.target == target]
        if cells := [cell for cell in of_target if cell.python == python]:
            return cells
        tables = self.settings.compatibility
        for torch in {cell.torch for cell in of_target if cell.torch}:
            if not compatibility.supports_python(compatibility.torch_row(tables, torch), python):
                raise compatibility.python_refusal(tables, torch, target, python)
        raise SettingsError(
            f"[tool.wheelyard] has no cell {python}-{target}.",
            f"Add it there, or choose from: {listed(self.sessions)}.",
        )


def load_plan(root: Path) -> Plan:
    return make_plan(root.resolve(), load_settings(root), Platform.host())


def make_plan(root: Path, settings: Settings, platform: Platform) -> Plan:
    targets = {Target.parse(name): table for name, table in settings.targets.items()}
    if not targets:
        raise SettingsError(
            "[tool.wheelyard] names no target.",
            'Add one, such as [tool.wheelyard.targets.cu121] with torch = ["2.4.1"].',
        )
    if len(targets) < len(settings.targets):
        raise SettingsError(f"Two of the targets {listed(settings.targets)} are the same one.")
    if settings.default_target and Target.parse(settings.default_target) not in targets:
        raise SettingsError(
            f"default-target {settings.default_target!r} is not one of the targets.",
            nearest(settings.default_target, map(str, targets)),
        )
    cells = [
        cell
        for target, table in targets.items()
        for cell in _target_cells(settings, target, table, platform)
    ]
    places = plan_places(settings)
    plan = Plan(
        root,
        settings,
        tuple(cells),
        places,
        plan_packages(settings, places),
        plan_merges(settings.merge, cells),
    )
    inheriting = [target for target, table in targets.items() if table.python is None]
    for python in _pythons(settings.python):
        if inheriting and all(cell.python != python for cell in cells):
            plan.select(f"{python}-{inheriting[-1]}")  # raises, saying what would work
    return plan


def _pythons(items: list[str]) -> list[Python]:
    return sorted({Python.parse(word) for word in words(items)})


def _target_cells(
    settings: Settings, target: Target, table: TargetSettings, platform: Platform
) -> Iterator[Cell]:
    tables = settings.compatibility
    pythons = _pythons(settings.python if table.python is None else table.python)
    if not pythons:
        raise SettingsError(f"{target} has no Python to build for.", 'Set python = ["3.12"].')
    if not target.is_cuda and (table.toolkit or table.static_cudart):
        raise SettingsError(f"toolkit and static-cudart are for CUDA targets, not {target}.")
    for torch in _torches(target, table):
        compatibility.check_target(tables, torch, target)
        row = compatibility.torch_row(tables, torch)
        # The project's list applies where torch allows; a target's own list is a demand.
        refused = [each for each in pythons if not compatibility.supports_python(row, each)]
        if torch and refused and (table.python or refused == pythons):
            raise compatibility.python_refusal(tables, torch, target, refused[0])
        options = _options(settings, table, Options(build_requires=row.build_requires))
        for python in pythons:
            if python not in refused:
                yield Cell(
                    python=python,
                    target=target,
                    torch=torch,
                    platform=platform,
                    archs=_archs(tables, torch, target, table),
                    gcc=_gcc(tables, target, options),
                    torch_index=_torch_index(options, row.pypi, target, platform),
                    toolkit=table.toolkit,
                    options=options,
                    cpu_levels={
                        module: chosen_levels(words(names), platform.machine)
                        for module, names in options.cpu_levels.items()
                    },
                    obstacle=_obstacle(tables, target, table, platform),
                )


def _torches(target: Target, table: TargetSettings) -> list[Torch] | list[None]:
    torches = sorted({Torch.parse(word) for word in words(table.torch)})
    if len({torch.minor for torch in torches}) < len(torches):
        raise SettingsError(
            f"{target} lists two patch releases of one torch: {listed(torches)}.",
            "One wheel serves a whole minor version. Keep the oldest patch release.",
        )
    return torches or [None]


def _options(*layers: Options) -> Options:
    merged: dict[str, Any] = msgspec.structs.asdict(Options())
    for layer in layers:
        for name, old in merged.items():
            match getattr(layer, name):
                case list() as more:
                    merged[name] = old + more
                case dict() as more:
                    merged[name] = old | more
                case value if value is not None:
                    merged[name] = value
    options = Options(**merged)
    check_env(options.env)
    for requirement in (*options.build_requires, *options.test_requires):
        try:
            Requirement(requirement)
        except InvalidRequirement as error:
            raise SettingsError(f"The settings hold an invalid requirement: {error}") from None
    return options


def _archs(
    tables: Compatibility, torch: Torch | None, target: Target, table: TargetSettings
) -> tuple[CudaArch, ...]:
    if target.kind == "cpu" and table.archs:
        raise SettingsError("The cpu target has no GPU architectures.", "Remove its archs.")
    if not target.is_cuda:
        return ()
    names = table.archs
    if names is None:
        names = compatibility.default_archs(tables, torch, target)
    archs = tuple(sorted({CudaArch.parse(word) for word in words(names)}))
    if not archs:
        raise SettingsError(f"{target} has no architectures.", 'Set archs = ["8.0", "9.0"].')
    for arch in archs:
        compatibility.check_arch(tables, target, arch)
    return archs


def _gcc(tables: Compatibility, target: Target, options: Options) -> int:
    newest = compatibility.cuda_row(tables, target).newest_gcc
    if newest and options.gcc and options.gcc > newest:
        raise SettingsError(
            f"CUDA {dotted(target.version)} does not accept gcc {options.gcc}.",
            f"Choose gcc {newest} or older for {target}.",
        )
    return options.gcc or min(_DEFAULT_GCC, newest or _DEFAULT_GCC)


def _torch_index(options: Options, on_pypi: str | None, target: Target, platform: Platform) -> str:
    if index := options.torch_index:
        if index.lower() in (PYPI, PYTORCH):
            return index.lower()
        if "://" not in index:
            raise SettingsError(f"torch-index must be {PYPI!r}, {PYTORCH!r} or a URL.")
        return index.replace("{target}", str(target))
    is_default_flavour = on_pypi and Target.parse(on_pypi) == target
    if target.kind == "cpu" or (is_default_flavour and platform.machine == "x86_64"):
        return PYPI
    return PYTORCH


def _obstacle(
    tables: Compatibility, target: Target, table: TargetSettings, platform: Platform
) -> str | None:
    if platform.system != "linux" or platform.machine not in ("x86_64", "aarch64"):
        return f"the local toolchain needs Linux on x86-64 or aarch64, and this is {platform}"
    if target.kind not in ("cpu", "cu"):
        return "the local toolchain serves cpu and CUDA targets only"
    if not table.toolkit and not compatibility.cuda_row(tables, target).on_conda_forge:
        return (
            f"conda-forge has no nvcc {dotted(target.version)}; "
            "install that toolkit and name its folder in the target's toolkit setting"
        )
    return None
