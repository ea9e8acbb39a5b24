"""Keeps wheels in a folder that an index links to."""

from urllib.parse import quote

from packaging.version import Version

# No label has a hyphen, so no channel can have this name.
FILES = "wheel-files"


def tag_of(version: Version) -> str:
    return f"v{version.public}"


def file_url(base: str, name: str) -> str:
    """Some hosts take a bare `+` for a space."""
    return f"{base.rstrip('/').replace('+', '%2B')}/{quote(name)}"
