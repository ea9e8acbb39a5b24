"""The builder that has cibuildwheel start a container, and `main`, which runs in that container.

There the local builder and all checks run as they do anywhere. Only the compilers, the toolkit and
the Python are the image's. The two sides share one folder, whose files are named by ABI tag:

    order.json        what all cells share
    cp312/cell.json   a cell
    cp312/served/     an earlier wheel that may serve it
    cp312/result.json, cp312/log and cp312/*.whl   what came of it
"""

import importlib.metadata
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import msgspec
from packaging.requirements import Requirement

import wheelyard
from wheelyard import credentials, process
from wheelyard.build.builder import Order, RawWheel, build_cell
from wheelyard.build.cibuildwheel import CibuildwheelBuilder, Run
from wheelyard.build.load_check import Loaded
from wheelyard.build.local import LocalBuilder
from wheelyard.build.report import Outcome, Reporter
from wheelyard.build.workspace import INJECTED, CellBuild
from wheelyard.compiler.config import Event
from wheelyard.compiler.store import REMOTE_CACHE
from wheelyard.errors import BuildError
from wheelyard.files import copy_whole
from wheelyard.git import Git
from wheelyard.plan.builders import IN_IMAGE
from wheelyard.plan.cells import Cell
from wheelyard.plan.settings import read_toml
from wheelyard.toolchain.cache import Cache, Entry
from wheelyard.toolchain.python import use_common_flags

_CHECKOUT = Path("/project")
_ABI_TAG = "import sys; print('cp%d%d%s' % (*sys.version_info[:2], sys.abiflags))"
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


class _Result(msgspec.Struct, kw_only=True):
    seconds: float
    wheel: str | None
    loaded: Loaded | None
    events: list[Event]
    error: str | None


class ContainerBuilder(CibuildwheelBuilder):
    @contextmanager
    def raw_wheel(
        self, build: CellBuild, outcome: Outcome, served: Path | None
    ) -> Iterator[RawWheel]:
        run, cell = self.run_once(build, self.cells), build.cell
        results, folder = _results(run), run.exchange / cell.python.abi_tag
        # cibuildwheel's own tests may have failed the last Python that it reached.
        reached = list(results)[:-1] if run.finished.status else results
        passed = {each: name for each in reached if (name := results[each].wheel)}
        if result := results.get(cell):
            print((folder / "log").read_text("utf-8"), end="", file=build.log)
            outcome.seconds, outcome.events = result.seconds, result.events
            outcome.loaded = result.loaded
            if result.error:
                raise BuildError(result.error)
        if cell in passed:
            yield RawWheel(folder / passed[cell], is_labelled=True)
        elif not result and served and served.name in passed.values():
            # cibuildwheel passes over a Python that an abi3 wheel of the same run serves.
            yield RawWheel(served, is_labelled=True)
        else:
            raise run.failure(cell, passed)

    def prepare(
        self, build: CellBuild, checkout: Path, project: Path, exchange: Path
    ) -> tuple[Path, dict[str, str]]:
        (exchange / "order.json").write_bytes(msgspec.json.encode(self.order, enc_hook=os.fspath))
        for cell in self.cells:
            folder = exchange / cell.python.abi_tag
            folder.mkdir()
            replace(cell, builder=IN_IMAGE).write(folder / "cell.json")
            if wheel := self.served.get(cell):
                copy_whole(wheel, folder / "served" / wheel.name)
        shutil.copytree(Path(wheelyard.__file__).parent, exchange / "wheelyard")
        (exchange / "requirements.txt").write_text("\n".join(_own_requirements()))
        _copy_borrowed_history(checkout)
        return _wrapper(checkout), _variables(build, project, exchange)


def _results(run: Run) -> dict[Cell, _Result]:
    paths = {cell: run.exchange / cell.python.abi_tag / "result.json" for cell in run.cells}
    return {
        cell: msgspec.json.decode(path.read_bytes(), type=_Result)
        for cell, path in paths.items()
        if path.exists()
    }


def _copy_borrowed_history(checkout: Path) -> None:
    """The container cannot see the repositories that the copy borrows its objects from."""
    for alternates in list(checkout.rglob(".git/objects/info/alternates")):
        Git(alternates.parents[3])("repack", "-adq")
        alternates.unlink()


