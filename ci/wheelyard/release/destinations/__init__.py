"""A client for each kind of destination."""

from packaging.version import Version

from wheelyard.plan.destinations import FOLDER, GITHUB, KINDS, Destination, plan_destinations
from wheelyard.plan.matrix import Plan
from wheelyard.release.destinations.base import Client
from wheelyard.release.destinations.folder import Folder
from wheelyard.release.destinations.github import GitHub
from wheelyard.release.destinations.pypi import PackageIndex


def open_clients(plan: Plan, version: Version) -> dict[Destination, Client]:
    """Returns those of the destinations that some package uses, in the order of their uploads."""
    tag, named = plan.tag_of(version), plan_destinations(plan.settings)
    used = {each for package in plan.packages for each in package.destinations}
    clients: dict[Destination, Client] = {}
    for each in sorted(
        filter(used.__contains__, plan.destinations), key=lambda each: KINDS.index(each.kind)
    ):
        if each.kind is FOLDER:
            clients[each] = Folder(each, version, tag, plan.root)
        else:
            clients[each] = (GitHub if each.kind is GITHUB else PackageIndex)(
                each, version, tag, named
            )
    return clients
