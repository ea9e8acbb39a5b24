"""Says which environment variables are secrets, and who may ask for them."""

import os
import re
from collections.abc import Iterable, Mapping

_FOR_PUBLISHING = re.compile(
    r"(TWINE|WHEELYARD_TOKEN|ACTIONS_ID_TOKEN|UV_PUBLISH)_\w*|(GITHUB|GH)(_ENTERPRISE)?_TOKEN"
)
_SECRET = re.compile(
    r".*(TOKEN|SECRETS?|PASS(WORD|WD|PHRASE)|CREDENTIALS?|(API|ACCESS|PRIVATE|SIGNING)_?KEY)(_.*)?"
    r"|.*_(AUTH|PAT)|WHEELYARD_REMOTE_CACHE",
    re.IGNORECASE,
)
_GIT_SETTING = re.compile(r"GIT_CONFIG_(KEY|VALUE)_(\d+)")
_FOR_GIT = re.compile(
    r"(GIT|GH|GITHUB|GITLAB|CI_JOB|GITEA|BITBUCKET|GCM|PASSWORD_STORE|VSCODE_GIT)_\w*"
)
_FOR_INSTALLERS = re.compile(r"UV_INDEX_\w+_PASSWORD")
# git fails if one of its numbered settings is missing, and ignores one that it does not know.
_NO_SETTING = "wheelyard.withheld"
# A shorter password could be part of any other value by chance.
_SHORTEST_COPY = 12


def is_for_publishing(name: str) -> bool:
    return bool(_FOR_PUBLISHING.fullmatch(name))


def inherited() -> dict[str, str]:
    """Returns this process's secrets: by their names, or as copies of a publishing token."""
    tokens = [
        value.strip()
        for name, value in os.environ.items()
        if is_for_publishing(name) and _SECRET.fullmatch(name)
        if len(value.strip()) >= _SHORTEST_COPY
    ]
    return {
        name: value
        for name, value in os.environ.items()
        if is_for_publishing(name)
        or _SECRET.fullmatch(name)
        or _is_git_header(name)
        or any(token in value for token in tokens)
    }


def _is_git_header(name: str) -> bool:
    setting = _GIT_SETTING.fullmatch(name)
    key = os.environ.get(f"GIT_CONFIG_KEY_{setting[2]}", "") if setting else ""
    return key.lower().endswith(".extraheader")


def withheld_from(env: Mapping[str, str]) -> dict[str, str]:
    """Returns `env` without the secrets that it has from this process."""
    secrets = inherited()
    return {
        name: _NO_SETTING if secrets.get(name) == value else value
        for name, value in env.items()
        if secrets.get(name) != value or _GIT_SETTING.fullmatch(name)
    }


def named(names: Iterable[str]) -> dict[str, str]:
    """Returns those of the variables that are set."""
    return {name: os.environ[name] for name in names if name in os.environ}


def for_git() -> dict[str, str]:
    """Returns what git's credential helpers read, for a command that reaches a remote."""
    return named(filter(_FOR_GIT.fullmatch, inherited()))


def for_installers() -> dict[str, str]:
    """Returns the passwords of the indexes that requirements are downloaded from."""
    return named(filter(_FOR_INSTALLERS.fullmatch, os.environ))
