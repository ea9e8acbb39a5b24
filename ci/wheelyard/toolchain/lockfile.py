"""Requests for packages, and `wheelyard.lock`, which has the exact versions that answer them."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec

from wheelyard.errors import SettingsError
from wheelyard.files import write_whole

LOCK_NAME = "wheelyard.lock"
_FORMAT = 1


@dataclass(frozen=True)
class Request:
    """A set of packages that is solved, locked and installed as one."""

    title: str
    source: str
    """This is `conda`, or the Python and target that wheels are chosen for."""
    platform: str
    wants: tuple[str, ...]


class _Solution(msgspec.Struct):
    title: str
    source: str
    platform: str
    wants: tuple[str, ...]
    pins: list[str]


class _Header(msgspec.Struct):
    format: int


class _Document(_Header):
    solutions: list[_Solution]


@dataclass(frozen=True)
class Lock:
    solutions: list[_Solution] | None
    """This is None for a project without a lock file."""

    @classmethod
    def of(cls, solved: Mapping[Request, list[str]]) -> Self:
        return cls([_Solution(**vars(request), pins=pins) for request, pins in solved.items()])

    @classmethod
    def load(cls, root: Path) -> Self:
        path = root / LOCK_NAME
        if not path.exists():
            return cls(None)
        try:
            text = path.read_text("utf-8-sig")
            if (found := msgspec.json.decode(text, type=_Header).format) != _FORMAT:
                raise SettingsError(
                    f"{path} has format {found}, and this wheelyard reads format {_FORMAT}.",
                    "Upgrade wheelyard.",
                )
            return cls(msgspec.json.decode(text, type=_Document).solutions)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise SettingsError(
                f"{path} is damaged: {error}", "Restore it, or delete it and run `invoke lock`."
            ) from None

    def pins(self, request: Request) -> list[str]:
        """Returns the locked versions, or without a lock file, the request's own wants."""
        if self.solutions is None:
            return list(request.wants)
        for each in self.solutions:
            if (each.source, each.platform) == (request.source, request.platform) and (
                set(each.wants) == set(request.wants)
            ):
                return each.pins
        raise SettingsError(
            f"{LOCK_NAME} has no entry for {request.title} on {request.platform}, "
            "as the settings now ask for it.",
            "Run `invoke lock`.",
        )


def write_lock(root: Path, lock: Lock, own_platforms: Collection[str]) -> Path:
    """What other machines wrote for their platforms stays, unless it has been solved again."""
    solutions = list(lock.solutions or ())
    solved = [(each.platform, set(each.wants)) for each in solutions]
    solutions += [
        each
        for each in Lock.load(root).solutions or ()
        if each.platform not in own_platforms and (each.platform, set(each.wants)) not in solved
    ]
    solutions.sort(key=lambda each: (each.platform, each.source, each.wants))
    document = msgspec.to_builtins(_Document(_FORMAT, solutions))
    write_whole(root / LOCK_NAME, f"{json.dumps(document, indent=1)}\n".encode())
    return root / LOCK_NAME
