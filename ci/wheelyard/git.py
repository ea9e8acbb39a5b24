"""Runs git, in the repository that is asked for and no other."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from wheelyard import process

_PLACES = re.compile(
    r"GIT_((COMMON_)?DIR|(IMPLICIT_)?WORK_TREE|(INDEX|GRAFT|SHALLOW)_FILE|PREFIX|NAMESPACE|CONFIG"
    r"|OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES)"
)


def environ_outside_git() -> dict[str, str]:
    """A git hook exports the user's repository and index, which git in a copy would then edit."""
    return {name: value for name, value in os.environ.items() if not _PLACES.fullmatch(name)}


@dataclass(frozen=True)
class Git:
    folder: Path
    settings: tuple[tuple[str, str], ...] = ()
    """Passed in the environment, so that a token among them reaches no file."""

    def __call__(self, *arguments: str | Path) -> str:
        """Its output, without the last newline."""
        command = ["git", "--no-optional-locks", "--literal-pathspecs", *arguments]
        purpose = f"run git {arguments[0]} in {self.folder}"
        env = environ_outside_git()
        for number, (key, value) in enumerate(self.settings, int(env.get("GIT_CONFIG_COUNT") or 0)):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
            env["GIT_CONFIG_COUNT"] = str(number + 1)
        return process.read(command, purpose, cwd=self.folder, env=env).removesuffix("\n")

    def ask(self, *arguments: str | Path) -> str | None:
        """For questions that git answers with a failure when there is no such thing."""
        try:
            return self(*arguments)
        except process.ProcessError:
            return None

    def files(self, *arguments: str | Path) -> list[str]:
        return self("ls-files", "-z", *arguments).split("\0")[:-1]

    def resolve(self, revision: str) -> str | None:
        return self.ask("rev-parse", "--quiet", "--verify", revision)
