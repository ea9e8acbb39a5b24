"""What a release asks of a destination."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from wheelyard.errors import PublishError
from wheelyard.plan.packages import Place


@dataclass(frozen=True)
class Upload:
    path: Path
    project: str
    sha256: str

    @property
    def name(self) -> str:
        return self.path.name


class Destination(ABC):
    """For one version. Every method that changes something can be repeated."""

    def __init__(self, place: Place, version: Version, tag: str) -> None:
        self.place, self.version, self.tag = place, version, tag

    def __str__(self) -> str:
        return self.place.name

    @property
    def token_variable(self) -> str:
        return "WHEELYARD_TOKEN_" + re.sub(r"\W", "_", self.place.name).upper()

    def token(self, *usual: str) -> str | None:
        found = (os.environ.get(name, "").strip() for name in (self.token_variable, *usual))
        token = next(filter(None, found), None)
        if token and not (token.isascii() and token.isprintable()):
            raise PublishError(f"The token for {self} has a line break or another stray character.")
        return token

    @abstractmethod
    def check_access(self) -> None:
        """That the credentials are there, and as far as can be told, that they work."""

    @abstractmethod
    def held(self, projects: Collection[str]) -> dict[str, str]:
        """The hash of each file of this version that it has, by name."""

    def is_draft(self) -> bool:
        """Whether users cannot yet see what it holds."""
        return False

    def check_room(self, uploads: Sequence[Upload]) -> None:  # noqa: B027
        """That it would take these new files."""

    def check_tag(self, commit: str) -> None:  # noqa: B027
        """That the pushed tag has reached it, if it goes by tags."""

    @abstractmethod
    def upload(self, upload: Upload) -> None: ...

    def publish(self, notes: str) -> None:  # noqa: B027
        """Make the files visible, if uploading has not."""

    @abstractmethod
    def served_sha256(self, upload: Upload) -> str | None:
        """Of what a user gets."""

    def remove(self) -> None:
        """Delete this version's files."""
        raise PublishError(f"Nothing can be removed from {self}.")

    def base_url(self, index_root: Path | None) -> str | None:
        """What an index puts before a file's name; None if no index links here."""
        return None
