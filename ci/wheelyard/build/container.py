"""Has cibuildwheel build the cells of one target, torch and platform."""

import importlib.metadata
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from packaging.requirements import Requirement

import wheelyard
from wheelyard import credentials, process
from wheelyard.build import windows
from wheelyard.build.exchange import ORDER, SERVING, Order, Result
from wheelyard.build.label import Sealer
from wheelyard.build.outcome import Outcome
from wheelyard.build.report import Reporter
from wheelyard.build.variables import build_secrets
from wheelyard.build.workspace import INJECTED
from wheelyard.compiler.store import REMOTE_CACHE
from wheelyard.errors import BuildError, WheelyardError
from wheelyard.files import copy_whole
from wheelyard.git import Git, environ_outside_git
from wheelyard.plan.cells import Cell
from wheelyard.plan.matrix import Plan
from wheelyard.plan.packages import Package
from wheelyard.plan.settings import read_toml
from wheelyard.source.snapshot import Snapshot
from wheelyard.toolchain.cache import Cache

_WRAPPER = ".wheelyard-cell"
_WRAPPER_SETTINGS = """\
[build-system]
requires = []
build-backend = "cibuildwheel_backend"
backend-path = ["."]
"""
_MOUNTS = "/wheelyard"
_SET_UP = (
    f"/opt/python/cp312-cp312/bin/python -m venv {_MOUNTS}/venv"
    f" && {_MOUNTS}/venv/bin/pip install --quiet -r {_MOUNTS}/exchange/requirements.txt"
    f" && cp -r {_MOUNTS}/exchange/wheelyard {_MOUNTS}/venv/lib/python3.12/site-packages"
)
_PASSED_ON = ("GITHUB_EVENT_NAME", "MAX_JOBS", "WHEELYARD_CACHE_LIMIT")
_NOT_NEEDED_TO_BUILD = ("cibuildwheel", "invoke", "nox", "twine")


def identifier(cell: Cell) -> str:
    platform = "win_amd64" if cell.platform.is_windows else f"manylinux_{cell.platform.machine}"
    return f"{cell.python.abi_tag}-{platform}"


def selection(cells: Sequence[Cell]) -> dict[str, str]:
    """The plan decides what is built, whatever [tool.cibuildwheel] selects for a plain run."""
    platform = cells[0].platform
    return {
        "CIBW_PLATFORM": platform.system,
        "CIBW_ARCHS": "AMD64" if platform.is_windows else platform.machine,
        "CIBW_BUILD": " ".join(map(identifier, cells)),
        "CIBW_SKIP": "",
        "CIBW_BUILD_FRONTEND": "build; args: --no-isolation --skip-dependency-check",
        # wheelyard's own steps take the place of these.
        "CIBW_REPAIR_WHEEL_COMMAND": "",
        "CIBW_AUDIT_COMMAND": "",
    }


def build_with_cibuildwheel(
    plan: Plan,
    snapshot: Snapshot,
    package: Package,
    cells: Sequence[Cell],
    servers: Mapping[Cell, Outcome],
    folder: Path,
    reporter: Reporter,
    *,
    plain: bool,
) -> dict[Cell, Outcome]:
    """A cell that cibuildwheel passed over, or never reached, has an error.

    The wheel of a cell's server is checked against that cell's torch, in the place of a build.
    """
    outcomes = {cell: Outcome.started(plan, package, cell) for cell in cells}
    served = {cell: each.wheel.path for cell, each in servers.items() if each.wheel}
    if cells[0].platform.is_windows:  # where nothing is loaded, so the audit is all
        for cell, wheel in served.items():
            with _failing(outcomes[cell]):
                windows.audit_served(plan, outcomes[cell], wheel)
        cells = [cell for cell in cells if cell not in served]
    if cells:
        own = [outcomes[cell] for cell in cells]
        with _failing(*own):
            _run(plan, snapshot, package, own, servers, folder, reporter, plain=plain)
    return outcomes


@contextmanager
def _failing(*outcomes: Outcome) -> Iterator[None]:
    """An error ends only these cells."""
    try:
        yield
    except (WheelyardError, OSError) as error:
        for outcome in outcomes:
            outcome.wheel = None
            outcome.error = error if isinstance(error, WheelyardError) else BuildError(str(error))
            with outcome.log.open("a", encoding="utf-8") as log:
                print(error, file=log)


