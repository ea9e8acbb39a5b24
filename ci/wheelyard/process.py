"""The only module that starts processes.

None of them inherits a secret, even through `env`. One that needs it gets it in `secrets`.
"""

import os
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from wheelyard.credentials import withheld_from
from wheelyard.errors import WheelyardError

Command = Sequence[str | Path]

_SHOWN_LINES = 25


@dataclass(frozen=True)
class Finished:
    status: int
    output: str
    """Standard output and standard error, interleaved."""

    @property
    def tail(self) -> str:
        return "\n".join(self.output.strip().splitlines()[-_SHOWN_LINES:])


class ProcessError(WheelyardError):
    def __init__(self, purpose: str, finished: Finished, remedy: str = "") -> None:
        tail = re.sub(r"(?<=://)[^/@\s]+@", "***@", finished.tail)  # a password in a URL
        super().__init__(f"Could not {purpose}:\n{tail}", remedy)
        self.finished = finished


def _variables(
    env: Mapping[str, str] | None, secrets: Mapping[str, str] | None = None
) -> dict[str, str]:
    return {**withheld_from(os.environ if env is None else env), **(secrets or {})}


def attempt(
    command: Command,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    secrets: Mapping[str, str] | None = None,
    log: TextIO | None = None,
) -> Finished:
    """Run a command to its end, copying its output to `log` as it comes."""
    if log:
        print("$", shlex.join(map(str, command)), file=log, flush=True)
    lines = []
    with subprocess.Popen(
        command,
        cwd=cwd,
        env=_variables(env, secrets),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as child:
        for line in child.stdout or ():
            lines.append(line)
            if log:
                print(line, end="", file=log, flush=True)
    return Finished(child.returncode, "".join(lines))


def run(
    command: Command,
    purpose: str,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    secrets: Mapping[str, str] | None = None,
    log: TextIO | None = None,
    remedy: str = "",
) -> str:
    """Run a command that must succeed. `purpose` completes "Could not ..."."""
    finished = attempt(command, cwd=cwd, env=env, secrets=secrets, log=log)
    if finished.status:
        raise ProcessError(purpose, finished, remedy)
    return finished.output


def read(
    command: Command,
    purpose: str,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    secrets: Mapping[str, str] | None = None,
) -> str:
    """Standard output alone, for commands whose answer is parsed."""
    env = _variables(env, secrets)
    done = subprocess.run(command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise ProcessError(purpose, Finished(done.returncode, os.fsdecode(done.stderr)))
    return os.fsdecode(done.stdout)


def forward(command: Command, *, env: Mapping[str, str] | None = None) -> int:
    """Run a command on this process's own streams."""
    return subprocess.call(command, env=_variables(env))
