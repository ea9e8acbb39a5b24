"""The files that a plan expects, beside those that are on disk."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from packaging.version import Version

from wheelyard.errors import SettingsError
from wheelyard.files import files_like
from wheelyard.plan.cells import Cell
from wheelyard.plan.files import ExpectedFile, expected_files
from wheelyard.plan.matrix import Plan, Scope
from wheelyard.plan.packages import Package
from wheelyard.plan.settings import stated_name
from wheelyard.wheel.distribution import Distribution

Merge = Callable[[frozenset[Distribution]], Distribution]


@dataclass(frozen=True)
class Inventory:
    expected: Sequence[ExpectedFile]
    found: Mapping[ExpectedFile, Distribution]
    """This has the parts of a merged wheel, and once it is made, that wheel too."""
    stale: Sequence[Distribution] = ()
    """These were built here, but from another commit or version."""
    stray: Sequence[Distribution] = ()

    @property
    def parts(self) -> list[ExpectedFile]:
        """These are all the files that are built, rather than merged."""
        return [part for each in self.expected for part in each.parts]

    @property
    def missing(self) -> list[ExpectedFile]:
        return [each for each in self.parts if each not in self.found]

    @property
    def ready(self) -> dict[ExpectedFile, Distribution]:
        return {each: self.found[each] for each in self.expected if each in self.found}

    @property
    def unmerged(self) -> list[ExpectedFile]:
        return [each for each in self.expected if each.merge and each not in self.found]

    @property
    def projects(self) -> set[str]:
        return {each.project for each in self.found.values()}

    def wheels_for(self, cell: Cell) -> list[Distribution]:
        """Returns all that a user of this cell could install."""
        return [
            file
            for each, file in self.ready.items()
            if file.is_wheel and (cell in each.cells or (not each.cells and _admits(file, cell)))
        ]

    def merged(self, merge: Merge) -> Self:
        """Adds the wheels of each merge that has all its parts, for every Python."""
        found = dict(self.found)
        for wheel in self.unmerged:
            same = (each for each in self.expected if each.merge == wheel.merge)
            family = [each for each in same if each.package == wheel.package]
            if all(part in found for each in family for part in each.parts):
                sets = {each: frozenset(found[part] for part in each.parts) for each in family}
                # An abi3 wheel that is merged for one Python is so for all.
                parts = max((each for each in sets.values() if sets[wheel] <= each), key=len)
                found[wheel] = merge(parts) if len(parts) > 1 else next(iter(parts))
        return replace(self, found=found)


def _admits(wheel: Distribution, cell: Cell) -> bool:
    return cell.python.is_within(str(wheel.fields.get("Requires-Python", "")))


def read_files(folder: Path, *, deep: bool = False) -> list[Distribution]:
    """Leaves out merged wheels, which are made anew from their parts."""
    patterns = (f"{'**/' * deep}*{suffix}" for suffix in (".whl", ".tar.gz"))
    paths = sorted(path for each in patterns for path in files_like(folder, each))
    return [each for each in map(Distribution.read, paths) if not each.is_merged]


def package_of(plan: Plan, project: str) -> Package | None:
    """A main package with only a setup.py may have any name."""
    main, *companions = plan.packages
    is_main = stated_name(plan.root) in (None, project)
    return next((each for each in companions if each.name == project), main if is_main else None)


def named_projects(plan: Plan) -> set[str]:
    """Returns the names of the packages, but for a main one that only its build can name."""
    return {*filter(None, [stated_name(plan.root), *(each.name for each in plan.packages)])}


def fits(file: Distribution, part: ExpectedFile) -> bool:
    """Says whether a file of that package is this one."""
    if part.is_sdist or not file.is_wheel:
        return part.is_sdist and not file.is_wheel
    if part.cell:
        return file.serves(part.cell)
    return file.name.endswith("-none-any.whl") and not file.version.local


def take_inventory(
    plan: Plan,
    files: Sequence[Distribution],
    version: Version,
    tree: str,
    vouched_for: Collection[Distribution],
) -> Inventory:
    """A file that does not say what it was built from counts only if the user vouches for it."""
    planned = Inventory(expected_files(replace(plan, scope=Scope())), {}).parts
    fresh: dict[Distribution, list[ExpectedFile]] = {}
    stale, stray = [], []
    for file in files:
        package, is_current = (
            package_of(plan, file.project),
            Version(file.version.public) == version,
        )
        roles = [each for each in planned if each.package == package and fits(file, each)]
        is_foreign = all(each.cell and each.cell.obstacle for each in roles)
        if file.is_stamped and (file.tree != tree or not is_current):
            stale.append(file)
        elif not roles or not is_current:
            stray.append(file)
        elif file.is_stamped or file in vouched_for or is_foreign:
            fresh[file] = roles
        else:
            stale.append(file)
    _refuse_ambiguity(fresh)
    inventory = Inventory(expected_files(plan), {}, stale, stray)
    wanted = {*inventory.parts}
    # The last one wins, and an installer prefers a wheel for its very Python to an abi3 one.
    order = sorted(fresh, key=lambda file: ("-abi3-" in file.name, file.name), reverse=True)
    found = {each: file for file in order for each in fresh[file] if each in wanted}
    return replace(inventory, found=found)


def _refuse_ambiguity(files: Mapping[Distribution, list[ExpectedFile]]) -> None:
    names = sorted({file.project for file, roles in files.items() if not roles[0].package.name})
    if len(names) > 1:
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
