"""Which file goes where, and whether each destination would take it."""

import graphlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelyard.audit.expectations import expectations_for
from wheelyard.audit.sdist import audit_sdist
from wheelyard.audit.wheel import Audit, audit_wheel
from wheelyard.errors import CheckError, PublishError
from wheelyard.files import sha256_of
from wheelyard.plan.compatibility import listed
from wheelyard.plan.matrix import Plan
from wheelyard.plan.packages import Package
from wheelyard.release.destinations.base import Destination, Upload
from wheelyard.release.stock import Slot, Stock
from wheelyard.wheel.distribution import Distribution, copy_unlabelled


@dataclass(frozen=True)
class Parcel:
    destination: Destination
    file: Distribution
    slot: Slot
    label: str | None
    """Which the file may have lost on its way."""
    is_indexed: bool
    uploads: tuple[Upload, ...]
    """The file, after its metadata where an index links to it."""


@dataclass
class Shipment:
    """`folder` is for the files that are made on the way."""

    plan: Plan
    destinations: Mapping[str, Destination]
    folder: Path
    parcels: list[Parcel] = field(default_factory=list)
    audits: dict[tuple[str, str], Audit] = field(default_factory=dict)
    """These are of the wheels that passed, by name and hash."""
    _passed_sdists: set[tuple[str, str]] = field(default_factory=set)

    def pack(self, stock: Stock) -> None:
        self.parcels = []
        files = stock.files
        for file in _in_dependency_order(list(files)):
            default = (
                each
                for each in files[file]
                if each.cell and each.cell.target == self.plan.default_target
            )
            slot = next(default, files[file][0])
            places, host = (
                [self.destinations[name] for name in slot.package.places],
                self.host(slot.package),
            )
            for destination in places:
                self.parcels += self._parcels(destination, file, slot, destination is host)
        names: dict[tuple[Destination, str], Parcel] = {}
        for parcel in self.parcels:
            if (
                other := names.setdefault((parcel.destination, parcel.file.name), parcel)
            ) is not parcel:
                raise CheckError(
                    f"Without their labels, {other.slot} and {parcel.slot} would both be "
                    f"{parcel.file.name} on {parcel.destination}.",
                    "Give the default target one version of torch, or merge its versions.",
                )

    def host(self, package: Package) -> Destination | None:
        """The one that the index links to."""
        places = (self.destinations[name] for name in package.places)
        return next((each for each in places if each.place.kind != "pypi"), None)

    def _parcels(
        self, destination: Destination, file: Distribution, slot: Slot, is_host: bool
    ) -> Iterator[Parcel]:
        label = file.version.local
        if destination.place.kind == "pypi" and slot.cell and file.is_wheel:
            if slot.cell.target != self.plan.default_target:
                return
            (self.folder / file.name).mkdir(exist_ok=True)
            file = copy_unlabelled(file, self.folder / file.name)
        uploads = [Upload(file.path, file.project, file.sha256)]
        if is_indexed := is_host and file.is_wheel:
            metadata = self.folder / f"{file.name}.metadata"
            metadata.write_bytes(file.metadata)
            uploads.insert(0, Upload(metadata, file.project, sha256_of(metadata)))
        yield Parcel(destination, file, slot, label, is_indexed, tuple(uploads))

    def check_sizes(self) -> None:
        for parcel in self.parcels:
            size, limit = parcel.file.path.stat().st_size, parcel.destination.place.size_limit
            if limit and size > limit:
                raise CheckError(
                    f"{parcel.file.name} has {size:,} bytes, and {parcel.destination} takes "
                    f"{limit:,} at most.",
                    "`wheelyard audit` shows its size by file and by architecture.",
                )

    def check_companions(self, projects: Collection[str]) -> None:
        """A package is useless without those of `projects` that it requires, and PyPI is final."""
        on_pypi = [each for each in self.parcels if each.destination.place.kind == "pypi"]
        for parcel in on_pypi:
            coming = {
                each.file.project for each in on_pypi if each.destination is parcel.destination
            }
            for name in sorted(_requires(parcel.file) & {*projects} - coming):
                if not parcel.destination.held([name]):
                    raise CheckError(
                        f"{parcel.file.project} requires {name}, which would not be on "
                        f"{parcel.destination}.",
                        f"Release the default target too, and have {name} published there.",
                    )

    def check_pins(self, projects: Collection[str]) -> None:
        """Nobody could install a nightly that pins one of `projects` which has no nightly."""
        absent = {*projects} - {each.file.project for each in self.parcels}
        for file in (each.file for each in self.parcels):
            for needed in _requirements(file):
                is_pinned = any(each.version == file.version.public for each in needed.specifier)
                if is_pinned and (name := canonicalize_name(needed.name)) in absent:
                    raise CheckError(
                        f"{file.project} requires {needed}, which would be published nowhere.",
                        f"Add a folder or github destination to the publish setting of {name}.",
                    )

    def audit(self) -> None:
        """Audits each file's final bytes, once, and for PyPI too if they go there."""
        for parcel in sorted(self.parcels, key=lambda each: each.destination.place.kind != "pypi"):
            file, place = parcel.file, parcel.destination.place
            if (key := (file.name, file.sha256)) in (*self.audits, *self._passed_sdists):
                continue
            if not file.is_wheel:
                audit_sdist(file, for_pypi=place.kind == "pypi")
                self._passed_sdists.add(key)
                continue
            wanted = expectations_for(self.plan, parcel.label)
            limits = {"pypi": place.size_limit or 0} if place.kind == "pypi" else {}
            audit = audit_wheel(file.path, replace(wanted, destinations=limits))
            audit.passed_wheel()
            self.audits[key] = audit

    def uploads(self, destination: Destination) -> list[Upload]:
        return [
            each
            for parcel in self.parcels
            if parcel.destination is destination
            for each in parcel.uploads
        ]

    def pending(self, destination: Destination) -> list[Upload]:
        """What it lacks. A name that it has published with other bytes is an error."""
        uploads = self.uploads(destination)
        held = destination.held({each.project for each in uploads})
        pending = [each for each in uploads if held.get(each.name) != each.sha256]
        if (
            taken := [each.name for each in pending if each.name in held]
        ) and not destination.may_replace():
            raise PublishError(
                f"{destination} has {'a draft with' if destination.is_draft() else 'published'} "
                f"other bytes as {listed(taken)}.",
                "Published files never change. Put back the files that were released, or run "
                "`invoke bump`.",
            )
        return pending


def _requirements(file: Distribution) -> list[Requirement]:
    return [each for each in file.requirements if "extra" not in str(each.marker)]


def _requires(file: Distribution) -> set[str]:
    return {canonicalize_name(each.name) for each in _requirements(file)}


def _in_dependency_order(files: list[Distribution]) -> list[Distribution]:
    """Of each package, the wheels come first: with only its sdist, pip would start compiling."""
    projects = sorted({file.project for file in files})
    needs: dict[str, list[str]] = {project: [] for project in projects}
    for file in files:
        needs[file.project] += sorted(_requires(file) & {*projects} - {file.project})
    try:
        order = list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        raise CheckError(f"The packages require each other: {' → '.join(error.args[1])}.") from None
    return sorted(files, key=lambda file: (order.index(file.project), not file.is_wheel, file.name))
