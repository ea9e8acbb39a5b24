"""Describes the systems that wheels are for, and what the machine at hand can do."""

import platform
import shutil
import sys
from dataclasses import dataclass
from typing import Self

from wheelyard.errors import SettingsError, nearest

GLIBC = (2, 28)
QEMU = "qemu-aarch64-static"
ENGINES = ("docker", "podman")
RUNNERS = {
    "linux-x86_64": "ubuntu-24.04",
    "linux-aarch64": "ubuntu-24.04-arm",
    "windows-x86_64": "windows-2022",
}
_SPELLINGS = {"win32": "windows", "win": "windows", "amd64": "x86_64", "arm64": "aarch64"}


@dataclass(frozen=True, order=True)
class Platform:
    system: str
    machine: str

    @classmethod
    def host(cls) -> Self:
        return cls(
            *(_SPELLINGS.get(each, each) for each in (sys.platform, platform.machine().lower()))
        )

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = [_SPELLINGS.get(each, each) for each in text.strip().lower().split("-", 1)]
        if "-".join(parts) not in RUNNERS:
            raise SettingsError(f"{text!r} is not a platform.", nearest(text, RUNNERS))
        return cls(*parts)

    def __str__(self) -> str:
        return f"{self.system}-{self.machine}"

    @property
    def is_windows(self) -> bool:
        return self.system == "windows"

    @property
    def tag(self) -> str:
        return "win_amd64" if self.is_windows else f"manylinux_{GLIBC[0]}_{GLIBC[1]}_{self.machine}"

    @property
    def accepted_tags(self) -> list[str]:
        """These are its own tag, and the tags that promise more."""
        if self.is_windows:
            return [self.tag]
        older = (f"manylinux_2_{minor}" for minor in range(GLIBC[1] + 1))
        return [
            f"{each}_{self.machine}"
            for each in (*older, "manylinux2014", "manylinux2010", "manylinux1")
        ]


LINUX = Platform("linux", "x86_64")
LINUX_ARM = Platform("linux", "aarch64")
WINDOWS = Platform("windows", "x86_64")


@dataclass(frozen=True)
class Host:
    platform: Platform
    programs: frozenset[str] = frozenset()
    """These programs are on PATH, and some way of building needs them."""

    @classmethod
    def detect(cls) -> Self:
        return cls(Platform.host(), frozenset(filter(shutil.which, (*ENGINES, QEMU))))

    @property
    def engine(self) -> str | None:
        return next((each for each in ENGINES if each in self.programs), None)

    def emulates(self, other: Platform) -> bool:
        return self.platform == LINUX and other == LINUX_ARM
