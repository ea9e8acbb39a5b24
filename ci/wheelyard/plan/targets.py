"""Parses targets, and the version labels made from them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from wheelyard.errors import SettingsError
from wheelyard.plan.accelerators import ACCELERATORS, Accelerator
from wheelyard.plan.versions import Numbers, dotted, numbers


def _any_target(version: str | None = None) -> str:
    """Returns a pattern for every prefix with `version`, or else with its own spelling of one."""
    return "|".join(
        row.prefix + (f"(?:{version or row.spelling.pattern})" if row.spelling else "")
        for row in ACCELERATORS.values()
    )


# This also matches misspellings, for which `Target.parse` has an explanation.
LIKE_A_TARGET = _any_target(r"[\d.]+")
_TARGET = re.compile(_any_target(r"\d+(?:\.\d+){1,2}|\d{2,4}"))
_TARGET_IN_LABEL = re.compile(_any_target())
_BEFORE_A_TARGET = re.compile(rf"\.(?={_any_target()})")
_TORCH_IN_LABEL = re.compile(r"torch(\d\.\d+)")
# A file name has 255 bytes, and the rest of a wheel's can take over 100.
_LONGEST_LABEL = 140


@dataclass(frozen=True, order=True)
class Target:
    """Names an accelerator and its version, such as `cu121`."""

    kind: str
    """This is the prefix of its row in the table of accelerators."""
    version: Numbers = ()

    @classmethod
    def parse(cls, text: str, *, major_suffices: bool = False) -> Self:
        spelled = text.strip().lower()
        if not _TARGET.fullmatch(spelled):
            *examples, last = (row.example for row in ACCELERATORS.values())
            raise SettingsError(
                f"{text!r} is not a target.",
                f"Spell it as PyTorch does: {', '.join(examples)} or {last}.",
            )
        row = ACCELERATORS[spelled.rstrip("0123456789.")]
        digits, spelling = spelled.removeprefix(row.prefix), row.spelling
        if not spelling:
            return cls(row.prefix)
        if "." in digits:
            return cls(row.prefix, numbers(digits) if spelling.separator else numbers(digits)[:2])
        if spelling.separator:
            raise SettingsError(
                f"{text!r} is ambiguous.", f"Write {row.title} with dots: {row.example}."
            )
        split = spelling.major_digits or len(digits) - 1
        if len(digits) <= split and not major_suffices:
            raise SettingsError(
                f"{text!r} has no minor version.", f"Write it in full: {row.example}."
            )
        return cls(
            row.prefix, tuple(int(each) for each in (digits[:split], digits[split:]) if each)
        )

    def __str__(self) -> str:
        spelling = self.accelerator.spelling
        return self.kind + (spelling.separator.join(map(str, self.version)) if spelling else "")

    @property
    def major(self) -> "Target":
        return Target(self.kind, self.version[:1])

    @property
    def accelerator(self) -> Accelerator:
        return ACCELERATORS[self.kind]


@dataclass(frozen=True)
class Label:
    """A label is the local part of a wheel's version, such as `cu121` or `cu121torch2.4`."""

    target: Target
    torch_minor: Numbers | None = None
    """This is set when the wheel works with that minor version of torch alone."""

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"(.*?)(?:torch(\d+\.\d+))?", text, re.DOTALL)
        assert match  # the pattern accepts any text
        return cls(Target.parse(match[1]), numbers(match[2]) if match[2] else None)

    def __str__(self) -> str:
        return f"{self.target}" + (f"torch{dotted(self.torch_minor)}" if self.torch_minor else "")


def merged_label(labels: Iterable[str | None]) -> str | None:
    """Joins the labels of a merged wheel's parts, each once, as in `cu128.cu130`."""

    def natural(label: str) -> list[str]:
        return [each.zfill(9) for each in re.findall(r"\d+|\D+", label)]

    return ".".join(sorted({each for each in labels if each}, key=natural)) or None


def split_label(label: str) -> list[str]:
    """Returns the labels that `merged_label` joined."""
    return _BEFORE_A_TARGET.split(label)


def require_short(label: str | None) -> None:
    if len(label or "") > _LONGEST_LABEL:
        raise SettingsError(
            f"The merged label {label} is too long for a file's name.", "Merge fewer builds."
        )


def label_targets(label: str) -> list[str]:
    """Labels that other tools wrote count too. One that names no target is its own channel."""
    return list(dict.fromkeys(map(_spelled, _TARGET_IN_LABEL.findall(label)))) or [label]


def _spelled(target: str) -> str:
    with suppress(SettingsError):
        return str(Target.parse(target))
    return target


def label_torch(label: str) -> str | None:
    found = _TORCH_IN_LABEL.findall(label)
    return found[0] if len(found) == 1 else None
