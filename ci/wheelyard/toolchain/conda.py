"""Solves and installs conda-forge packages, with no conda on the machine."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from filelock import FileLock

from wheelyard.errors import ToolchainError
from wheelyard.toolchain.cache import Cache, Entry
from wheelyard.toolchain.lockfile import Lock
from wheelyard.toolchain.requests import Request

if TYPE_CHECKING:
    from rattler import RepoDataRecord

_CHANNEL = "conda-forge"
# Raised whenever a `finish` step changes, so that old entries are not taken for new ones.
_LAYOUT = 1
T = TypeVar("T")


def solve_conda(cache: Cache, request: Request) -> list[str]:
    return _pins(_solve(cache, request, request.wants))


def conda_prefix(
    cache: Cache, lock: Lock, request: Request, finish: Callable[[Path], None] | None = None
) -> Entry:
    specs = lock.pins(request) or request.wants

    def create(prefix: Path) -> dict[str, Any]:
        from rattler import Subdir, install

        records = _solve(cache, request, specs)
        packages = cache.downloads / "conda"
        work = install(
            records, prefix, packages, platform=Subdir(request.conda_subdir), show_progress=False
        )
        _wait(cache, request, work)
        if finish:
            finish(prefix)
        return {"pins": _pins(records)}

    return cache.entry("conda", [_LAYOUT, request.platform, specs], request.title, create)


def _solve(cache: Cache, request: Request, specs: Sequence[str]) -> "list[RepoDataRecord]":
    import rattler

    async def solve() -> "list[RepoDataRecord]":
        # Whether this machine has a GPU must not change the answer.
        host = [each for each in rattler.VirtualPackage.detect() if "__cuda" not in str(each)]
        gateway = rattler.Gateway(cache_dir=cache.downloads / "repodata")
        platforms = [rattler.Subdir(request.conda_subdir), rattler.Subdir("noarch")]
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
