"""Parses GPU architectures as people spell them, and says which code runs on which GPU."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from wheelyard.errors import SettingsError

_ARCH = re.compile(r"(?:sm_?)?(\d{1,2})\.?(\d)([af]?)(\+ptx)?")
_JETSON = {(5, 3), (6, 2), (7, 2), (8, 7)}
_HIP_FAMILIES = {
    "gfx9-generic": "gfx90[02469c]",
    "gfx9-4-generic": "gfx9(4.|50)",
    "gfx10-1-generic": "gfx101.",
    "gfx10-3-generic": "gfx103.",
    "gfx11-generic": "gfx11..",
    "gfx12-generic": "gfx120.",
}


@dataclass(frozen=True, order=True)
class CudaArch:
    major: int
    minor: int
    suffix: str = ""
    """`a` means this GPU only, and `f` means this GPU and later ones of its family."""
    with_ptx: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _ARCH.fullmatch(text.strip().lower())
        if not match:
            raise SettingsError(
                f"{text!r} is not a CUDA architecture.",
                'Write it like "8.0", "9.0a", "12.0f" or "9.0+PTX". AMD\'s are like "gfx90a".',
            )
        return cls(int(match[1]), int(match[2]), match[3], bool(match[4]))

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}{self.suffix}" + "+PTX" * self.with_ptx

    @property
    def sm(self) -> str:
        """This is how nvcc spells it, such as `90a`."""
        return f"{self.major}{self.minor}{self.suffix}"

    @property
    def cmake(self) -> str:
        return self.sm if self.with_ptx else f"{self.sm}-real"

    @property
    def gpu(self) -> "CudaArch":
        return CudaArch(self.major, self.minor)

    @property
    def without_ptx(self) -> "CudaArch":
        return CudaArch(self.major, self.minor, self.suffix)

    def covers(self, wanted: "GpuArch") -> bool:
        """Says whether machine code for this architecture runs on the GPUs of `wanted`."""
        if not isinstance(wanted, CudaArch) or self.major != wanted.major:
            return False
        if self.suffix == "a" or (wanted.major, wanted.minor) in _JETSON:
            return self.minor == wanted.minor and wanted.suffix != "f"
        return self.minor <= wanted.minor

    def ptx_covers(self, wanted: "GpuArch") -> bool:
        """Says whether the driver can compile PTX of this architecture for those GPUs."""
        if self.suffix:
            return self.covers(wanted)
        return isinstance(wanted, CudaArch) and self <= wanted.gpu


@dataclass(frozen=True)
class HipArch:
    name: str

    def __str__(self) -> str:
        return self.name

    @property
    def cmake(self) -> str:
        return self.name

    @property
    def gpu(self) -> "HipArch":
        return self

    @property
    def without_ptx(self) -> "HipArch":
        return self

    def covers(self, wanted: "GpuArch") -> bool:
        family = _HIP_FAMILIES.get(self.name)
        return wanted == self or bool(family and re.fullmatch(family, str(wanted)))

    def ptx_covers(self, wanted: "GpuArch") -> bool:
        return False


GpuArch = CudaArch | HipArch


def parse_arch(text: str) -> GpuArch:
    processor = text.strip().lower().partition(":")[0]  # without features such as :xnack-
    if re.fullmatch(r"gfx[0-9a-f]{3,4}", processor) or processor in _HIP_FAMILIES:
        return HipArch(processor)
    return CudaArch.parse(text)


def in_order(archs: Iterable[GpuArch]) -> list[GpuArch]:
    """Returns each architecture once, with the oldest first."""
    unique = set(archs)
    hip = [each for each in unique if isinstance(each, HipArch)]
    hip.sort(key=lambda each: (len(each.name), each.name))
    return [*sorted(each for each in unique if isinstance(each, CudaArch)), *hip]
