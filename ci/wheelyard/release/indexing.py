"""`invoke index` and `invoke yank`."""

from collections.abc import Mapping
from pathlib import Path

import msgspec
from packaging.utils import canonicalize_name

from wheelyard.errors import CheckError, SettingsError
from wheelyard.index.command import Request, index_wheels
from wheelyard.index.manifest import Record
from wheelyard.index.store import FolderIndex, Site
from wheelyard.plan.compatibility import listed
from wheelyard.plan.matrix import Plan
from wheelyard.plan.packages import plan_packages, plan_places
from wheelyard.plan.settings import has_settings, load_settings, parse_settings
from wheelyard.plan.version_files import parse_version
from wheelyard.release.outlets import open_index
from wheelyard.release.stock import package_of
from wheelyard.release.summary import records_of


def index_folder(
    root: Path,
    wheels: Path,
    out: Path,
    base_url: str | None,
    picked: Mapping[str, str | None],
    default_target: str | None,
    *,
    verify: bool,
) -> None:
    """The project's settings are used if it has any."""
    settings = load_settings(root) if has_settings(root) else parse_settings({})
    packages = plan_packages(settings, plan_places(settings))
    request = Request(
        wheels=wheels,
        base_url=base_url,
        picked=[
            kind + version.lower().removeprefix(kind) for kind, version in picked.items() if version
        ],
        default_target=default_target or settings.default_target,
        pure_packages=[each.name for each in packages if each.name and not each.is_per_cell],
        verify=verify,
    )
    index_wheels(FolderIndex(out, Site(settings.index.url, settings.compatibility)), request)


def yank(
    plan: Plan, text: str, reason: str | None, *, undo: bool, out: Path | None, project: str | None
) -> None:
    version, index = parse_version(text, "You asked for"), open_index(plan)
    index = FolderIndex(out, index.site) if out else index
    if not undo and not (reason or "").strip():
        raise SettingsError(
            "A yank needs a reason, which pip shows to its users.", 'Pass --reason "...".'
        )
    found = {each.project for each in records_of(index.records(), version)}
    projects = found & {canonicalize_name(project)} if project else _own(plan, found)
    if not projects:
        raise CheckError(f"{index} lists no file of {project or 'this project'} {version}.")

    def change(records: list[Record]) -> list[Record]:
        chosen = {each for each in records_of(records, version) if each.project in projects}
        mark = None if undo else reason
        return [
            msgspec.structs.replace(each, yanked=mark) if each in chosen else each
            for each in records
        ]

    subject = f"{listed(sorted(projects))} {version}"
    notes = index.update(change, f"{'Restore' if undo else 'Yank'} {subject}")
    print(*notes, f"{'Restored' if undo else 'Yanked'} {subject} in {index}.", sep="\n")
    for place in plan.places:
        if place.kind == "pypi":
            print(f"{place.name} has no call for this. Do the same on its own site.")


def _own(plan: Plan, projects: set[str]) -> set[str]:
    """An index may hold other repositories' projects too."""
    packages = {name: package for name in projects if (package := package_of(plan, name))}
    if len(unnamed := sorted(name for name, package in packages.items() if not package.name)) > 1:
        raise SettingsError(
            f"The index has that version of {listed(unnamed)}.", "Name one with --project."
        )
    return set(packages)
