"""Failures that a user can act on, and the one place that turns them into an exit status."""

import difflib
import io
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_INTERRUPTED = 130


class WheelyardError(Exception):
    """Says what was found, what was expected and what to do."""

    exit_status = 1

    def __init__(self, problem: str, remedy: str = "") -> None:
        super().__init__(f"{problem}\n{remedy}" if remedy else problem)


class SettingsError(WheelyardError):
    """Bad usage or settings."""

    exit_status = 2


class ToolchainError(WheelyardError):
    """A compiler, Python or torch could not be provided."""


class BuildError(WheelyardError):
    """The project's own build failed."""


class CheckError(WheelyardError):
    """A wheel is not what its cell promises."""


class PublishError(WheelyardError):
    """A destination refuses a release, or could not be reached."""


class DamagedError(CheckError):
    """A file's structure contradicts itself."""


class LimitError(CheckError):
    """Input is past a limit that docs/audit.md states."""


def nearest(word: str, choices: Iterable[str]) -> str:
    """A remedy for a misspelt word."""
    known = sorted(choices)
    close = difflib.get_close_matches(word.lower(), known, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(known)}."


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Entry points use this to print the message rather than a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name need not be in its encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    except KeyboardInterrupt:
        print("wheelyard: Interrupted. The same command can be run again.", file=sys.stderr)
        raise SystemExit(_INTERRUPTED) from None
    except (WheelyardError, OSError) as error:
        print(f"wheelyard: {error}", file=sys.stderr)
        raise SystemExit(getattr(error, "exit_status", 1)) from None
