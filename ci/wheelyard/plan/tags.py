"""Names the git tags of releases and nightlies, and gives a nightly its version."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime

from packaging.version import Version

from wheelyard.errors import SettingsError

TAG_PREFIX = "nightly-v"
_TAG = re.compile(rf"{TAG_PREFIX}((?:\d+!)?\d+\.\d+\.\d+)-([1-9]\d{{7}})")


def tag_of(version: Version) -> str:
    return f"v{version.public}"


def parse_date(text: str | None) -> date:
    """Returns the given date, or else today's in UTC."""
    if not (text := (text or "").strip()):
        return datetime.now(UTC).date()
    if re.fullmatch(r"2\d{3}(-?)\d\d\1\d\d", text):
        with suppress(ValueError):
            return date.fromisoformat(text)
    raise SettingsError(f"{text!r} is not a date.", "Write it as YYYYMMDD or YYYY-MM-DD.")


def nightly_version(written: Version | None, released: Iterable[Version], day: date) -> Version:
    """Returns a version above the written one too, which may be released without a tag here."""
    ahead = [_following(each) for each in released]
    if written:
        is_unreleased = written.is_devrelease and not written.pre and written.post is None
        is_own_line = is_unreleased and len(written.release) <= 3
        ahead.append(_following(written, step=0 if is_own_line else 1))
    return Version(f"{max(ahead, default=Version('0.0.1'))}.dev{day:%Y%m%d}")


def _following(version: Version, step: int = 1) -> Version:
    return Version(f"{version.epoch}!{version.major}.{version.minor}.{version.micro + step}")


def nightly_tag(version: Version) -> str:
    return f"{TAG_PREFIX}{version.base_version}-{version.dev}"


def nightly_of(tag: str) -> Version | None:
    """Returns the version of a nightly's tag, or None for any other tag."""
    found = _TAG.fullmatch(tag)
    return Version(f"{found[1]}.dev{found[2]}") if found else None


def is_nightly(version: Version) -> bool:
    """Says whether its number after `dev` starts with a date, as other tools' nightlies' do too."""
    return bool(re.match(r"2\d{3}[01]\d[0-3]\d", str(version.dev)))
