"""Accelerator flavours, and the version labels made from them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from wheelyard.errors import SettingsError
from wheelyard.plan.versions import Numbers, dotted, numbers

_TARGET = re.compile(r"cpu|(?P<kind>cu|rocm|musa)(?P<version>\d+(?:\.\d+){1,2}|\d{2,4})")

_TARGET_IN_LABEL = re.compile(
    r"cpu|cu\d\d\.\d\d?(?!\d)|(?:cu|musa)\d+|rocm\d+(?:\.\d\d?(?!\d)){0,2}"
)
_TORCH_IN_LABEL = re.compile(r"torch(\d\.\d+)")
# A file name has 255 bytes, and the rest of a wheel's can take over 100.
_LONGEST_LABEL = 140


@dataclass(frozen=True, order=True)
class Target:
    kind: str
    version: Numbers = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _TARGET.fullmatch(text.strip().lower())
        if not match:
            raise SettingsError(
                f"{text!r} is not a target.",
                "Spell it as PyTorch does: cpu, cu121, rocm6.4 or musa43.",
            )
        kind, digits = match["kind"], match["version"]
        if not kind:
            return cls("cpu")
        if "." in digits:
            return cls(kind, numbers(digits) if kind == "rocm" else numbers(digits)[:2])
        if kind == "rocm":
            raise SettingsError(f"{text!r} is ambiguous.", "Write ROCm with dots: rocm6.4.")
        # Every supported CUDA has a two-digit major, so cu1210 is 12.10.
        split = 2 if kind == "cu" else len(digits) - 1
        if len(digits) <= split:
            raise SettingsError(f"{text!r} has no minor version.", "Write it in full: cu121.")
        return cls(kind, (int(digits[:split]), int(digits[split:])))

    def __str__(self) -> str:
        separator = "." if self.kind == "rocm" else ""
        return self.kind + separator.join(map(str, self.version))

    @property
    def is_cuda(self) -> bool:
        return self.kind == "cu"


@dataclass(frozen=True)
class Label:
    """The local part of a wheel's version: `cu121`, or `cu121torch2.4`."""

    target: Target
    torch_minor: Numbers | None = None
    """Set when the wheel works with that minor version of torch alone."""

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"(.*?)(?:torch(\d+\.\d+))?", text, re.DOTALL)
        assert match  # the pattern accepts any text
        return cls(Target.parse(match[1]), numbers(match[2]) if match[2] else None)

    def __str__(self) -> str:
        return f"{self.target}" + (f"torch{dotted(self.torch_minor)}" if self.torch_minor else "")


def merged_label(labels: Iterable[str | None]) -> str | None:
    """`cu128.cu130`: the labels of a merged wheel's parts, each once."""

    def natural(label: str) -> list[str]:
        return [each.zfill(9) for each in re.findall(r"\d+|\D+", label)]

    return ".".join(sorted({each for each in labels if each}, key=natural)) or None


def split_label(label: str) -> list[str]:
    """The reverse of `merged_label`."""
    return re.split(r"\.(?=cpu|(?:cu|rocm|musa)\d)", label)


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
