"""What a release asks of a destination."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from wheelyard.errors import PublishError
from wheelyard.plan.destinations import Destination


@dataclass(frozen=True)
class Upload:
    path: Path
    project: str
    sha256: str

    @property
    def name(self) -> str:
        return self.path.name


class Client(ABC):
    """It serves one destination and version. Any method that changes something can be repeated."""

    def __init__(
        self, destination: Destination, version: Version, tag: str, usual: Sequence[str] = ()
    ) -> None:
        """`usual` names the variables of other tools whose token is meant for this destination."""
        self.destination, self.version, self.tag, self._usual = destination, version, tag, usual

    def __str__(self) -> str:
        return self.destination.name

    @property
    def token_variables(self) -> str:
        return " or ".join([*self._usual, self.destination.token_variable])

    @property
    def token(self) -> str | None:
        names = (self.destination.token_variable, *self._usual)
        token = next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)
        if token and not (token.isascii() and token.isprintable()):
            raise PublishError(f"The token for {self} has a line break or another stray character.")
        return token

    @abstractmethod
    def check_access(self) -> None:
        """Checks that the credentials are there, and as far as can be told, that they work."""

    @abstractmethod
    def held(self, projects: Collection[str]) -> dict[str, str]:
        """Returns the hash of each file of this version that it has, by name."""

    def is_draft(self) -> bool:
        """Says whether users cannot yet see what it holds."""
        return False

    def may_replace(self) -> bool:
        """Says whether what it holds is a draft of an earlier run, which users have never seen."""
        return False

    def check_remote(self, url: str) -> None:  # noqa: B027
        """Checks that a tag which is pushed to `url` would reach it, if it goes by tags."""

    def check_room(self, uploads: Sequence[Upload]) -> None:  # noqa: B027
        """Checks that it would take these new files."""

    def check_tag(self, commit: str) -> None:  # noqa: B027
        """Checks that the pushed tag has reached it, if it goes by tags."""

    @abstractmethod
    def upload(self, upload: Upload) -> None: ...

    def publish(self, notes: str) -> None:  # noqa: B027
        """Makes the files visible, if uploading has not."""

    @abstractmethod
    def served_sha256(self, upload: Upload) -> str | None:
        """Returns the hash of what a user gets."""

    def remove(self, files: Mapping[str, str]) -> bool:
        """Deletes the files with these names and hashes. Says whether the tag may go too."""
        raise PublishError(f"Nothing can be removed from {self}.")

    def base_url(self, index_root: Path | None) -> str | None:
        """Returns what an index puts before a file's name, or None if no index links here."""
        return None
