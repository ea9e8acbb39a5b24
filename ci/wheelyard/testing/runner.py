"""Tests one cell: it installs the wheels in a new environment, and runs the project's command."""

import json
import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TextIO

import msgspec

from wheelyard import credentials, process
from wheelyard.errors import CheckError, SettingsError, WheelyardError
from wheelyard.files import write_forwarder, write_whole
from wheelyard.git import environ_outside_git
from wheelyard.plan.accelerators import ACCELERATORS
from wheelyard.plan.builders import LOCAL
from wheelyard.plan.cells import Cell
from wheelyard.plan.matrix import LOGS, Plan
from wheelyard.plan.packages import inner_path
from wheelyard.plan.shards import Shard, planned_shards
from wheelyard.testing.jit import RUN_FOLDER, STEP, Watch
from wheelyard.testing.report import Report, hashes_of, report_path
from wheelyard.testing.server import index_of
from wheelyard.toolchain.cache import Cache
from wheelyard.toolchain.compilers import Compilers, get_compilers
from wheelyard.toolchain.cxx_runtime import write_link_scripts
from wheelyard.toolchain.environment import Uv
from wheelyard.toolchain.gpu import gpu_toolchain
from wheelyard.toolchain.lockfile import Lock
from wheelyard.toolchain.python import python_prefix
from wheelyard.wheel.archive import open_archive
from wheelyard.wheel.distribution import Distribution
from wheelyard.wheel.metadata import installed_path

_INJECTED = Path(__file__).with_name("injected")
_GPU_WORDS = ("gpu", *(row.in_skip_reasons for row in ACCELERATORS.values() if row.in_skip_reasons))
_ABOUT_A_GPU = re.compile("|".join(_GPU_WORDS), re.IGNORECASE)
_IMPORTABLE = re.compile(
    r"((?:[A-Za-z_]\w*/)*?[A-Za-z_]\w*)(/__init__\.py|\.py|(\.[\w-]+)?\.(so|pyd))"
)
_NOT_INHERITED = re.compile(r"PYTHON\w*|PYTEST_\w*|VIRTUAL_ENV|CONDA_\w*")


def run_tests(
    plan: Plan,
    cell: Cell,
    wheels: Sequence[Distribution],
    project: Path,
    tree: str | None,
    shards: Sequence[Shard] = (),
) -> list[Report]:
    """The tests come from `project`, a copy of the git `tree`. A failure is in the reports."""
    shards, reports = shards or planned_shards(cell), []
    for shard in shards:
        report_path(plan.dist, cell, shard).unlink(missing_ok=True)
    log_path = plan.root / LOGS / f"test-{cell}{shards[0].suffix * (len(shards) == 1)}.log"
    log_path.parent.mkdir(parents=True, exist_ok=True)
    cache, hashes = Cache.from_environment(), hashes_of(wheels)
    with cache.in_use(), cache.work_folder() as folder, log_path.open("w", encoding="utf-8") as log:
        trial = _Trial(cell, folder, log)
        trial.copy_tests(project)
        print(f"{cell}: installing and testing; the log is {log_path}", flush=True)
        for shard, facts in trial.run(cache, plan, wheels, shards):
            command = cell.options.test_command or None
            report = Report(
                cell=str(cell), wheels=hashes, source=tree, command=command, shard=shard, **facts
            )
            write_whole(
                report_path(plan.dist, cell, shard),
                msgspec.json.format(msgspec.json.encode(report)),
            )
            stream = sys.stderr if report.failure else sys.stdout
            print(f"{shard.of(cell)}: {report}", file=stream, flush=True)
            reports.append(report)
    return reports


