"""A changelog's sections, in Markdown or reStructuredText."""

import re
from datetime import date
from pathlib import Path

from packaging.version import Version

from wheelyard.errors import SettingsError
from wheelyard.plan.matrix import Plan

_USUAL = re.compile(r"(changelog|changes|history|news)(\.(md|rst|txt))?", re.IGNORECASE)
_UNRELEASED = re.compile(
    rb"(?im)^(?P<marks>(?:\xef\xbb\xbf)?#+[ \t]*)?(?P<open>\[)?unreleased\]?(?:\(\S*\))?[ \t]*"
    rb"(?:(?P<newline>\r?\n)(?P<rule>[-=~^])+)?(?=\r?$)"
)


def find_changelog(plan: Plan) -> Path | None:
    if name := plan.settings.changelog:
        if not (plan.root / name).is_file():
            raise SettingsError(f"changelog names {name}, which does not exist.")
        return plan.root / name
    found = (path for path in sorted(plan.root.iterdir()) if _USUAL.fullmatch(path.name))
    return next(filter(Path.is_file, found), None)


def dated(changelog: bytes, version: Version, day: date) -> bytes | None:
    """Puts the version and day in the place of "Unreleased". Returns None if that is missing."""
    found = next(
        (each for each in _UNRELEASED.finditer(changelog) if each["marks"] or each["rule"]), None
    )
    if not found:
        return None
    title = (f"[{version}] - {day}" if found["open"] else f"{version} - {day}").encode()
    heading = (found["marks"] or b"") + title
    if found["rule"]:
        heading += found["newline"] + found["rule"] * len(title)
    return changelog[: found.start()] + heading + changelog[found.end() :]


def section(changelog: str, version: Version) -> str:
    """Returns what a Markdown changelog says under this version."""
    heading = rf"^(#+) +\[?v?{re.escape(str(version))}(?![\w.]).*\n"
    if not (found := re.search(heading, changelog, re.MULTILINE)):
        return ""
    rest = changelog[found.end() :]
    # A comment in a block of code looks like a heading.
    marks = re.finditer(rf"(?ms)^(```|~~~).*?^\1|^#{{1,{len(found[1])}}} ", rest)
    return rest[: next((each.start() for each in marks if not each[1]), None)].strip()
