"""What earlier runs of a command found on disk, and the object that each led to."""

import os
from dataclasses import dataclass

import msgspec

from wheelyard.compiler.inputs import Found, Inputs
from wheelyard.compiler.store import ObjectStore, Stored

# One for each Python, on a few branches.
_MOST_RECORDS = 16
# Stands for the build folders, and is in no real path.
_ROOTS = "\1"


class Record(msgspec.Struct):
    lookups: str
    """Folders and names in turn, with stable paths, separated by NUL."""
    python: str
    """The Python whose headers were read, if any. It saves checking the other Pythons' records."""
    digest: str
    object_key: str
    messages: str
    """The preprocessor's."""


@dataclass
class Records:
    store: ObjectStore
    key: str
    inputs: Inputs

    def matching(self) -> tuple[Record, Found] | None:
        config = self.store.config
        for record in self._stored():
            if record.python in ("", os.path.basename(config.roots["python"])):
                names = config.real(record.lookups, _ROOTS).split("\0")
                found = self.inputs.found(list(zip(names[::2], names[1::2], strict=True)))
                if found.digest == record.digest:
                    return record, found
        return None

    def add(self, found: Found, object_key: str, messages: str) -> None:
        """A record that another build adds at this moment may be lost, which costs only time."""
        config = self.store.config
        names = "\0".join(name for lookup in sorted(found.lookups) for name in lookup)
        python = os.path.basename(config.roots["python"]) * (config.roots["python"] in names)
        record = Record(
            config.stable(names, _ROOTS), python, found.digest, object_key, config.stable(messages)
        )
        others = [each for each in self._stored() if each.digest != record.digest]
        self.store.keep(self.key, Stored(msgspec.msgpack.encode([record, *others][:_MOST_RECORDS])))

    def _stored(self) -> list[Record]:
        stored = self.store.fetch(self.key)
        return msgspec.msgpack.decode(stored.content, type=list[Record]) if stored else []