def _wrapper(checkout: Path) -> Path:
    """Returns a package for cibuildwheel to build, whose backend calls `main`."""
    (checkout / _WRAPPER).mkdir()
    (checkout / _WRAPPER / "pyproject.toml").write_text(_WRAPPER_SETTINGS)
    (checkout / _WRAPPER / ".gitignore").write_text("*\n")
    shutil.copy(INJECTED / "cibuildwheel_backend.py", checkout / _WRAPPER)
    return checkout / _WRAPPER


def _variables(build: CellBuild, project: Path, exchange: Path) -> dict[str, str]:
    # Apart from this machine's own entries, which hold its paths and belong to its user.
    cell, cache = build.cell, build.cache.containers
    mounts = [f"--volume={exchange}:{_MOUNTS}/exchange", f"--volume={cache}:{_MOUNTS}/cache"]
    own = {
        "WHEELYARD_CACHE": f"{_MOUNTS}/cache",
        "WHEELYARD_EXCHANGE": f"{_MOUNTS}/exchange",
        "WHEELYARD_PYTHON": f"{_MOUNTS}/venv/bin/python",
    }
    mounts += [f"--env={name}={value}" for name, value in own.items()]
    mounts += [f"--env={name}" for name in credentials.named(_PASSED_ON) | build.secrets]
    remote = os.environ.get(REMOTE_CACHE, "")
    if shared := re.match(r"file:(?://)?(/[^|]+)", remote):
        mounts.append(f"--volume={shared[1]}:{shared[1]}")
    engine = f"{cell.host.engine}; disable_host_mount: true; create_args: {shlex.join(mounts)}"
    variables = {
        "CIBW_CONTAINER_ENGINE": engine,
        "CIBW_BEFORE_ALL": " && ".join([*_before_all(project), _SET_UP]),
    }
    if cell.image:
        variables[f"CIBW_MANYLINUX_{cell.platform.machine.upper()}_IMAGE"] = cell.image
    return variables


def _before_all(project: Path) -> list[str]:
    """Returns the commands with which the project's [tool.cibuildwheel] sets up an image."""
    path = project / "pyproject.toml"
    table = read_toml(path).get("tool", {}).get("cibuildwheel", {}) if path.is_file() else {}
    commands = table.get("linux", {}).get("before-all") or table.get("before-all") or []
    return [commands] if isinstance(commands, str) else commands


def _own_requirements() -> list[str]:
    """Returns what wheelyard needs in order to build, at the versions that this machine has."""
    required = map(Requirement, importlib.metadata.requires("wheelyard") or ())
    here = (each for each in required if not each.marker or each.marker.evaluate({"extra": ""}))
    names = (each.name for each in here if each.name not in _NOT_NEEDED_TO_BUILD)
    return [f"{name}=={importlib.metadata.version(name)}" for name in names]


def main(exchange: Path, python: Path, out: Path) -> int:
    """Builds the cell of `python` within the container, and puts its wheel in `out`."""
    folder = exchange / process.read([python, "-c", _ABI_TAG], f"run {python}").strip()
    cell, cache = Cell.read(folder / "cell.json"), Cache.from_environment()
    prefix = python.parents[1].resolve()  # as its own flags spell it
    use_common_flags(prefix)
    outcome = Outcome(cell, folder / "log")
    with cache.in_use(), cache.work_folder() as work, Reporter() as reporter:
        own_python = Entry(prefix, "the image's Python", 0)
        builder = LocalBuilder(_read_order(exchange, work), [cell], {}, own_python)
        build_cell(builder, outcome, reporter, next(folder.glob("served/*.whl"), None))
        if outcome.wheel:
            shutil.copy(outcome.wheel.path, folder)
            shutil.copy(outcome.wheel.path, out)
    result = _Result(
        seconds=outcome.seconds,
        wheel=outcome.wheel.path.name if outcome.wheel else None,
        loaded=outcome.loaded,
        events=outcome.events,
        error=str(outcome.error) if outcome.error else None,
    )
    (folder / "result.json").write_bytes(msgspec.json.encode(result))
    return not outcome.wheel


def _read_order(exchange: Path, work: Path) -> Order:
    """Returns the host's order, with the container's folders in the place of the host's."""
    content = (exchange / "order.json").read_bytes()
    order = msgspec.json.decode(content, type=Order, dec_hook=lambda _, text: Path(text))
    project = _CHECKOUT / order.snapshot.project.relative_to(order.snapshot.checkout)
    return replace(
        order,
        recipe=replace(order.recipe, root=project, original=project),
        snapshot=replace(order.snapshot, checkout=_CHECKOUT, project=project, original=project),
        folder=work,
    )


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
