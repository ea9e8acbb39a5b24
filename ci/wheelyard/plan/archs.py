"""CUDA architectures: how people spell them, and which code runs on which GPU."""

import re
from dataclasses import dataclass
from typing import Self

from wheelyard.errors import SettingsError

_ARCH = re.compile(r"(?:sm_?)?(\d{1,2})\.?(\d)([af]?)(\+ptx)?")


@dataclass(frozen=True, order=True)
class CudaArch:
    major: int
    minor: int
    suffix: str = ""
    """`a`: this GPU only. `f`: this GPU and later ones of its family."""
    with_ptx: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _ARCH.fullmatch(text.strip().lower())
        if not match:
            raise SettingsError(
                f"{text!r} is not a CUDA architecture.",
                'Write it like "8.0", "9.0a", "12.0f" or "9.0+PTX".',
            )
        return cls(int(match[1]), int(match[2]), match[3], bool(match[4]))

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}{self.suffix}" + "+PTX" * self.with_ptx

    @property
    def sm(self) -> str:
        """As nvcc spells it: `90a`."""
        return f"{self.major}{self.minor}{self.suffix}"

    @property
    def cmake(self) -> str:
        return self.sm if self.with_ptx else f"{self.sm}-real"

    def covers(self, wanted: "CudaArch") -> bool:
        """Whether machine code for this architecture runs on the GPUs that `wanted` names."""
        if self.major != wanted.major:
            return False
        if self.suffix == "a":
            return self.minor == wanted.minor and wanted.suffix != "f"
        return self.minor <= wanted.minor
