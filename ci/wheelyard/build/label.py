"""Gives a wheel its label, its stamp and its requirement on torch, and audits it for its cell."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from packaging.specifiers import SpecifierSet

from wheelyard.audit.coverage import gpu_binaries, machine_archs
from wheelyard.audit.expectations import Expectations, TorchFacts
from wheelyard.audit.facts.model import Binary
from wheelyard.audit.findings import Finding
from wheelyard.audit.rules.torch import FIRST_STABLE_TORCH, TorchAbi, torch_abi
from wheelyard.audit.wheel import Audit, audit_wheel
from wheelyard.errors import CheckError
from wheelyard.plan.archs import GpuArch
from wheelyard.plan.cells import Cell
from wheelyard.plan.model import Compatibility
from wheelyard.plan.targets import Label
from wheelyard.plan.versions import Numbers, allows_torch, dotted
from wheelyard.wheel import archive, metadata
from wheelyard.wheel.distribution import STAMP, stamp
from wheelyard.wheel.writer import write_wheel


@dataclass(frozen=True)
class FinishedWheel:
    path: Path
    binaries: Mapping[str, Binary]
    cpu_levels: Mapping[str, str]
    archs: list[GpuArch]
    """These are read back from the binaries."""
    torch: SpecifierSet
    findings: list[Finding]
    """These are notes, and what was waived."""

    @classmethod
    def of(cls, audit: Audit) -> Self:
        facts = audit.passed_wheel()
        archs, torch = machine_archs(gpu_binaries(facts).values()), facts.torch
        return cls(
            audit.path,
            facts.binaries,
            facts.variants.cpu_levels,
            archs,
            torch or SpecifierSet(),
            audit.findings,
        )


@dataclass(frozen=True)
class Labeller:
    cell: Cell
    tables: Compatibility
    torch: TorchFacts | None = None
    provided: Collection[str] = ()
    """These libraries come with that torch."""

    def label(
        self,
        unpacked: Path,
        name: str,
        binaries: Mapping[str, Binary],
        folder: Path,
        tree: str | None,
        stable_floor: Numbers | None = None,
    ) -> Path:
        """Packs the unpacked wheel `name` into `folder`. `tree` is git's ID of its source."""
        info, cell = archive.dist_info(unpacked), self.cell
        (info / "RECORD").unlink()
        (info / STAMP).write_bytes(stamp(tree))
        label, text = self._pinned((info / "METADATA").read_bytes(), binaries, stable_floor)
        paths = {each.relative_to(unpacked).as_posix(): each for each in archive.files_in(unpacked)}
        name, files = metadata.relabelled(name, paths, text, label)
        if not cell.is_served_by(name):
            raise CheckError(f"The build made {name}, but the plan expects {cell.expected_file}.")
        write_wheel(folder / name, files)
        return folder / name

    def audit(self, wheel: Path) -> FinishedWheel:
        wanted = Expectations.of_cell(self.cell, self.tables)
        provided = [*wanted.left_to_users, *self.provided]
        return FinishedWheel.of(
            audit_wheel(wheel, replace(wanted, torch=self.torch, left_to_users=provided))
        )

    def _pinned(
        self, text: bytes, binaries: Mapping[str, Binary], floor: Numbers | None
    ) -> tuple[Label, bytes]:
        cell = self.cell
        if not cell.torch or not self.torch:
            return Label(cell.target), text
        self._require_allowed(text, self.torch.version)
        abi, minor = torch_abi(binaries.values()), cell.torch.minor
        if abi is TorchAbi.NONE:
            label, pin = Label(cell.target), SpecifierSet()
        elif abi is TorchAbi.STABLE and minor >= FIRST_STABLE_TORCH:
            label, pin = Label(cell.target), SpecifierSet(f">={dotted(floor or minor)}")
        else:
            label, pin = Label(cell.target, minor), SpecifierSet(f"=={dotted(minor)}.*")
        needed = {library for binary in binaries.values() for library in binary.libraries}
        is_needed = pin or not needed.isdisjoint([*self.provided, *self.torch.libraries])
        return label, metadata.requiring_torch(text, pin) if is_needed else text

    def _require_allowed(self, text: bytes, version: str) -> None:
        markers = self.cell.markers | {"extra": ""}
        for own in metadata.torch_requirements(text):
            applies = not own.marker or own.marker.evaluate(markers)
            if applies and not allows_torch(metadata.torch_range([own]), version):
                raise CheckError(
                    f"The project requires {own}, but this cell builds against torch {version}.",
                    "Change one of them: nobody could use this wheel.",
                )
