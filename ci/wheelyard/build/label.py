"""The last steps of every builder: the label, the requirement on torch, and the audit."""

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
from wheelyard.plan.matrix import Plan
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
    """Read back from the binaries."""
    torch: SpecifierSet
    findings: list[Finding]
    """Notes, and what was waived."""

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
class Sealer:
    plan: Plan
    cell: Cell
    torch: TorchFacts | None = None
    provided: Collection[str] = ()
    """The libraries that come with that torch."""

    def seal(
        self,
        tree: Path,
        name: str,
        binaries: Mapping[str, Binary],
        folder: Path,
        source: str | None,
        stable_floor: Numbers | None = None,
    ) -> FinishedWheel:
        """Packs the unpacked wheel `name` into `folder`."""
        info, cell = archive.dist_info(tree), self.cell
        (info / "RECORD").unlink()
        (info / STAMP).write_bytes(stamp(source))
        label, text = self._pinned((info / "METADATA").read_bytes(), binaries, stable_floor)
        unpacked = {path.relative_to(tree).as_posix(): path for path in archive.files_in(tree)}
        name, files = metadata.relabelled(name, unpacked, text, label)
        if not cell.is_served_by(name):
            raise CheckError(f"The build made {name}, but the plan expects {cell.expected_file}.")
        write_wheel(folder / name, files)
        return self.audit(folder / name)

    def audit(self, wheel: Path) -> FinishedWheel:
        wanted = Expectations.of_cell(self.cell, self.plan.settings.compatibility)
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
        python = dotted(self.cell.python.version)
        markers = {"python_version": python, "python_full_version": python, "extra": ""}
        for own in metadata.torch_requirements(text):
            applies = not own.marker or own.marker.evaluate(markers)
            if applies and not allows_torch(metadata.torch_range([own]), version):
                raise CheckError(
                    f"The project requires {own}, but this cell builds against torch {version}.",
                    "Change one of them: nobody could use this wheel.",
                )
