"""`invoke index` and `invoke yank`."""

import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelyard.errors import CheckError, SettingsError
from wheelyard.git import Git
from wheelyard.index.command import Request, index_wheels
from wheelyard.index.manifest import Record, records_of
from wheelyard.index.store import FolderIndex, Index, Renderer, open_index
from wheelyard.plan.compatibility import listed
from wheelyard.plan.destinations import DEFAULT_FOLDER, plan_destinations
from wheelyard.plan.matrix import NIGHTLY, Plan
from wheelyard.plan.packages import plan_packages
from wheelyard.plan.settings import has_settings, load_settings, parse_settings
from wheelyard.plan.tags import is_nightly, nightly_of, tag_of
from wheelyard.release.inventory import named_projects, package_of
from wheelyard.release.safekeeping import keep_from_git_clean
from wheelyard.source.checkout import repository_of
from wheelyard.source.versions import parse_version
from wheelyard.wheel.distribution import Distribution
from wheelyard.wheel.metadata import WheelName


def index_folder(
    root: Path,
    wheels: Path | None,
    out: Path | None,
    base_url: str | None,
    picked: Mapping[str, str | None],
    default_target: str | None,
    *,
    verify: bool,
) -> None:
    """The project's settings are used if it has any."""
    settings = load_settings(root) if has_settings(root) else parse_settings({})
    destinations = plan_destinations(settings)
    packages = plan_packages(settings, destinations)
    # It has no cells, since a project that only indexes need not name any.
    plan = Plan(root, settings, (), destinations, packages, ()) if has_settings(root) else None
    out = out or root / DEFAULT_FOLDER
    request = Request(
        wheels=wheels or root / "dist",
        base_url=base_url,
        picked=[
            kind + version.lower().removeprefix(kind) for kind, version in picked.items() if version
        ],
        default_target=default_target or settings.default_target,
        pure_packages=[each.name for each in packages if each.name and not each.is_per_cell],
        verify=verify,
        related=sorted(named_projects(plan)) if plan else (),
        objection=partial(_objection, plan, out),
        check=partial(_require_committed, plan),
    )
    index_wheels(FolderIndex(out, Renderer(settings.index.url, settings.compatibility)), request)
    if out in (root / DEFAULT_FOLDER, *(plan.outputs if plan else ())):
        keep_from_git_clean(out, root)


def _objection(plan: Plan | None, out: Path, wheel: WheelName) -> str | None:
    if is_nightly(wheel.version) and NIGHTLY not in out.name.lower():
        return f"nightlies have an index of their own, such as --out {out / NIGHTLY}"
    if not plan or not (package := package_of(plan, wheel.project)):
        return None
    folders = {each: each.folder_in(plan.root) for each in plan.destinations}
    here = {each for each, path in folders.items() if path and out.is_relative_to(path.resolve())}
    if not package.destinations or (here and here.isdisjoint(package.destinations)):
        return f"the publish setting of {package} does not name this place"
    return None


def _require_committed(plan: Plan | None, path: Path) -> None:
    """Refuses a wheel of this project whose own stamp says that it is not of its release."""
    if not plan or not repository_of(plan.root):
        return
    wheel = Distribution.read(path)
    if not wheel.is_stamped or not package_of(plan, wheel.project):
        return
    tag = tag_of(wheel.version)
    tagged = Git(plan.root).resolve(f"refs/tags/{tag}^{{tree}}")
    if not wheel.tree or tagged not in (None, wheel.tree):
        source = f"another commit than {tag}" if wheel.tree else "a tree with changes"
        raise CheckError(
            f"{path} was built from {source}.",
            "Remove it. Then commit, and build again, under a new version if this one is out.",
        )


def yank(
    plan: Plan, text: str, reason: str | None, *, undo: bool, out: Path | None, project: str | None
) -> None:
    version = nightly_of(text) or parse_version(text, "You asked for")
    mark = None if undo else _one_line(reason or "")
    index, found = _index_with(plan, version, out)
    projects = found & {canonicalize_name(project)} if project else _own(plan, found)
    if not projects:
        raise CheckError(f"{index} lists no file of {project or 'this project'} {version}.")

    def change(records: list[Record]) -> list[Record]:
        return [
            msgspec.structs.replace(each, yanked=mark)
            if each.release == version and each.project in projects
            else each
            for each in records
        ]

    subject = f"{listed(sorted(projects))} {version}"
    notes = index.update(change, f"{'Restore' if undo else 'Yank'} {subject}")
    print(*notes, f"{'Restored' if undo else 'Yanked'} {subject} in {index}.", sep="\n")
    for each in () if is_nightly(version) else plan.destinations:
        if not each.kind.takes_labels:  # so it is an index of its own
            print(f"{each} has no call for this. Do the same on its own site.")


def _one_line(reason: str) -> str:
    line = " ".join(reason.split())
    if not line:
        raise SettingsError(
            "A yank needs a reason, which pip shows to its users.", 'Pass --reason "...".'
        )
    if any(unicodedata.category(each) in ("Cc", "Cs") for each in line):
        raise SettingsError(
            f"The reason {line!a} holds a control character, or is not UTF-8.",
            "Type it in a terminal that uses UTF-8, or in plain ASCII.",
        )
    return line


def _index_with(plan: Plan, version: Version, out: Path | None) -> tuple[Index, set[str]]:
    """Returns the index that lists the version, and the projects that have it there."""
    stable, nightly = open_index(plan), open_index(replace(plan, nightly=version))
    if out:
        stable, nightly = (
            FolderIndex(out, stable.renderer),
            FolderIndex(out / NIGHTLY, nightly.renderer),
        )
    for index in (nightly, stable) if is_nightly(version) else (stable,):
        if projects := {each.project for each in records_of(index.records(), version)}:
            return index, projects
    return stable, set()


def _own(plan: Plan, projects: set[str]) -> set[str]:
    """An index may hold other repositories' projects too."""
    packages = {name: package for name in projects if (package := package_of(plan, name))}
    if len(unnamed := sorted(name for name, package in packages.items() if not package.name)) > 1:
        raise SettingsError(
            f"The index has that version of {listed(unnamed)}.", "Name one with --project."
        )
    return set(packages)
