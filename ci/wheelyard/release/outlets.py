"""Opens the destinations and the index that the settings describe."""

import posixpath
from pathlib import Path

from packaging.version import Version

from wheelyard.index.store import FolderIndex, GitIndex, Renderer
from wheelyard.plan.matrix import NIGHTLY, Plan
from wheelyard.plan.packages import inner_path, plan_places
from wheelyard.plan.tags import nightly_tag, tag_of
from wheelyard.release.destinations.base import Destination
from wheelyard.release.destinations.folder import Folder
from wheelyard.release.destinations.github import GitHub
from wheelyard.release.destinations.pypi import PackageIndex


def tag_for(plan: Plan, version: Version) -> str:
    return nightly_tag(version) if plan.nightly else tag_of(version)


def open_destinations(plan: Plan, version: Version) -> dict[str, Destination]:
    """Those that some package uses, in a safe order: drafts first, and what is final last."""
    used = [
        each
        for each in plan.places
        if any(each.name in package.places for package in plan.packages)
    ]
    tag, named = tag_for(plan, version), plan_places(plan.settings)
    opened: list[Destination] = [
        GitHub(each, version, tag, named) for each in used if each.kind == "github"
    ]
    opened += [Folder(each, version, tag, plan.root) for each in used if each.kind == "folder"]
    opened += [PackageIndex(each, version, tag, named) for each in used if each.kind == "pypi"]
    return {str(each): each for each in opened}


def open_index(plan: Plan) -> FolderIndex | GitIndex:
    settings = plan.settings.index
    folder = next((place for place in plan.places if place.kind == "folder"), None)
    is_beside_files = folder and not settings.git and not settings.path
    url = settings.url or (folder.settings.url if folder and is_beside_files else None)
    # An index of its own, so that no stable channel or page ever lists a nightly.
    within = NIGHTLY if plan.nightly else ""
    renderer = Renderer(
        f"{url.rstrip('/')}/{within}" if url and within else url, plan.settings.compatibility
    )
    if settings.git:
        path = inner_path("index.path", (settings.path or "").lstrip("/"), "the branch")
        return GitIndex(
            plan.root, settings.git, settings.branch, posixpath.join(path, within), renderer
        )
    return FolderIndex(plan.index_folder / within, renderer)


def index_root(index: FolderIndex | GitIndex) -> Path | None:
    return index.root if isinstance(index, FolderIndex) else None