@dataclass(frozen=True)
class _Trial:
    cell: Cell
    folder: Path
    log: TextIO

    @property
    def _cwd(self) -> Path:
        return self.folder / RUN_FOLDER

    @property
    def _python(self) -> Path:
        return self.folder / "venv/bin/python"

    @property
    def _is_for_gpu(self) -> bool:
        return self.cell.target.accelerator.is_gpu

    @property
    def _secrets(self) -> dict[str, str]:
        return credentials.named(self.cell.options.pass_env)

    def copy_tests(self, project: Path) -> None:
        """Copies only the tests, since the source's packages would hide the installed ones."""
        self._cwd.mkdir()
        named = self.cell.options.test_sources
        for name in named or filter(lambda each: (project / each).exists(), ("tests", "test")):
            path = inner_path("test-sources", name, "the project")
            source, copy = project / path, self._cwd / path
            if not source.exists():
                raise SettingsError(
                    f"test-sources names {name!r}, which the project does not have."
                )
            copy.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.copytree(source, copy, dirs_exist_ok=True)
            else:
                shutil.copy(source, copy)

    def run(
        self, cache: Cache, plan: Plan, wheels: Sequence[Distribution], shards: Sequence[Shard]
    ) -> Iterator[tuple[Shard, dict[str, Any]]]:
        """The shards share an environment, but none sees what another has compiled."""
        lock, env, options = Lock.load(plan.root), self._env, self.cell.options
        try:
            self.install(cache, lock, wheels)
            # Without a compiler, a project could hide a miss by falling back to slower code.
            if options.test_compilers or (
                options.fail_on_jit_miss and options.test_compilers is None
            ):
                compilers = get_compilers(cache, lock, replace(self.cell, builder=LOCAL), plan.root)
                env = with_compilers(
                    env, self.cell, compilers, self.folder / "compilers", self.folder / "venv"
                )
            importing = Watch(self.folder / "importing")
            facts = self.import_packages(wheels, importing.around(env) | {STEP: "(import)"})
        except WheelyardError as error:
            yield from ((shard, {"failure": str(error)}) for shard in shards)
            return
        for shard in shards:
            watch = Watch(self.folder / f"shard-{shard.number}")
            ran = self.run_command(shard, watch.around(env) | {STEP: "(command)"}, facts["gpu"])
            yield shard, facts | ran | {"jit_misses": watch.misses(importing)}

    def install(self, cache: Cache, lock: Lock, wheels: Sequence[Distribution]) -> None:
        uv, cell = Uv.for_cell(cache, self.cell, self.log), self.cell
        python = python_prefix(cache, lock, cell).path / "bin/python"
        uv.run(
            ["venv", "--no-project", f"--python={python}", self.folder / "venv"],
            "create an environment",
        )
        install = ["pip", "install", f"--python={self._python}"]
        pins = [f"{each.project}=={each.version}" for each in wheels]
        with index_of(wheels, self.folder / "index") as url:
            # Uncached: each build would leave another copy under the same name.
            own = [
                "--no-deps",
                "--no-cache",
                "--no-config",
                f"--index={url}",
                f"--default-index={url}",
            ]
            Uv(cache, log=self.log).run([*install, *own, *pins], "install the wheels")
        wanted = [
            *pins,
            *cell.options.test_requires,
            *([cell.torch.requirement] if cell.torch else []),
        ]
        uv.run([*install, "--", *wanted], "install what the wheels and their tests require")

    def import_packages(
        self, wheels: Sequence[Distribution], env: dict[str, str]
    ) -> dict[str, Any]:
        names = sorted({name for each in wheels for name in _top_level(each)})
        result = self.folder / "imported.json"
        command: process.Command = [
            self._python,
            "-I",
            _INJECTED / "import_packages.py",
            result,
            str(self.cell.torch or ""),
            *names,
        ]
        process.run(
            command,
            f"import {', '.join(names)}",
            cwd=self._cwd,
            env=env,
            secrets=self._secrets,
            log=self.log,
        )
        facts = dict(json.loads(result.read_bytes()))
        if facts["needs_driver"] and not self._is_for_gpu:
            raise CheckError(
                f"{facts['needs_driver'][0]} needs a GPU driver, but this is a cpu wheel."
            )
        return facts | {"packages": names}

    def run_command(self, shard: Shard, env: dict[str, str], gpu: str | None) -> dict[str, Any]:
        options, outcomes = self.cell.options, self.folder / f"outcomes-{shard.number}.jsonl"
        if not options.test_command:
            return {}
        (self.folder / "plugin").mkdir(exist_ok=True)
        shutil.copy(_INJECTED / "wheelyard_outcomes.py", self.folder / "plugin")
        # Otherwise pytest would look above the cache, which may lie in a checkout, for settings.
        (self.folder / "pytest.ini").touch()
        splits_itself = "{shard}" in options.test_command
        command = options.test_command.replace("{shard}", str(shard.number)).replace(
            "{shards}", str(shard.count)
        )
        env = env | {
            "PYTHONPATH": str(self.folder / "plugin"),
            "PYTEST_PLUGINS": "wheelyard_outcomes",
            "WHEELYARD_OUTCOMES": str(outcomes),
            "WHEELYARD_SHARD": "1/1" if splits_itself else str(shard),
        }
        if shard.count > 1:
            env.setdefault("PYTHONHASHSEED", "0")  # tests may be named after the items of a set
        finished = process.attempt(
            ["sh", "-c", command], cwd=self._cwd, env=env, secrets=self._secrets, log=self.log
        )
        facts = _counts(outcomes, has_gpu=bool(gpu)) if outcomes.exists() else {}
        lacked_gpu = facts.get("skipped_for_gpu") or (self.cell.torch and not gpu)
        if finished.status:
            return facts | {"failure": f"The test command failed:\n{finished.tail}"}
        if shard.count > 1 and not splits_itself and not facts.get("collected"):
            return facts | {
                "failure": "The test command ran no pytest to split. To have it choose its own "
                "part, use {shard} and {shards} in it."
            }
        if options.test_needs_gpu and self._is_for_gpu and lacked_gpu:
            skipped = facts.get("skipped_for_gpu", 0)
            return facts | {
                "failure": f"test-needs-gpu is set, but there is no GPU; {skipped} skipped."
            }
        return dict(facts)

    @property
    def _env(self) -> dict[str, str]:
        inherited = environ_outside_git()
        env = {
            name: value for name, value in inherited.items() if not _NOT_INHERITED.fullmatch(name)
        }
        path = os.pathsep.join([str(self._python.parent), *os.get_exec_path(env)])
        env |= {"PATH": path, "VIRTUAL_ENV": str(self.folder / "venv"), "PYTHONNOUSERSITE": "1"}
        # PyPI's torch stands in for a CPU build.
        return env | ({} if self._is_for_gpu else {"CUDA_VISIBLE_DEVICES": ""})


