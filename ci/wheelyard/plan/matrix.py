"""Turns settings into the list of cells."""

import re
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import Literal

from packaging.version import Version

from wheelyard.errors import SettingsError, nearest
from wheelyard.files import typed_path
from wheelyard.plan import compatibility
from wheelyard.plan.builders import check_platform, exists_on
from wheelyard.plan.cells import Cell
from wheelyard.plan.compatibility import listed
from wheelyard.plan.destinations import DEFAULT_FOLDER, Destination, plan_destinations
from wheelyard.plan.expansion import pythons_of, target_cells
from wheelyard.plan.merges import plan_merges
from wheelyard.plan.model import Settings
from wheelyard.plan.packages import Package, plan_packages
from wheelyard.plan.platforms import LINUX, LINUX_ARM, Host, Platform
from wheelyard.plan.settings import load_settings, words
from wheelyard.plan.shards import Shard
from wheelyard.plan.sources import Source
from wheelyard.plan.tags import nightly_tag, tag_of
from wheelyard.plan.targets import Target
from wheelyard.plan.versions import Python

NIGHTLY = "nightly"
STATE_FOLDER = Path(".nox/wheelyard")
LOGS = STATE_FOLDER / "logs"

Comparing = Literal["", "afresh", "by function"]
"""How `invoke compare` builds: with nothing from the cache, or with no inlining in host code."""


class Step(Enum):
    """These are the steps of a release, in their order."""

    BUILD = auto()
    TEST = auto()
    TAG = auto()
    UPLOAD = auto()
    INDEX = auto()


@dataclass(frozen=True)
class Scope:
    """A run may do only a part of a release. None stands for all."""

    steps: tuple[Step, ...] = tuple(Step)
    cells: tuple[Cell, ...] | None = None
    packages: tuple[Package, ...] | None = None
    shards: tuple[tuple[Cell, Shard], ...] | None = None


@dataclass(frozen=True)
class Plan:
    root: Path
    settings: Settings
    cells: tuple[Cell, ...]
    """Oldest torch and Python first, since their wheels may also serve the later ones."""
    destinations: tuple[Destination, ...]
    packages: tuple[Package, ...]
    merges: tuple[frozenset[Cell], ...]
    """Of each set, the cells of one Python make one wheel."""
    nightly: Version | None = None
    """The version that builds get in the place of the checkout's own."""
    comparing: Comparing = ""
    source: Source | None = None
    """This is built in the place of the working tree at `root`, which still gets all output."""
    scope: Scope = Scope()

    @property
    def chosen_cells(self) -> tuple[Cell, ...]:
        return self.cells if self.scope.cells is None else self.scope.cells

    @property
    def folders(self) -> list[Path]:
        """These are the destinations that are on this machine."""
        return [path for each in self.destinations if (path := each.folder_in(self.root))]

    @property
    def dist(self) -> Path:
        """A nightly's files lie apart, or a release of the same commit would find them stray."""
        return self.root / "dist" / (f"{NIGHTLY}/{self.nightly}" if self.nightly else "")

    def tag_of(self, version: Version) -> str:
        return nightly_tag(version) if self.nightly else tag_of(version)

    def toolchain_cell(self, package: Package) -> Cell:
        """The cell whose compilers build a package of the kind "toolchain"."""
        named = package.settings.target or self.settings.default_target
        usable = [
            cell
            for cell in self.cells
            if not cell.platform.is_windows and cell.target.accelerator.is_buildable
        ]
        known = sorted({str(cell.target) for cell in usable})
        wanted = str(Target.parse(named)) if named else known[0] if len(known) == 1 else None
        if wanted not in known:
            raise SettingsError(
                f"packages.{package}.target must name the target whose toolchain builds it.",
                nearest(wanted or "", known),
            )
        own = [cell for cell in usable if str(cell.target) == wanted]
        return max(
            own,
            key=lambda cell: (
                cell.platform == self.cells[0].host.platform,
                cell.torch or (),
                cell.python,
            ),
        )

    @property
    def default_target(self) -> Target | None:
        return Target.parse(self.settings.default_target) if self.settings.default_target else None

    @property
    def outputs(self) -> list[Path]:
        """Folders that a release writes to, which are no part of the source."""
        return self.folders if self.settings.index.git else [*self.folders, self.index_folder]

    @property
    def index_folder(self) -> Path:
        """This holds the index, unless the settings put that in git."""
        if path := self.settings.index.path:
            return typed_path(path, self.root)
        return next(iter(self.folders), self.root / DEFAULT_FOLDER)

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


def load_plan(root: Path, *, builder: str | None = None, platform: str | None = None) -> Plan:
    """`builder` and `platform` take the place of those in the settings."""
    return make_plan(root.resolve(), load_settings(root), Host.detect(), builder, platform)


def make_plan(
    root: Path,
    settings: Settings,
    host: Host,
    builder: str | None = None,
    platform: str | None = None,
) -> Plan:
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
    chosen = Platform.parse(platform) if platform else None
    cells = [
        cell
        for target, table in targets.items()
        for each in (
            [chosen]
            if chosen and exists_on(target, chosen)
            else _platforms(table.platforms or settings.platforms, target, host)
        )
        for cell in target_cells(settings, target, table, each, host, builder)
    ]
    destinations = plan_destinations(settings)
    plan = Plan(
        root,
        settings,
        tuple(cells),
        destinations,
        plan_packages(settings, destinations),
        plan_merges(settings.merge, cells),
    )
    for package in plan.packages:
        if package.kind == "toolchain":
            plan.toolchain_cell(package)
    inheriting = [target for target, table in targets.items() if table.python is None]
    for python in pythons_of(settings.python):
        if inheriting and all(cell.python != python for cell in cells):
            plan.select(f"{python}-{inheriting[-1]}")  # raises, saying what would work
    return _only_on(plan, chosen) if chosen else plan


def _only_on(plan: Plan, platform: Platform) -> Plan:
    """Leaves out the targets that torch has no build of for this platform."""
    if not (cells := tuple(cell for cell in plan.cells if cell.platform == platform)):
        check_platform(plan.cells[0].target, platform)
    merges = tuple(each for each in plan.merges if each.issubset(cells))
    return replace(plan, cells=cells, merges=merges)


def _platforms(names: list[str], target: Target, host: Host) -> list[Platform]:
    is_native = host.platform == LINUX_ARM and exists_on(target, LINUX_ARM)
    named = list(dict.fromkeys(map(Platform.parse, words(names))))
    return named or [host.platform if is_native else LINUX]
