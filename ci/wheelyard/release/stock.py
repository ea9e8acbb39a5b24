"""The files that a release needs, beside those that are there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import Version

from wheelyard.errors import SettingsError
from wheelyard.files import files_like
from wheelyard.plan.cells import Cell
from wheelyard.plan.matrix import Plan
from wheelyard.plan.packages import Package
from wheelyard.plan.settings import stated_name
from wheelyard.wheel.distribution import Distribution


@dataclass(frozen=True, eq=False)
class Slot:
    """One planned file. A wheel can fill the slots of several cells."""

    package: Package
    cell: Cell | None
    """What it is built with; None for a package that is built once."""
    is_sdist: bool = False

    def __str__(self) -> str:
        kind = (
            "the sdist" if self.is_sdist else f"the {self.cell} wheel" if self.cell else "the wheel"
        )
        return f"{kind} of {self.package}" if self.package.name else kind

    def takes(self, file: Distribution) -> bool:
        if self.is_sdist or not file.is_wheel:
            return self.is_sdist and not file.is_wheel
        if self.cell:
            return file.serves(self.cell)
        return file.name.endswith("-none-any.whl") and not file.version.local

    def is_among(self, names: set[str]) -> bool:
        """By name alone, for a file that this machine does not have."""
        prefix = self.package.name.replace("-", "_") + "-" if self.package.name else ""
        own = [name for name in names if name.lower().replace(".", "_").startswith(prefix)]
        if self.is_sdist or not self.cell:
            return any(name.endswith(".tar.gz" if self.is_sdist else "-any.whl") for name in own)
        wheels = (name for name in own if name.endswith(".whl") and not name.endswith("-any.whl"))
        return any(self.cell.is_served_by(name, unlabelled=True) for name in wheels)


def plan_slots(plan: Plan, cells: Sequence[Cell]) -> Iterator[Slot]:
    on_pypi = {place.name for place in plan.places if place.kind == "pypi"}
    for package in plan.packages:
        if not package.is_per_cell:
            yield Slot(package, None)
            if package.kind == "pure" and package.settings.sdist:
                yield Slot(package, None, is_sdist=True)
            continue
        yield from (Slot(package, cell) for cell in cells)
        # Always with one cell's torch, so that two machines do not make two sdists.
        default = [cell for cell in plan.cells if cell.target == plan.default_target][:1]
        is_wanted = package.settings.sdist and on_pypi.intersection(package.places)
        if is_wanted and default and default[0] in cells:
            yield Slot(package, default[0], is_sdist=True)


@dataclass
class Stock:
    found: dict[Slot, Distribution] = field(default_factory=dict)
    missing: list[Slot] = field(default_factory=list)
    stale: list[Distribution] = field(default_factory=list)
    """Built here, but from another commit or version."""
    stray: list[Distribution] = field(default_factory=list)
    unmerged: dict[Slot, Distribution] = field(default_factory=dict)
    """Parts of a merged wheel whose other parts are missing."""

    @property
    def files(self) -> dict[Distribution, list[Slot]]:
        """Each with the slots that it fills."""
        files: dict[Distribution, list[Slot]] = {}
        for slot, file in self.found.items():
            files.setdefault(file, []).append(slot)
        return files

    def hold(self, folder: Path) -> None:
        """Goes on with private copies, so that what is checked from now on is what is used."""
        copies = {file: file.held_in(folder) for file in self.files}
        self.found = {slot: copies[file] for slot, file in self.found.items()}

    def wheels_for(self, cell: Cell) -> list[Distribution]:
        """All that a user of this cell could install."""
        return [
            file
            for slot, file in self.found.items()
            if file.is_wheel and (slot.cell == cell or (not slot.cell and _admits(file, cell)))
        ]


def _admits(wheel: Distribution, cell: Cell) -> bool:
    return cell.python.is_within(str(wheel.fields.get("Requires-Python", "")))


def read_files(folder: Path, *, deep: bool = False) -> list[Distribution]:
    patterns = (f"{'**/' * deep}*{suffix}" for suffix in (".whl", ".tar.gz"))
    files = map(
        Distribution.read, sorted(path for each in patterns for path in files_like(folder, each))
    )
    return [each for each in files if not each.is_merged]  # those are made anew from their parts


def package_of(plan: Plan, project: str) -> Package | None:
    """A main package with only a setup.py may have any name."""
    main, *companions = plan.packages
    is_main = stated_name(plan.root) in (None, project)
    return next((each for each in companions if each.name == project), main if is_main else None)


def named_projects(plan: Plan) -> set[str]:
    """Returns the names of the packages, but for a main one that only its build can name."""
    return {*filter(None, [stated_name(plan.root), *(each.name for each in plan.packages)])}


def take_stock(
    plan: Plan,
    cells: Sequence[Cell],
    files: Sequence[Distribution],
    version: Version,
    source: str | None,
    *,
    vouched_for: Sequence[Distribution] = (),
) -> Stock:
    """A file that does not say what it was built from counts only if the user vouches for it."""
    stock, fresh = Stock(), []
    every_slot = list(plan_slots(plan, plan.cells))
    packages = {file: package_of(plan, file.project) for file in files}
    for file in files:
        slots = [slot for slot in every_slot if slot.package == packages[file] and slot.takes(file)]
        is_current = Version(file.version.public) == version
        if (file.is_stamped and (file.tree != source or not source)) or (
            file.is_stamped and not is_current
        ):
            stock.stale.append(file)
        elif not slots or not is_current:
            stock.stray.append(file)
        elif (
            file.is_stamped
            or file in vouched_for
            or all(each.cell and each.cell.obstacle for each in slots)
        ):
            fresh.append(file)
        else:
            stock.stale.append(file)
    _refuse_ambiguity(
        [file for file in fresh if not (packages[file] or plan.packages[0]).name], fresh
    )
    for slot in plan_slots(plan, cells):
        fitting = [file for file in fresh if packages[file] == slot.package and slot.takes(file)]
        if fitting:
            # An installer prefers a wheel for its very Python to an abi3 one.
            stock.found[slot] = min(fitting, key=lambda file: ("-abi3-" in file.name, file.name))
        else:
            stock.missing.append(slot)
    return stock


def _refuse_ambiguity(of_main: Sequence[Distribution], files: Sequence[Distribution]) -> None:
    if len(names := sorted({file.project for file in of_main})) > 1:
        raise SettingsError(
            f"There are files of {' and '.join(names)}, and only one can be the main package.",
            "Remove the stray ones, or list their package under [tool.wheelyard.packages].",
        )
    first: dict[str, Distribution] = {}
    for file in files:
        other = first.setdefault(file.name, file)
        if other is not file and other.sha256 != file.sha256:
            raise SettingsError(
                f"{other.path} and {file.path} differ, but have one name.", "Remove one."
            )
