"""A private folder in which files get their final bytes: copied, merged, or without their label."""

import graphlib
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelyard.audit.expectations import expectations_for
from wheelyard.audit.sdist import audit_sdist
from wheelyard.audit.wheel import Audit, audit_wheel
from wheelyard.errors import CheckError
from wheelyard.plan.destinations import Destination
from wheelyard.plan.files import ExpectedFile
from wheelyard.plan.matrix import Plan
from wheelyard.release.destinations.base import Upload
from wheelyard.release.inventory import Inventory
from wheelyard.variants.merge import merge_wheels
from wheelyard.wheel.distribution import Distribution, copy_unlabelled

MERGED = "merged"


@dataclass(frozen=True)
class Delivery:
    """This is one file on its way to one destination."""

    destination: Destination
    expected: ExpectedFile
    built: Distribution
    file: Distribution
    """This is the built one, but without its label if the destination takes none."""
    uploads: tuple[Upload, ...]
    """The file comes after its metadata, where an index links to it."""

    @property
    def is_indexed(self) -> bool:
        return self.destination == self.expected.package.host


@dataclass
class Stage:
    """It makes and audits each file once, however often it is asked."""

    plan: Plan
    folder: Path
    _merged: dict[frozenset[Distribution], Distribution] = field(default_factory=dict)
    _unlabelled: dict[Distribution, Distribution] = field(default_factory=dict)
    _audits: dict[Distribution, Audit | None] = field(default_factory=dict)

    @property
    def built(self) -> Path:
        """This run's builds put a copy here, where no other build can replace it."""
        return self.folder / "built"

    def hold(self, inventory: Inventory) -> Inventory:
        """Goes on with private copies, so that what is checked from now on is what is used."""
        found = inventory.found
        copies = {file: file.held_in(self.folder / "held") for file in {*found.values()}}
        return replace(inventory, found={each: copies[file] for each, file in found.items()})

    def merge(self, parts: frozenset[Distribution]) -> Distribution:
        if parts not in self._merged:
            path = merge_wheels([each.path for each in parts], self.folder / MERGED)
            self._merged[parts] = Distribution.read(path)
        return self._merged[parts]

    def deliveries(self, inventory: Inventory) -> list[Delivery]:
        """Returns them in the order of their uploads."""
        routes: dict[Distribution, dict[Destination, ExpectedFile]] = {}
        for expected, file in inventory.ready.items():
            for destination in expected.destinations:
                routes.setdefault(file, {}).setdefault(destination, expected)
        return [
            self._delivery(destination, expected, file)
            for file in _in_dependency_order([*routes])
            for destination, expected in routes[file].items()
        ]

    def _delivery(self, to: Destination, expected: ExpectedFile, built: Distribution) -> Delivery:
        file = self._without_label(built) if loses_label(built, to) else built
        uploads = [Upload(file.path, file.project, file.sha256)]
        if file.is_wheel and to == expected.package.host:
            path = self.folder / f"{file.name}.metadata"
            path.write_bytes(file.metadata)
            uploads.insert(0, Upload(path, file.project, hashlib.sha256(file.metadata).hexdigest()))
        return Delivery(to, expected, built, file, tuple(uploads))

    def _without_label(self, wheel: Distribution) -> Distribution:
        if wheel not in self._unlabelled:
            (self.folder / wheel.name).mkdir(exist_ok=True)
            self._unlabelled[wheel] = copy_unlabelled(wheel, self.folder / wheel.name)
        return self._unlabelled[wheel]

    def audits(self, deliveries: Sequence[Delivery]) -> dict[Distribution, Audit | None]:
        """Audits each file's final bytes, for PyPI too if they go there. An sdist's is None."""
        for each in sorted(deliveries, key=lambda each: not each.destination.kind.has_pypi_rules):
            if each.file not in self._audits:
                self._audits[each.file] = self._audit(each)
        return self._audits

    def _audit(self, delivery: Delivery) -> Audit | None:
        file, kind = delivery.file, delivery.destination.kind
        if not file.is_wheel:
            audit_sdist(file, for_pypi=kind.has_pypi_rules)
            return None
        wanted = expectations_for(self.plan, delivery.built.version.local)
        limits = {kind.name: delivery.destination.size_limit or 0} if kind.has_pypi_rules else {}
        audit = audit_wheel(file.path, replace(wanted, destinations=limits))
        audit.passed_wheel()
        return audit


def loses_label(file: Distribution, destination: Destination) -> bool:
    return file.is_wheel and bool(file.version.local) and not destination.kind.takes_labels


def uploads_to(destination: Destination, deliveries: Sequence[Delivery]) -> list[Upload]:
    return [
        upload for each in deliveries if each.destination == destination for upload in each.uploads
    ]


def requirements_of(file: Distribution) -> Iterator[tuple[str, Requirement]]:
    """Yields each with its normalized name, and leaves out those of extras."""
    for each in file.requirements:
        if "extra" not in str(each.marker):
            yield canonicalize_name(each.name), each


def _in_dependency_order(files: list[Distribution]) -> list[Distribution]:
    """Of each package, the wheels come first: with only its sdist, pip would start compiling."""
    needs: dict[str, list[str]] = {name: [] for name in sorted({file.project for file in files})}
    for file in files:
        needs[file.project] += sorted(
            dict(requirements_of(file)).keys() & {*needs} - {file.project}
        )
    try:
        order = list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        raise CheckError(f"The packages require each other: {' → '.join(error.args[1])}.") from None
    return sorted(files, key=lambda file: (order.index(file.project), not file.is_wheel, file.name))
