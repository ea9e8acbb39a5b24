"""Every place where the preprocessor looked for a file, and what is there.

If each place holds what it held before, the preprocessor would write the same text again, so it
need not run. The places come from the includes that it reports and from its own search path. A
dependency file would not do: it lacks the files that were missing, skipped or precompiled.
"""

import functools
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

from wheelyard import process
from wheelyard.compiler.config import LauncherConfig, digest_of
from wheelyard.compiler.preprocessed import Preprocessed

Lookup = tuple[str, str]
"""The folder that is tried before the search path, if any, and the name."""

_SEARCH_PATH = re.compile(r'(?s)\n#include "\.\.\." search starts here:(.*?)\nEnd of search list')
_FORCED = re.compile(r'(?<=[\s"])--?(?:include|imacros)(?:=|"?\s+"?)?((?<=")[^"]+|[^\s"]+)')
_PRECOMPILED = (".gch", ".pch")
# Also by the names that libraries wrap it in, such as FMT_HAS_INCLUDE.
_QUESTION = re.compile(
    rb'(?i)(\w*has_(?:include|embed)\w*)(\s*\(\s*(?:<([^>\n]+)>|"([^"\n]+)")\s*\))?'
)
_NO_QUESTION = re.compile(rb"(?m)(\bdefined\s*\(?|#\s*(ifn?def|endif\s*/[/*]))\s*__has_include\b")
_UNLISTED = re.compile(
    rb"__(DATE|TIME|TIMESTAMP)__|#\s*(embed\b|pragma\s+GCC\s+dependency)"
    rb'|#\s*define\b.*has_include.*"'  # asked from the folder of whatever file uses the macro
)


@dataclass(frozen=True)
class _File:
    is_provided: bool
    digest: str
    modified: int
    changed_ns: int
    questions: list[str]
    """The names that it may give to `__has_include`."""
    is_unlisted: bool
    """Whether it may depend on something that cannot be listed, such as the time."""


@dataclass(frozen=True)
class Found:
    """What some lookups find."""

    config: LauncherConfig
    folders: list[str]
    lookups: Collection[Lookup]
    files: dict[str, _File]

    @functools.cached_property
    def digest(self) -> str:
        twins = defaultdict(list)
        for path, file in self.files.items():
            # `#pragma once` takes equal files for one only if they also have the same time.
            if not file.is_provided:
                twins[file.digest, file.modified].append(path)
        lines = [f"{path}\0{file.digest}" for path, file in self.files.items()]
        lines += ["\0".join(sorted(paths)) for paths in twins.values() if paths[1:]]
        stable = self.config.stable("\n".join(lines)).split("\n")
        return digest_of([sorted(stable), self.config.stable("\n".join(self.folders))])

    def objection(self, started_ns: int) -> str | None:
        """Says why the preprocessed text may not be what these files compile to, if it may not."""
        for path, file in self.files.items():
            if path.endswith(_PRECOMPILED):
                return f"{os.path.basename(os.path.splitext(path)[0])} is precompiled"
            if file.changed_ns >= started_ns and not file.is_provided:
                return f"{os.path.basename(path)} changed during the compilation"
        return None

    def is_complete(self, units: Iterable[Preprocessed], words: Sequence[str]) -> bool:
        """Tells whether these files are all that the preprocessor's text depends on."""
        flags = os.fsencode(" ".join(words))
        if _UNLISTED.search(flags) or _QUESTION.search(flags):
            return False
        entered = {os.path.join(os.getcwd(), path) for unit in units for path in unit.files}
        files = map(self.files.get, entered)
        return all(file and (file.is_provided or not file.is_unlisted) for file in files)


@dataclass
class Inputs:
    config: LauncherConfig
    folders: list[str]
    """The search path."""
    forced: list[str]
    """What the command line includes."""
    _files: dict[str, _File | None] = field(default_factory=dict)

    @classmethod
    def of(cls, config: LauncherConfig, question: list[str], env: dict[str, str]) -> Self | None:
        """`question` preprocesses an empty file, with the real one's flags."""
        answer = process.attempt([*question, "-v"], env=env | {"LC_ALL": "C"}).output
        if not (found := _SEARCH_PATH.search(answer)):
            return None
        commands = [line for line in answer[: found.start()].splitlines() if line.startswith(" ")]
        folders = [line[1:] for line in found[1].splitlines() if line.startswith(" ")]
        return cls(config, folders, _FORCED.findall("\n".join(commands)))

    def lookups(self, units: Sequence[Preprocessed]) -> set[Lookup]:
        found = {(".", name) for name in self.forced} | {("", "stdc-predef.h")}
        found.update(*(unit.included for unit in units))
        for path in {path for unit in units for path in unit.files}:
            found.add(("", os.path.join(os.getcwd(), path)))
            if file := self._read(path):
                found.update((os.path.dirname(path) or ".", name) for name in file.questions)
        return found

    def found(self, lookups: Collection[Lookup]) -> Found:
        """Returns every file that any of the lookups could find, also behind another."""
        files = {path: file for path in self._places(lookups) if (file := self._read(path))}
        return Found(self.config, self.folders, lookups, files)

    def forget(self) -> None:
        """The project's files are read again when they are next needed."""
        self._files = {
            path: file for path, file in self._files.items() if file and file.is_provided
        }

    def _places(self, lookups: Iterable[Lookup]) -> Iterator[str]:
        entries = functools.cache(_entries)
        holding: dict[str, list[str]] = defaultdict(list)
        for folder in self.folders:
            for entry in entries(folder):
                holding[entry].append(folder)
        for first, name in lookups:
            # Only a folder that has the name's first part can have the file.
            top, slash, _ = name.partition("/")
            paths = [f"{folder}/{name}" for folder in (holding[top] if slash else self.folders)]
            for path in [name] if not top else [*paths, f"{first}/{name}"] if first else paths:
                folder, _, last = path.rpartition("/")
                names = entries(folder or "/")
                for suffix in ("", *_PRECOMPILED):
                    if last + suffix in names:
                        yield path + suffix

    def _read(self, path: str) -> _File | None:
        if path not in self._files:
            self._files[path] = _read(path, is_provided=self.config.is_provided(path))
        return self._files[path]


def _entries(folder: str) -> frozenset[str]:
    try:
        return frozenset([".", "..", *os.listdir(folder)])
    except OSError:
        return frozenset()


def _read(path: str, *, is_provided: bool) -> _File | None:
    if path.endswith(_PRECOMPILED):  # which may be a folder, or a gigabyte
        return _File(is_provided, "", 0, 0, [], is_unlisted=True)
    try:
        with open(path, "rb") as file:
            content, status = file.read(), os.fstat(file.fileno())
    except OSError:
        return None
    questions, is_unlisted = [], False
    text = content if is_provided else re.sub(rb"\\\r?\n", b"", content)
    if not is_provided or b"has_include" in text or b"HAS_INCLUDE" in text:
        asked = _QUESTION.findall(_NO_QUESTION.sub(b"", text)) if b"has_" in text.lower() else []
        questions = [os.fsdecode(angled or quoted) for _, call, angled, quoted in asked if call]
        is_unlisted = bool(_UNLISTED.search(text)) or not all(
            call and word in (b"__has_include", b"__has_include_next") for word, call, *_ in asked
        )
    changed_ns = max(status.st_ctime_ns, 0 if is_provided else os.lstat(path).st_ctime_ns)
    digest = hashlib.sha256(content).hexdigest()
    return _File(is_provided, digest, int(status.st_mtime), changed_ns, questions, is_unlisted)
