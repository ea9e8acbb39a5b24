"""What a cell's build tells the launcher, and what the launcher reports back."""

import hashlib
import json
import os
import re
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

# Set while a compiler that holds a job slot may call another.
NESTED = "WHEELYARD_NESTED"
# Headers under these roots come with the cell's toolchain, Python or torch.
_PROVIDED = ("cuda", "rocm", "toolkit", "toolchain", "python", "torch")
# Build folders with a random name, or one that has the Python's: temp.linux-x86_64-cpython-312.
_OUTPUT_FOLDER = re.compile(r"tmp\w{8}.*|\.mesonpy-.*|.*(cpython-|\bcp|-)3\.?\d+t?\b.*")


@dataclass(frozen=True)
class LauncherConfig:
    work: str
    tools: dict[str, str]
    """The real program behind each name that the launcher answers to."""
    roots: dict[str, str]
    """Folders whose place differs between builds, by a name that does not."""
    identity: str
    """Everything about the compilers and torch that a command line does not show."""
    cxx11_abi: bool | None
    package_headers: str
    """Of toolchain-packages, searched last."""
    link_before: list[str]
    link_after: list[str]
    baseline_flag: str
    """What stands in for -march=native."""
    cpu_flags: list[str]
    cpu_modules: list[str]
    """The torch extensions that take `cpu_flags`; empty for all."""
    hip_flags: list[str]
    outlines: str
    """The file that keeps what narrowing has read in the provided headers."""
    objects: str
    objects_limit: int
    locks: str
    jobs: int
    plain: bool
    comparing: str
    """As the plan has it."""
    real_paths: bool
    """Keeps this machine's paths in the objects, for debuggers."""
    image_folders: list[str]
    """The headers of a container's own compiler and system."""

    @classmethod
    def load(cls, work: Path) -> Self:
        return cls(**json.loads((work / "launcher.json").read_text()))

    def within(self, folder: Path) -> Self:
        """With the build folder that holds `folder` as one more root, named `out`."""
        for base in (Path(self.work, "tmp"), Path(self.roots["src"])):
            for each in reversed((folder, *folder.parents)):
                if base in each.parents and _OUTPUT_FOLDER.fullmatch(each.name):
                    return replace(self, roots=self.roots | {"out": str(each)})
        return self

    def save(self) -> None:
        Path(self.work, "launcher.json").write_text(json.dumps(asdict(self)))

    @cached_property
    def _root_pattern(self) -> re.Pattern[str]:
        innermost_first = sorted(self.roots.values(), key=len, reverse=True)
        return re.compile(f"(?:{'|'.join(map(re.escape, innermost_first))})(?![\\w.-])")

    @cached_property
    def _root_names(self) -> dict[str, str]:
        return {folder: name for name, folder in self.roots.items()}

    def stable(self, text: str, base: str = "/build") -> str:
        """`text` with each root written as `<base>/<name>`."""
        return self._root_pattern.sub(lambda root: f"{base}/{self._root_names[root[0]]}", text)

    def real(self, text: str, base: str = "/build") -> str:
        """The reverse of `stable`."""
        pattern = rf"(?<![\w./-]){re.escape(base)}/({'|'.join(self.roots)})(?![\w.-])"
        return re.sub(pattern, lambda root: self.roots[root[1]], text)

    def root_of(self, path: str) -> str | None:
        root = self._root_pattern.match(path)
        return self._root_names[root[0]] if root else None

    def is_provided(self, path: str) -> bool:
        root = self.root_of(path)
        return root in _PROVIDED if root else path.startswith(tuple(self.image_folders))


@dataclass(frozen=True)
class Event:
    """One compiled source file."""

    source: str
    outcome: Literal["hit", "compiled", "failed"]
    note: str
    seconds: float
    uses_torch: bool
    directory: str
    arguments: list[str] = field(repr=False)
    digest: str = ""
    """The object's."""
    code: dict[str, list[str]] = field(default_factory=dict, repr=False)
    """The object's functions and variables, if it was compiled to be compared."""

    def record(self, work: Path) -> None:
        # One unbuffered append, so that parallel compilers do not mix their lines.
        with (work / "events.jsonl").open("ab", buffering=0) as events:
            events.write(json.dumps(asdict(self)).encode() + b"\n")


def read_events(work: Path) -> list[Event]:
    path = work / "events.jsonl"
    whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [Event(**json.loads(line)) for line in whole_lines]


def absolute(path: str) -> str:
    """Without `..`, but through symbolic links only where `..` makes that necessary."""
    plain = os.path.abspath(path)
    if ".." in path and os.path.realpath(plain) != os.path.realpath(path):
        return os.path.realpath(path)
    return plain


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
