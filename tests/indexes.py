"""Asks the real installers about an index."""

import sys

from uv import find_uv_bin

from projects import run
from wheelyard.index.store import Renderer
from wheelyard.plan.settings import parse_settings

ANY = "py3-none-any"
RENDERER = Renderer(None, parse_settings({}).compatibility)


def resolved(installer, *arguments):
    """What it would install."""
    if installer == "uv":
        command = [
            find_uv_bin(),
            "pip",
            "install",
            "--no-config",
            "--no-cache",
            f"--python={sys.executable}",
        ]
        output = run(*command, "--dry-run", *arguments, env={}).stdout
        return [line[3:].replace("==", "-") for line in output.splitlines() if line[:3] == " + "]
    command = [sys.executable, "-m", "pip", "--isolated", "install", "--no-cache-dir"]
    output = run(
        *command,
        "--disable-pip-version-check",
        "--dry-run",
        *arguments,
        env={"PIP_CONFIG_FILE": "/dev/null"},
    ).stdout
    return output.partition("Would install ")[2].split()
