"""Runs git, in the repository that is asked for and no other."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from wheelyard import credentials, process

_PLACES = re.compile(
    r"GIT_((COMMON_)?DIR|(IMPLICIT_)?WORK_TREE|(INDEX|GRAFT|SHALLOW)_FILE|PREFIX|NAMESPACE|CONFIG"
    r"|OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES)"
)
_REACH_A_REMOTE = ("fetch", "lfs", "ls-remote", "push")

Settings = tuple[tuple[str, str], ...]


def environ_outside_git() -> dict[str, str]:
    """A git hook exports the user's repository and index, which git in a copy would then edit."""
    return {name: value for name, value in os.environ.items() if not _PLACES.fullmatch(name)}


@dataclass(frozen=True)
class Git:
    folder: Path
    settings: Settings = ()
    remote_settings: Settings = ()
    """These may hold a token, so only commands that reach a remote get them, and no file does."""

    def __call__(self, *arguments: str | Path) -> str:
        """Returns its output, without the last newline."""
        command = ["git", "--no-optional-locks", "--literal-pathspecs", *arguments]
        purpose = f"run git {arguments[0]} in {self.folder}"
        # A local replacement would give a commit another tree than every other clone sees.
        env = environ_outside_git() | {"GIT_NO_REPLACE_OBJECTS": "1"}
        is_remote = arguments[0] in _REACH_A_REMOTE
        count = env.get("GIT_CONFIG_COUNT", "")
        settings = self.settings + self.remote_settings * is_remote
        for number, (key, value) in enumerate(settings, int(count) if count.isdecimal() else 0):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
            env["GIT_CONFIG_COUNT"] = str(number + 1)
        secrets = credentials.for_git() if is_remote else None
        output = process.read(command, purpose, cwd=self.folder, env=env, secrets=secrets)
        return output.removesuffix("\n")

    def ask(self, *arguments: str | Path) -> str | None:
        """Returns None where git answers with a failure, since there is no such thing."""
        try:
            return self(*arguments)
        except process.ProcessError:
            return None

    def files(self, *arguments: str | Path) -> list[str]:
        return self("ls-files", "-z", *arguments).split("\0")[:-1]

    def resolve(self, revision: str) -> str | None:
        return self.ask("rev-parse", "--quiet", "--verify", revision)

    def settings_like(self, pattern: str, *options: str) -> Settings:
        """Returns the settings whose keys match, for use in another repository."""
        found = self.ask("config", *options, "--includes", "--null", "--get-regexp", pattern) or ""
        entries = (each.partition("\n") for each in found.split("\0")[:-1])
        return tuple((key, value if has_value else "true") for key, has_value, value in entries)

    @property
    def common_folder(self) -> Path:
        """This is `.git`, or in a linked worktree, that of the main one."""
        return self.folder / self("rev-parse", "--git-common-dir")
