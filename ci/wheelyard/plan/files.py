"""Every file that a release must have, with the destinations that get it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from wheelyard.plan.cells import Cell
from wheelyard.plan.destinations import Destination
from wheelyard.plan.matrix import Plan
from wheelyard.plan.packages import Package
from wheelyard.plan.targets import merged_label


@dataclass(frozen=True)
class ExpectedFile:
    """One real file can be several of these, as an abi3 wheel is for several Pythons."""

    package: Package
    cells: tuple[Cell, ...] = ()
    """A package that is built once has none, and a merged wheel has that of each part."""
    is_sdist: bool = False
    destinations: tuple[Destination, ...] = ()
    merge: frozenset[Cell] = frozenset()
    """These are the cells, of all Pythons, of the merge that makes it."""

    @property
    def parts(self) -> list["ExpectedFile"]:
        """These are what is built for it. That is the file itself, unless it is merged."""
        return (
            [ExpectedFile(self.package, (each,)) for each in self.cells] if self.merge else [self]
        )

    @property
    def cell(self) -> Cell | None:
        return self.cells[0] if self.cells else None

    def __str__(self) -> str:
        cells = "".join(f" {each}" for each in self.cells[:1] if not self.is_sdist)
        cells += "".join(f" and {each}" for each in self.cells[1:])
        kind = f"the{cells} {'sdist' if self.is_sdist else 'wheel'}"
        return f"{kind} of {self.package}" if self.package.name else kind

    @property
    def pattern(self) -> str:
        """This is for people. `[]` marks the part that only a wheel bound to one torch has."""
        start = f"{self._prefix}*"
        if self.is_sdist or not self.cell:
            return start + (".tar.gz" if self.is_sdist else "-none-any.whl")
        labels = (each.expected_file[2:].partition("-")[0] for each in self.cells)
        return f"{start}+{merged_label(labels)}-{self.cell.expected_file.partition('-')[2]}"

    @property
    def _prefix(self) -> str:
        return self.package.name.replace("-", "_") + "-" if self.package.name else ""

    def is_among(self, names: Iterable[str]) -> bool:
        """Goes by the name alone, for a file that this machine does not have."""
        own = [name for name in names if name.lower().replace(".", "_").startswith(self._prefix)]
        if self.is_sdist or not self.cells:
            return any(name.endswith(".tar.gz" if self.is_sdist else "-any.whl") for name in own)
        wheels = (name for name in own if name.endswith(".whl") and not name.endswith("-any.whl"))
        return any(
            all(cell.is_served_by(name, unlabelled=True) for cell in self.cells) for name in wheels
        )


def expected_files(plan: Plan) -> list[ExpectedFile]:
    """Returns those that are within the plan's scope."""
    cells, packages = plan.chosen_cells, plan.scope.packages
    return [
        file
        for package in (plan.packages if packages is None else packages)
        for file in _files_of(plan, package, cells)
    ]


def _files_of(plan: Plan, package: Package, cells: Sequence[Cell]) -> Iterator[ExpectedFile]:
    everywhere = package.destinations
    if not package.is_per_cell:
        yield ExpectedFile(package, destinations=everywhere)
        if package.kind == "pure" and package.settings.sdist:
            yield ExpectedFile(package, is_sdist=True, destinations=everywhere)
        return
    default = plan.default_target
    labelled = tuple(each for each in everywhere if each.kind.takes_labels)
    for cell in cells:
        merge = next((each for each in plan.merges if cell in each), frozenset())
        own = [each for each in cells if each.python == cell.python and each in merge] or [cell]
        if own[0] is cell:
            is_default = any(each.target == default for each in own)
            yield ExpectedFile(
                package, tuple(own), False, everywhere if is_default else labelled, merge
            )
    # Only a package index needs the sdist. One cell makes it, so two machines do not make two.
    maker = next((each for each in plan.cells if each.target == default), None)
    if package.settings.sdist and labelled != everywhere and maker and maker in cells:
        yield ExpectedFile(package, (maker,), is_sdist=True, destinations=everywhere)
