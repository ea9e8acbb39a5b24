"""A cell: one Python, target, torch and platform, with all that its build needs to know."""

import platform
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from packaging import tags
from packaging.utils import parse_wheel_filename

from wheelyard.plan.archs import CudaArch
from wheelyard.plan.cpu import CpuLevel
from wheelyard.plan.model import Options
from wheelyard.plan.targets import Label, Target, split_label
from wheelyard.plan.versions import Python, Torch, dotted

GLIBC = (2, 28)
PYPI = "pypi"
PYTORCH = "pytorch"


@dataclass(frozen=True)
class Platform:
    system: str
    machine: str

    @classmethod
    def host(cls) -> Self:
        return cls(sys.platform, platform.machine().lower())

    def __str__(self) -> str:
        return f"{self.system}-{self.machine}"

    @property
    def tag(self) -> str:
        return f"manylinux_{GLIBC[0]}_{GLIBC[1]}_{self.machine}"


@dataclass(frozen=True)
class Cell:
    python: Python
    target: Target
    torch: Torch | None
    platform: Platform
    archs: tuple[CudaArch, ...]
    gcc: int
    torch_index: str
    """`PYPI`, `PYTORCH` or a URL."""
    toolkit: str | None
    options: Options = field(hash=False)
    cpu_levels: Mapping[str, tuple[CpuLevel, ...]] = field(hash=False)
    """By the name of a module of the main package."""
    obstacle: str | None
    """Why the local toolchain cannot build this cell."""

    @property
    def session(self) -> str:
        return f"{self.python}-{self.target}"

    def __str__(self) -> str:
        return self.session + (f"-torch{self.torch}" if self.torch else "")

    @property
    def labels(self) -> tuple[Label, ...]:
        """Whether the label names torch is decided by what the binary turns out to need."""
        bound = (Label(self.target, self.torch.minor),) if self.torch else ()
        return (*bound, Label(self.target))

    @property
    def expected_file(self) -> str:
        """For people: `[]` marks the part that only a wheel bound to one torch has."""
        torch = f"[torch{dotted(self.torch.minor)}]" if self.torch else ""
        python = f"{self.python.interpreter_tag}-{self.python.abi_tag}"
        return f"*+{self.target}{torch}-{python}-{self.platform.tag}.whl"

    def is_among(self, label: str) -> bool:
        """Whether a wheel of this label, merged or not, holds this cell's build."""
        return not set(map(str, self.labels)).isdisjoint(split_label(label))

    def is_served_by(self, filename: str, *, unlabelled: bool = False) -> bool:
        """Whether this is the cell's expected file, or a wider one such as an abi3 wheel."""
        _, version, _, wheel_tags = parse_wheel_filename(filename)
        python = self.python
        platforms = [
            f"manylinux_2_{minor}_{self.platform.machine}" for minor in range(GLIBC[1] + 1)
        ]
        platforms.append(f"manylinux2014_{self.platform.machine}")
        accepted = {
            *tags.cpython_tags(python.version, [python.abi_tag], platforms),
            *tags.compatible_tags(python.version, python.interpreter_tag, platforms),
        }
        is_ours = self.is_among(version.local) if version.local else unlabelled
        return is_ours and not accepted.isdisjoint(wheel_tags)
