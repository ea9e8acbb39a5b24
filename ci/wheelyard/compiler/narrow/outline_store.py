"""Keeps the outlines of the provided headers between compilations."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from filelock import FileLock

from wheelyard.compiler.narrow.outline import Outline, outline
from wheelyard.compiler.preprocessed import Part
from wheelyard.files import write_whole

_DECODER = msgspec.msgpack.Decoder(Outline)


class OutlineStore:
    """A part is looked up by its text, so a stored outline cannot be stale."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._stored: dict[bytes, msgspec.Raw] = {}
        self._outlines: dict[bytes, Outline] = {}

    def of(self, parts: Mapping[Part, bool]) -> dict[Part, Outline]:
        """`parts` says of each whether it may be narrowed."""
        keys = {part: hashlib.sha256(part.text.encode()).digest() for part in parts}
        with self._changing() as stored:
            for part, key in keys.items():
                if key not in stored:
                    stored[key] = _encoded(outline(part.text, can_narrow=parts[part]))
        self._outlines = {key: _DECODER.decode(stored[key]) for key in keys.values()}
        return {part: self._outlines[key] for part, key in keys.items()}

    def save(self) -> None:
        """Adds the mentions that were listed since."""
        encoded = {key: _encoded(each) for key, each in self._outlines.items()}
        if grown := {key: raw for key, raw in encoded.items() if len(raw) > len(self._stored[key])}:
            with self._changing() as stored:
                stored.update(grown)

    @contextmanager
    def _changing(self) -> Iterator[dict[bytes, msgspec.Raw]]:
        """Holds a lock, so that files that start together do not each read all of torch."""
        with FileLock(f"{self._path}.lock"):
            with suppress(FileNotFoundError, msgspec.DecodeError):  # a power cut can empty it
                content = self._path.read_bytes()
                self._stored |= msgspec.msgpack.decode(content, type=dict[bytes, msgspec.Raw])
            before = dict(self._stored)
            yield self._stored
            if self._stored != before:
                write_whole(self._path, msgspec.msgpack.encode(self._stored))


def _encoded(each: Outline) -> msgspec.Raw:
    return msgspec.Raw(msgspec.msgpack.encode(each))
