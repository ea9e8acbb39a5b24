"""Says what a wheel is held to, beyond what it says of itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Self

from wheelyard.audit.facts.model import Binary, toolkits_of
from wheelyard.audit.findings import NOTHING_WAS_CHECKED, Code
from wheelyard.errors import SettingsError, nearest
from wheelyard.plan.archs import GpuArch, parse_arch
from wheelyard.plan.cells import Cell
from wheelyard.plan.matrix import Plan
from wheelyard.plan.model import Compatibility, OnlyFor, Options, Waiver
from wheelyard.plan.settings import parse_settings, words
from wheelyard.plan.targets import Target, split_label


@dataclass(frozen=True)
class TorchFacts:
    version: str
    libraries: Mapping[str, Binary]
    """These are torch's own libraries, by file name."""

    @property
    def toolkits(self) -> set[Target]:
        return toolkits_of(self.libraries.values())


@dataclass(frozen=True)
class Expectations:
    archs: Sequence[GpuArch] = ()
    machine_code: bool = False
    """If this is set, PTX is too little for `archs`."""
    torch: TorchFacts | None = None
    static_cudart: bool = False
    left_to_users: Sequence[str] = ()
    waivers: Sequence[Waiver] = ()
    only_for: Sequence[OnlyFor] = ()
    destinations: Mapping[str, int] = field(default_factory=dict)
    """The wheel will go to these, and each takes files up to this size."""
    of_parts: Mapping[str, "Expectations"] = field(default_factory=dict)
    """These apply to the builds within a merged wheel, by their labels."""
    tables: Compatibility = field(default_factory=lambda: parse_settings({}).compatibility)

    @classmethod
    def of_settings(cls, options: Options, tables: Compatibility) -> Self:
        codes = [str(code) for code in Code if code not in NOTHING_WAS_CHECKED]
        for waiver in options.waive:
            if waiver.code not in codes:
                raise SettingsError(
                    f"{waiver.code!r} is no finding that can be waived.",
                    nearest(waiver.code, codes),
                )
        for rule in options.only_for:
            meant_archs(rule)
        return cls(
            static_cudart=bool(options.static_cudart),
            left_to_users=options.repair_exclude,
            waivers=options.waive,
            only_for=options.only_for,
            tables=tables,
        )

    @classmethod
    def of_cell(cls, cell: Cell, tables: Compatibility) -> Self:
        return replace(cls.of_settings(cell.options, tables), archs=cell.archs, machine_code=True)


def expectations_for(plan: Plan, label: str | None) -> Expectations:
    """Returns what the settings of each target in a wheel of the project expect of it."""
    tables = plan.settings.compatibility
    parts = {
        part: Expectations.of_cell(cell, tables)
        for part in split_label(label or "")
        for cell in reversed(plan.cells)
        if cell.is_among(part)
    }
    first, *others = [*parts.values()] or [Expectations.of_settings(plan.settings, tables)]
    waivers = [
        *first.waivers,
        *(each for other in others for each in other.waivers if each not in first.waivers),
    ]
    only_for = [rule for each in (first, *others) for rule in each.only_for]
    return replace(first, waivers=waivers, only_for=only_for, of_parts=parts)


def meant_archs(rule: OnlyFor) -> list[GpuArch]:
    return [parse_arch(word) for word in words(rule.archs)]


def matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)
