"""A cell: one Python, target, torch and platform, with all that its build needs to know."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, get_type_hints

import msgspec
from packaging import tags
from packaging.utils import parse_wheel_filename

from wheelyard.plan.archs import GpuArch, parse_arch
from wheelyard.plan.builders import LOCAL
from wheelyard.plan.cpu import CpuLevel
from wheelyard.plan.model import Options
from wheelyard.plan.platforms import LINUX, Host, Platform
from wheelyard.plan.targets import Label, Target, split_label
from wheelyard.plan.versions import Python, Torch, dotted

PYPI = "pypi"
PYTORCH = "pytorch"


@dataclass(frozen=True)
class Cell:
    python: Python
    target: Target
    torch: Torch | None
    platform: Platform
    archs: tuple[GpuArch, ...]
    gcc: int
    torch_index: str
    """This is `PYPI`, `PYTORCH` or a URL."""
    toolkit: str | None
    options: Options = field(hash=False)
    cpu_levels: Mapping[str, tuple[CpuLevel, ...]] = field(hash=False)
    """The keys name modules of the main package."""
    builder: str
    image: str | None
    host: Host
    obstacle: str | None
    """This says why this machine cannot build it."""

    def write(self, path: Path) -> None:
        path.write_bytes(msgspec.json.encode(vars(self) | {"archs": [*map(str, self.archs)]}))

    @classmethod
    def read(cls, path: Path) -> Self:
        values, kinds = msgspec.json.decode(path.read_bytes()), get_type_hints(cls)
        archs = tuple(map(parse_arch, values.pop("archs")))  # only its spelling tells its class
        values = {name: msgspec.convert(value, kinds[name]) for name, value in values.items()}
        return cls(archs=archs, **values)

    @property
    def is_cross(self) -> bool:
        return self.builder == LOCAL and self.host.emulates(self.platform)

    @property
    def group(self) -> str:
        """This is its name without the Python. The cells of a group share their objects."""
        torch = f"-torch{self.torch}" if self.torch else ""
        return f"{self.target}{torch}" + (f"-{self.platform}" if self.platform != LINUX else "")

    @property
    def test_obstacle(self) -> str | None:
        """This says why this machine cannot install and test its wheel."""
        if not self.target.accelerator.is_buildable:
            return f"there is no test environment for {self.target.accelerator.title}"
        if self.platform.is_windows:
            return "there is no test environment for Windows"
        if self.platform == self.host.platform or (self.is_cross and not self.obstacle):
            return None
        return f"it needs a {self.platform} machine"

    @property
    def markers(self) -> dict[str, str]:
        """These decide which of a project's requirements apply to its Python."""
        return dict.fromkeys(("python_version", "python_full_version"), dotted(self.python.version))

    @property
    def session(self) -> str:
        return f"{self.python}-{self.target}"

    def __str__(self) -> str:
        return f"{self.python}-{self.group}"

    @property
    def labels(self) -> tuple[Label, ...]:
        """Whether the label names torch is decided by what the binary turns out to need."""
        bound = (Label(self.target, self.torch.minor),) if self.torch else ()
        return (*bound, Label(self.target))

    @property
    def expected_file(self) -> str:
        """This is for people. `[]` marks the part that only a wheel bound to one torch has."""
        torch = f"[torch{dotted(self.torch.minor)}]" if self.torch else ""
        python = f"{self.python.interpreter_tag}-{self.python.abi_tag}"
        return f"*+{self.target}{torch}-{python}-{self.platform.tag}.whl"

    def is_among(self, label: str) -> bool:
        """Says whether a wheel of this label, merged or not, holds this cell's build."""
        return not set(map(str, self.labels)).isdisjoint(split_label(label))

    def is_served_by(self, filename: str, *, unlabelled: bool = False) -> bool:
        """Says whether this is the cell's expected file, or a wider one such as an abi3 wheel."""
        _, version, _, wheel_tags = parse_wheel_filename(filename)
        python, platforms = self.python, self.platform.accepted_tags
        accepted = {
            *tags.cpython_tags(python.version, [python.abi_tag], platforms),
            *tags.compatible_tags(python.version, python.interpreter_tag, platforms),
        }
        is_ours = self.is_among(version.local) if version.local else unlabelled
        return is_ours and not accepted.isdisjoint(wheel_tags)
