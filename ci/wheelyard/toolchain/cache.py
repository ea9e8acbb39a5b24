"""The shared cache: folders that are made once, survive kills, and are pruned oldest first."""

import hashlib
import json
import os
import re
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import platformdirs
from filelock import FileLock, ReadWriteLock, Timeout

from wheelyard.errors import SettingsError, WheelyardError

CACHE_TAG = "wheelyard-cache"
_DEFAULT_LIMIT = "40GB"
_OBJECTS_SHARE = 0.2
_MARKER = "wheelyard-entry.json"
_UNITS = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([KMGT]?)B?", text.strip().upper())
    if not match or (not match[2] and float(match[1])):
        raise SettingsError(f"{text!r} is not a size.", "Write it with a unit, like 40GB.")
    return int(float(match[1]) * _UNITS[match[2]])


class CacheBusyError(WheelyardError):
    def __init__(self) -> None:
        super().__init__("A build is using the cache.", "Prune it when the build has finished.")


@dataclass(frozen=True)
class Entry:
    path: Path
    title: str
    last_used: float
    facts: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Cache:
    root: Path
    objects: Path
    limit: int

    @classmethod
    def from_environment(cls) -> Self:
        chosen = os.environ.get("WHEELYARD_CACHE") or platformdirs.user_cache_dir("wheelyard")
        root = Path(chosen).expanduser().resolve()
        is_for_nvcc = os.name != "nt"  # Windows builds happen elsewhere
        if is_for_nvcc and (
            found := re.search(r"""[\s:,;=$'"\\]""", root.as_posix().removeprefix(root.drive))
        ):
            raise SettingsError(
                f"The cache folder {root} has {found[0]!r} in its path, which nvcc cannot take.",
                "Set WHEELYARD_CACHE to another folder.",
            )
        objects = Path(os.environ.get("WHEELYARD_OBJECT_CACHE") or root / "objects").expanduser()
        limit = parse_size(os.environ.get("WHEELYARD_CACHE_LIMIT") or _DEFAULT_LIMIT)
        return cls(root, objects.resolve(), limit)

    @property
    def downloads(self) -> Path:
        return self.root / "downloads"

    @property
    def objects_limit(self) -> int:
        return int(self.limit * _OBJECTS_SHARE)

    @property
    def locks(self) -> Path:
        return self._made("locks")

    @property
    def hashes(self) -> Path:
        return self._made("hashes")

    @property
    def containers(self) -> Path:
        """Builds in containers have this cache of their own, which they prune themselves."""
        return self._made("containers")

    def entry(
        self, kind: str, key: object, title: str, create: Callable[[Path], dict[str, Any]]
    ) -> Entry:
        """Returns the folder for `key`. It is made in place, so a marker says when it is whole."""
        name = f"{kind}-{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:16]}"
        path = self._made("entries") / name
        with FileLock(self.locks / name):
            if not _read_entry(path).last_used:
                _remove(path)
                facts = create(path)
                draft = path / f"{_MARKER}.part"
                draft.write_text(json.dumps({"title": title, "facts": facts}))
                draft.replace(path / _MARKER)
                (self.locks / "grown").touch()
            os.utime(path / _MARKER)
            return _read_entry(path)

    def entries(self) -> list[Entry]:
        """Returns the least recently used first."""
        found = map(_read_entry, self._made("entries").iterdir())
        return sorted(found, key=lambda entry: entry.last_used)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keeps pruning away. If the cache has grown, the last to leave applies the limit."""
        started = time.time()
        try:
            with self._guard() as guard, guard.read_lock():
                yield
        finally:
            if (self.locks / "grown").exists():
                with suppress(CacheBusyError):
                    self.prune(self.limit, keep_since=started)

    @contextmanager
    def work_folder(self) -> Iterator[Path]:
        """Yields a clean folder for one build, and clears those that killed builds left."""
        work = self._made("work")
        with ExitStack() as held:
            with FileLock(self.locks / "work"):
                for old in filter(Path.is_dir, work.iterdir()):
                    with suppress(Timeout), FileLock(old / "lock", timeout=0):
                        _remove(old)
                path = Path(tempfile.mkdtemp(prefix="", dir=work))
                held.enter_context(FileLock(path / "lock"))
            try:
                yield path
            finally:
                with FileLock(self.locks / "work"):
                    _remove(path)

    def prune(self, limit: int, keep_since: float = float("inf")) -> list[str]:
        """Removes what it takes to fit in `limit`, and returns the titles of what went."""
        try:
            with self._guard() as guard, guard.write_lock(blocking=False):
                _remove(self.root / "work")
                removed = self._prune(limit, keep_since)
                (self.locks / "grown").unlink(missing_ok=True)
                return removed
        except Timeout:
            raise CacheBusyError from None

    def _prune(self, limit: int, keep_since: float) -> list[str]:
        entries = self.entries()
        objects, downloads = disk_files(self.root / "objects"), disk_files(self.downloads)
        files = {entry.path: disk_files(entry.path) for entry in entries}
        removed = []
        for entry in entries:
            too_big = total_size([objects, *files.values()]) > limit
            if not entry.last_used or (too_big and entry.last_used < keep_since):
                # One that is still being made looks like one that a kill left.
                with suppress(Timeout), FileLock(self.locks / entry.path.name, timeout=0):
                    if _read_entry(entry.path).last_used == entry.last_used:
                        (entry.path / _MARKER).unlink(missing_ok=True)
                        _remove(entry.path)
                        del files[entry.path]
                        removed.append(entry.title)
        # Entries are hard links to the downloads, so their space is free only once both are gone.
        if downloads and total_size([objects, downloads, *files.values()]) > limit:
            _remove(self.downloads)
            removed.append("downloads")
        if total_size([objects]) > limit:
            _remove(self.root / "objects")
            removed.append("compiled objects")
        return removed

    @contextmanager
    def _guard(self) -> Iterator[ReadWriteLock]:
        path = self.locks / "cache.db"
        try:
            yield ReadWriteLock(path, is_singleton=False)
        except sqlite3.DatabaseError as error:
            raise WheelyardError(
                f"The cache's lock {path} is damaged: {error}.", "Remove it. It holds no data."
            ) from None

    def _made(self, name: str) -> Path:
        """Refuses a folder that is someone else's, since pruning deletes what it finds here."""
        tag = self.root / CACHE_TAG
        if not tag.exists():
            self.root.mkdir(parents=True, exist_ok=True)
            ours = {"downloads", "entries", "locks", "objects", "work"}
            if (taken := ours.intersection(os.listdir(self.root))) and not tag.exists():
                raise SettingsError(
                    f"{self.root} is not a wheelyard cache, and already holds {min(taken)!r}.",
                    "Set WHEELYARD_CACHE to a new or empty folder.",
                )
            if not os.listdir(self.root):  # CI often keeps the cache inside the checkout
                (self.root / ".gitignore").write_text("*\n")
            tag.touch()
        (self.root / name).mkdir(exist_ok=True)
        return self.root / name


def _read_entry(path: Path) -> Entry:
    marker = path / _MARKER
    try:
        return Entry(path, last_used=marker.stat().st_mtime, **json.loads(marker.read_text()))
    except (FileNotFoundError, NotADirectoryError, TypeError, ValueError):  # as after a power cut
        return Entry(path, f"{path.name} (unfinished)", 0)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)


def disk_files(folder: Path) -> dict[int, int]:
    """Returns the sizes by inode, so that hard links count once."""
    sizes = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                status = os.lstat(os.path.join(parent, name))
                sizes[status.st_ino] = status.st_size
    return sizes


def total_size(groups: Iterable[dict[int, int]]) -> int:
    return sum({inode: size for group in groups for inode, size in group.items()}.values())