def _top_level(wheel: Distribution) -> Iterator[str]:
    """Yields the outermost packages and modules that are not namespace packages."""
    with open_archive(wheel.path) as archive:
        paths = [installed_path(member.name) or "" for member in archive.members]
    packages = tuple(
        path.removesuffix("__init__.py") for path in paths if path.endswith("/__init__.py")
    )
    for path in paths:
        if found := _IMPORTABLE.fullmatch(path):
            is_inner = found[1].startswith(packages)
            is_loose = "/" in found[1] and found[2] == ".py"  # such as a script among data files
            if not is_inner and not is_loose and not re.search(r"(^|/)lib\w+\.so$", path):
                yield found[1].replace("/", ".")


def _counts(outcomes: Path, *, has_gpu: bool) -> dict[str, Any]:
    rows = [json.loads(line) for line in outcomes.read_text("utf-8").splitlines()]
    reasons = [reason for outcome, reason in rows if outcome == "skipped"]
    for_gpu = 0 if has_gpu else sum(bool(_ABOUT_A_GPU.search(reason)) for reason in reasons)
    return {
        "passed": sum(outcome == "passed" for outcome, _ in rows),
        "skipped": len(reasons) - for_gpu,
        "skipped_for_gpu": for_gpu,
        "collected": sorted({digest for outcome, digest in rows if outcome == "collected"}),
    }


def with_compilers(
    env: Mapping[str, str], cell: Cell, compilers: Compilers, folder: Path, venv: Path
) -> dict[str, str]:
    """Returns `env` with the cell's compilers, whose output runs wherever the wheels do."""
    assert compilers.old_runtime
    env = {name: value for name, value in env.items() if name not in ("CC", "CXX")}
    for name, tool in (("cc", "gcc"), ("gcc", "gcc"), ("c++", "g++"), ("g++", "g++")):
        write_forwarder(folder / "bin" / name, compilers.tool(tool), f"-L{folder}")
    write_link_scripts(folder, compilers.prefix, compilers.old_runtime)
    if toolkit := compilers.toolkit:
        gpu_toolchain(cell).for_tests(folder, toolkit, venv, env)
    return env | {"PATH": os.pathsep.join([str(folder / "bin"), env["PATH"]])}
