"""Solves and installs conda-forge packages, with no conda on the machine."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from filelock import FileLock

from wheelyard.errors import ToolchainError
from wheelyard.plan.platforms import GLIBC, Platform
from wheelyard.plan.versions import dotted
from wheelyard.toolchain.cache import Cache, Entry
from wheelyard.toolchain.lockfile import Lock, Request

if TYPE_CHECKING:
    from rattler import RepoDataRecord

SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
# The newest C++ runtime whose symbol versions manylinux_2_28 allows.
# They are only linked against, so one package serves both a cross build and a native one.
_OLD_RUNTIMES = {
    "x86_64": ("libstdcxx-ng 7.5.*", "libgcc-ng 7.5.*"),
    "aarch64": ("libstdcxx-devel_linux-aarch64 8.5.*",),
}
_CHANNEL = "conda-forge"
# Raised whenever a `finish` step changes, so that old entries are not taken for new ones.
_LAYOUT = 1
T = TypeVar("T")


def conda_request(platform: Platform, title: str, *wants: str) -> Request:
    return Request(title, "conda", SUBDIRS[platform.machine], wants)


def runtime_request(platform: Platform) -> Request:
    return conda_request(platform, "the manylinux C++ runtime", *_OLD_RUNTIMES[platform.machine])


def sysroot_package(platform: Platform) -> str:
    return f"sysroot_{SUBDIRS[platform.machine]} {dotted(GLIBC)}.*"


def solve_conda(cache: Cache, request: Request) -> list[str]:
    return _pins(_solve(cache, request, request.wants))


def conda_prefix(
    cache: Cache, lock: Lock, request: Request, finish: Callable[[Path], None] | None = None
) -> Entry:
    specs = lock.pins(request)

    def create(prefix: Path) -> dict[str, Any]:
        from rattler import Subdir, install

        records = _solve(cache, request, specs)
        packages = cache.downloads / "conda"
        work = install(
            records, prefix, packages, platform=Subdir(_subdir(request)), show_progress=False
        )
        _wait(cache, request, work)
        if finish:
            finish(prefix)
        return {"pins": _pins(records)}

    return cache.entry("conda", [_LAYOUT, request.platform, specs], request.title, create)


def _subdir(request: Request) -> str:
    """conda-forge files an old aarch64 runtime with its cross compilers."""
    return "linux-64" if request.wants == _OLD_RUNTIMES["aarch64"] else request.platform


def _solve(cache: Cache, request: Request, specs: Sequence[str]) -> "list[RepoDataRecord]":
    import rattler

    async def solve() -> "list[RepoDataRecord]":
        # Whether this machine has a GPU must not change the answer.
        host = [each for each in rattler.VirtualPackage.detect() if "__cuda" not in str(each)]
        gateway = rattler.Gateway(cache_dir=cache.downloads / "repodata")
        platforms = [rattler.Subdir(_subdir(request)), rattler.Subdir("noarch")]
        return await rattler.solve([_CHANNEL], specs, gateway, platforms, virtual_packages=host)

    return _wait(cache, request, solve())


def _wait(cache: Cache, request: Request, work: Coroutine[Any, Any, T]) -> T:
    try:
        with FileLock(cache.locks / "conda"):
            return asyncio.run(work)
    except Exception as error:  # rattler's errors share no base class
        raise ToolchainError(
            f"Could not get {request.title} from {_CHANNEL}: {str(error).strip()}",
            f"Check the network, and that {_CHANNEL} has: {', '.join(request.wants)}.",
        ) from None


def _pins(records: "Sequence[RepoDataRecord]") -> list[str]:
    return sorted(
        f"{record.name.normalized} =={record.version} {record.build}"
        + (f"[sha256={record.sha256.hex()}]" if record.sha256 else "")
        for record in records
    )