def _run(
    plan: Plan,
    snapshot: Snapshot,
    package: Package,
    outcomes: Sequence[Outcome],
    servers: Mapping[Cell, Outcome],
    folder: Path,
    reporter: Reporter,
    *,
    plain: bool,
) -> None:
    cells = [each.cell for each in outcomes]
    checkout, exchange = folder / "checkout", folder / "exchange"
    project = snapshot.copy_to(checkout, ".")
    exchange.mkdir()
    env = environ_outside_git() | selection(cells)
    if cells[0].platform.is_windows:
        source = project / package.path
        env |= windows.variables(plan, cells[0], source, exchange)
    else:
        _copy_borrowed_history(checkout)
        source = _wrapper(checkout)
        order = Order(
            project=project.relative_to(checkout).as_posix(),
            package=package.path,
            platform=str(cells[0].platform),
            cells={cell.python.abi_tag: str(cell) for cell in cells},
            source=snapshot.tree,
            plain=plain,
            comparing=plan.comparing,
            served=dict(_hand_over(servers, exchange / SERVING)),
        )
        env |= _container_variables(plan, cells[0], exchange, order)
    command: process.Command = [
        sys.executable,
        "-P",
        "-m",
        "cibuildwheel",
        f"--config-file={project}/pyproject.toml",
        f"--output-dir={folder}/made",
        source,
    ]
    first = outcomes[0]
    reporter.step(first.cell, f"running cibuildwheel; its log is {first.log}")
    with first.log.open("w", encoding="utf-8", buffering=1) as log:
        secrets = build_secrets(first.cell) | credentials.for_installers()
        finished = process.attempt(command, cwd=checkout, env=env, secrets=secrets, log=log)
    reached = [cell for cell in cells if (exchange / f"{cell}.json").exists()]
    for outcome in outcomes:
        with _failing(outcome):
            if outcome.cell.platform.is_windows:
                windows.collect(plan, outcome, folder, snapshot.tree)
            else:
                # It hands over nothing if any Python fails, but goes on only from one that passed.
                has_passed = not finished.status or outcome.cell in reached[:-1]
                _collect(plan, outcome, exchange, has_passed=has_passed)
        if not outcome.wheel and not outcome.error:
            earlier = next((each for each in outcomes if each.error), None)
            reason = f"stopped at {earlier.cell}." if earlier else f"failed:\n{finished.tail}"
            outcome.error, outcome.log = BuildError(f"cibuildwheel {reason}"), first.log


def _hand_over(
    servers: Mapping[Cell, Outcome], folder: Path
) -> Iterator[tuple[str, tuple[str, str]]]:
    for cell, server in servers.items():
        assert server.wheel
        copy_whole(server.wheel.path, folder / server.wheel.path.name)
        yield str(cell), (str(server.served_by or server.cell), server.wheel.path.name)


def _copy_borrowed_history(checkout: Path) -> None:
    """The container cannot see the repositories that the copy borrows its objects from."""
    for alternates in list(checkout.rglob(".git/objects/info/alternates")):
        Git(alternates.parents[3])("repack", "-adq")
        alternates.unlink()


def _wrapper(checkout: Path) -> Path:
    (checkout / _WRAPPER).mkdir()
    (checkout / _WRAPPER / "pyproject.toml").write_text(_WRAPPER_SETTINGS)
    (checkout / _WRAPPER / ".gitignore").write_text("*\n")
    shutil.copy(INJECTED / "cibuildwheel_backend.py", checkout / _WRAPPER)
    return checkout / _WRAPPER


def _container_variables(plan: Plan, cell: Cell, exchange: Path, order: Order) -> dict[str, str]:
    (exchange / ORDER).write_bytes(msgspec.json.encode(order))
    shutil.copytree(Path(wheelyard.__file__).parent, exchange / "wheelyard")
    (exchange / "requirements.txt").write_text("\n".join(_own_requirements()))
    # Apart from this machine's own entries, which hold its paths and belong to its user.
    cache = Cache.from_environment().containers
    mounts = [f"--volume={exchange}:{_MOUNTS}/exchange", f"--volume={cache}:{_MOUNTS}/cache"]
    own = {
        "WHEELYARD_CACHE": f"{_MOUNTS}/cache",
        "WHEELYARD_EXCHANGE": f"{_MOUNTS}/exchange",
        "WHEELYARD_PYTHON": f"{_MOUNTS}/venv/bin/python",
    }
    mounts += [f"--env={name}={value}" for name, value in own.items()]
    mounts += [f"--env={name}" for name in credentials.named(_PASSED_ON) | build_secrets(cell)]
    remote = os.environ.get(REMOTE_CACHE, "")
    if shared := re.match(r"file:(?://)?(/[^|]+)", remote):
        mounts.append(f"--volume={shared[1]}:{shared[1]}")
    before = _fixed(plan, "before-all")
    engine = f"{cell.host.engine}; disable_host_mount: true; create_args: {shlex.join(mounts)}"
    variables = {
        "CIBW_CONTAINER_ENGINE": engine,
        "CIBW_BEFORE_ALL": " && ".join(
            [*([before] if isinstance(before, str) else before), _SET_UP]
        ),
    }
    if cell.image:
        variables[f"CIBW_MANYLINUX_{cell.platform.machine.upper()}_IMAGE"] = cell.image
    return variables


def _fixed(plan: Plan, key: str) -> Any:
    table = read_toml(plan.root / "pyproject.toml")["tool"].get("cibuildwheel", {})
    return table.get("linux", {}).get(key) or table.get(key) or []


def _own_requirements() -> list[str]:
    """At the versions that this machine has."""
    required = map(Requirement, importlib.metadata.requires("wheelyard") or ())
    here = (each for each in required if not each.marker or each.marker.evaluate({"extra": ""}))
    names = (each.name for each in here if each.name not in _NOT_NEEDED_TO_BUILD)
    return [f"{name}=={importlib.metadata.version(name)}" for name in names]


def _collect(plan: Plan, outcome: Outcome, exchange: Path, *, has_passed: bool) -> None:
    path = exchange / f"{outcome.cell}.json"
    if not path.exists():
        return
    result = msgspec.json.decode(path.read_bytes(), type=Result)
    with outcome.log.open("ab") as log:
        log.write(path.with_suffix(".log").read_bytes())
    outcome.seconds, outcome.loaded, outcome.events = result.seconds, result.loaded, result.events
    if result.error:
        raise BuildError(result.error)
    if result.wheel and has_passed:
        outcome.wheel = Sealer(plan, outcome.cell).audit(exchange / result.wheel)
