"""`invoke bump` and `invoke tag`."""

import re
from datetime import UTC, datetime
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelyard.errors import CheckError, SettingsError, nearest
from wheelyard.git import Git
from wheelyard.index.hosting import tag_of
from wheelyard.plan.matrix import Plan
from wheelyard.plan.settings import read_toml
from wheelyard.release.changelog import dated, find_changelog
from wheelyard.release.repository import Repository
from wheelyard.release.versions import PARTS, next_version, parse_version, version_sites

_REQUIREMENT_FILES = ("pyproject.toml", "setup.cfg", "setup.py", "requirements.txt")
_PIN = re.compile(rb"(?P<start>(?P<name>[\w.-]+)(?:\[[\w, -]*\])? *== *)(?P<version>[\w.!]+)")


def bump(plan: Plan, wanted: str) -> None:
    repository = Repository(plan)
    repository.require_clean()
    sites = [site for package in plan.packages for site in version_sites(plan.root, package)]
    if not sites:
        raise SettingsError("No file has the project's version.", "Name the file in version-file.")
    if wanted in PARTS:
        version = next_version(repository.version(), wanted)
    elif not wanted.lstrip("v")[:1].isdigit():
        raise SettingsError(
            f"{wanted!r} is neither a version nor a part of one.", nearest(wanted, PARTS)
        )
    else:
        version = parse_version(wanted, "You asked for")
    current = [site.version for site in sites]
    if version < max(current) or version == min(current):
        raise CheckError(f"{version} is not later than the current version, {max(current)}.")
    if repository.tagged_commit(version):
        raise CheckError(f"{tag_of(version)} is already a tag.", "Choose a later version.")
    repository.require_forwards(version)
    edits = {site.path: site.rewritten(version) for site in sites}
    _update_pins(plan, edits, set(current), version)
    changelog = find_changelog(plan)
    if changelog and (text := dated(changelog.read_bytes(), version, datetime.now(UTC).date())):
        edits[changelog] = text
    elif changelog:
        print(f'{changelog.name} has no "Unreleased" heading to date.')
    _commit(repository, edits, version)
    print(
        f"Committed {version} to {', '.join(str(path.relative_to(plan.root)) for path in edits)}."
    )


def _update_pins(plan: Plan, edits: dict[Path, bytes], old: set[Version], new: Version) -> None:
    """Where one package requires exactly the old version of another."""
    main = read_toml(plan.root / "pyproject.toml").get("project", {}).get("name")
    names = {
        canonicalize_name(str(each))
        for each in (main, *(each.name for each in plan.packages))
        if each
    }

    def update(pin: re.Match[bytes]) -> bytes:
        is_ours = canonicalize_name(pin["name"].decode()) in names and pin[
            "version"
        ].decode() in map(str, old)
        return pin["start"] + str(new).encode() if is_ours else pin[0]

    for package in plan.packages:
        for name in Git(plan.root / package.path).files("--", *_REQUIREMENT_FILES):
            path = plan.root / package.path / name
            content = edits.get(path) or path.read_bytes()
            if (updated := _PIN.sub(update, content)) != content:
                edits[path] = updated


def _commit(repository: Repository, edits: dict[Path, bytes], version: Version) -> None:
    before = {path: path.read_bytes() for path in edits}
    try:
        for path, content in edits.items():
            path.write_bytes(content)
        paths = [path.resolve() for path in edits]
        repository.git(
            "commit", "--quiet", f"--message=Bump the version to {version}", "--", *paths
        )
    except BaseException:  # a hook may refuse, or the user may stop it
        for path, content in before.items():
            path.write_bytes(content)
        raise


def tag(plan: Plan) -> None:
    repository = Repository(plan)
    repository.require_clean()
    version, commit = repository.version(), repository.git("rev-parse", "HEAD")
    repository.require_forwards(version)
    repository.tag(version, commit)
    print(f"{tag_of(version)} is on {commit[:10]}. It has not been pushed.")
