"""CPU time to build published extensions from an empty object cache, beside their peers."""

import argparse
import os
import re
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from measuring import Cost, measure
from peers import CCACHE, PLAIN, SCCACHE, PeerBuild, build_with_peer
from published import CAUSAL_CONV1D, FOLDER, NERFACC, SMALL, TORCHSORT, Published
from results import Row, record
from wheelyard.build.backend import build_requirements
from wheelyard.build.workspace import CellBuild, Recipe
from wheelyard.commands.compare import require_same
from wheelyard.errors import exit_on_error
from wheelyard.plan.matrix import load_plan
from wheelyard.toolchain.cache import Cache

CPU = "CPU s"
ONE_CELL = "build-3.12-cu121"


@dataclass
class Subject:
    published: Published
    options: argparse.Namespace

    @cached_property
    def root(self) -> Path:
        return self.published.adopt()

    @cached_property
    def cells(self) -> list[CellBuild]:
        """The newest Python is first. Fetching their toolchains is charged to neither side."""
        plan, cache = load_plan(self.root), Cache.from_environment()
        recipe = Recipe.of(plan, plain=True)
        builds = [CellBuild(recipe, cell, cache) for cell in plan.cells[::-1]]
        for build in builds:
            print(
                build.compilers.prefix,
                build.environment(build_requirements(self.root)).path,
                flush=True,
            )
        return builds

    def peer(self, name: str) -> list[PeerBuild]:
        """Returns a build for each Python. The last that is measured stands for the rest."""
        folder = FOLDER / "peers" / f"{self.published.name}-{name}"
        stored, count = folder / "builds.json", 1 if name == PLAIN else 2
        if not (self.options.keep_peers and stored.exists()):
            cells = self.cells if self.options.every_python else self.cells[:count]
            builds = list(build_with_peer(name, cells, folder))
            stored.write_bytes(msgspec.json.encode(builds))
        builds = msgspec.json.decode(stored.read_bytes(), type=list[PeerBuild])
        return builds + builds[-1:] * (len(self.cells) - len(builds))

    def own(self, session: str, peer: list[PeerBuild], *, is_cold: bool = True) -> Cost:
        """It counts only if its wheels match the peer's."""
        objects = self.root / ".nox/objects"
        os.environ["WHEELYARD_OBJECT_CACHE"] = str(objects)
        for folder in (objects, self.root / "dist") if is_cold else ():
            shutil.rmtree(folder, ignore_errors=True)
        for outlines in (
            self.cells[0].cache.root.glob("entries/outlines-*/outlines") if is_cold else ()
        ):
            outlines.unlink()
        cost = measure("nox", "-s", session, cwd=self.root)
        print(f"{session}: {cost.cpu:.0f} CPU s in {cost.wall:.0f} s", flush=True)
        for reference in {Path(each.wheel) for each in (peer[:1] if session == ONE_CELL else peer)}:
            if not require_same(self.root / "dist" / reference.name, reference):
                sys.exit("No kernel was found to compare.")
        return cost

    def all_pythons(self, peer: str, builds: list[PeerBuild], goal: float) -> Cost:
        cost, count = self.own("build", builds), len(self.cells)
        work = f"{self.published.name}, {count} Pythons"
        record(Row(work, peer, CPU, sum(each.cpu for each in builds), cost.cpu, goal))
        return cost


def nerfacc(subject: Subject) -> None:
    caches = {name: subject.peer(name) for name in (CCACHE, SCCACHE)}
    name, builds = min(caches.items(), key=lambda item: sum(each.cpu for each in item[1]))
    subject.all_pythons(name, builds, 10)
    record(Row("nerfacc, one cell", name, CPU, builds[0].cpu, subject.own(ONE_CELL, builds).cpu, 3))
    for work, file, old, new in (
        ("a change to its Python", "nerfacc/__init__.py", "import", "import "),
        ("a new version", "nerfacc/version.py", NERFACC.version, "0.5.4"),
    ):
        (subject.root / file).write_text((subject.root / file).read_text().replace(old, new))
        cost = subject.own(ONE_CELL, [], is_cold=False)
        record(Row(f"nerfacc after {work}", "the first build", CPU, builds[0].cpu, cost.cpu, 30))


def causal_conv1d(subject: Subject) -> None:
    """It gets a fifth Python, and loses two of its four architectures, which all would share."""
    setup = subject.root / "setup.py"
    text = setup.read_text().replace('python_requires=">=3.9"', 'python_requires=">=3.8"')
    setup.write_text(re.sub(r' *cc_flag.append\("-gencode"\)\n.*sm_(75|87).*\n', "", text))
    builds = subject.peer(CCACHE)
    cost = subject.all_pythons(CCACHE, builds, 1)
    # Its first build behind ccache is a plain one, but for one more preprocessing of each file.
    record(Row("causal-conv1d, 5 Pythons", PLAIN, CPU, builds[0].cpu * len(builds), cost.cpu, 4))


def beside_plain(goal: float) -> Callable[[Subject], object]:
    return lambda subject: subject.all_pythons(PLAIN, subject.peer(PLAIN), goal)


def main() -> None:
    benchmarks: dict[Published, Callable[[Subject], object]] = {
        NERFACC: nerfacc,
        TORCHSORT: beside_plain(2),
        CAUSAL_CONV1D: causal_conv1d,
        **dict.fromkeys(SMALL, beside_plain(5)),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[each.name for each in benchmarks], action="append")
    parser.add_argument(
        "--every-python", action="store_true", help="measure each of the peers' builds"
    )
    parser.add_argument("--keep-peers", action="store_true", help="take the peers' last figures")
    options = parser.parse_args()
    with Cache.from_environment().in_use():
        for published, benchmark in benchmarks.items():
            if not options.only or published.name in options.only:
                benchmark(Subject(published, options))


if __name__ == "__main__":
    with exit_on_error():
        main()
