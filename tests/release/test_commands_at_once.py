"""Pairs of commands run at once, and are killed at seeded points."""

import hashlib
import random
import signal
import subprocess
import sys
from urllib.parse import unquote

import pytest
from packaging.version import Version

from pure_projects import unpacked
from wheelyard.index.adoption import read_links
from wheelyard.plan.tags import nightly_tag

COMMANDS = ("build", "release", "nightly", "index", "yank")
# The command kills itself, with all its processes, at its Nth step that changes dist/ or releases/.
KILLING = """
import os, runpy, signal, sys
steps = int(sys.argv.pop(1))
def count(event, details):
    global steps
    is_write = event in ("os.rename", "os.remove", "shutil.copyfile")
    is_git = event == "subprocess.Popen" and {"--annotate", "update-ref"} & set(details[1])
    if is_git or is_write and any(f"/{each}/" in str(details) for each in ("dist", "releases")):
        steps -= 1
        if not steps:
            os.killpg(0, signal.SIGKILL)
sys.addaudithook(count)
runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
"""
MOST_STEPS = {"build": 24, "release": 30, "nightly": 50, "index": 14, "yank": 4}


class History:
    """A project whose every version has its own content, and an edit that git does not show."""

    def __init__(self, project):
        self.project, self.number, self.published, self.yanked = project, 0, {}, set()
        project.start("keep-nightlies = 1", {"tiny/content.txt": "1.0", "tiny/local.txt": ""})
        project.git("update-index", "--assume-unchanged", "tiny/local.txt")

    @property
    def version(self):
        return f"1.{self.number}"

    def move_on(self):
        self.number += 1
        self.project.write({"tiny/content.txt": self.version}).set_version(self.version)

    def words(self, command):
        return {
            "build": ["nox", "-s", "build"],
            "release": ["invoke", "release", "--yes"],
            "nightly": ["invoke", "nightly", "--yes", f"--date={2027 + self.number}0101"],
            "index": ["invoke", "index"],
            "yank": ["invoke", "yank", f"1.{max(self.number - 1, 0)}", "--reason=Wrong"],
        }[command]

    def start(self, command, steps):
        return subprocess.Popen(
            [sys.executable, "-c", KILLING, str(steps), *self.words(command)],
            cwd=self.project.root,
            start_new_session=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def check(self):
        root = self.project.root / "releases"
        for page in root.rglob("index.html"):
            for link in filter(lambda each: each.sha256, read_links(page.read_text())):
                path = page.parent / unquote(link.url)
                assert sha256(path) == link.sha256
                metadata = sha256(path.with_name(f"{path.name}.metadata"))
                assert link.attributes["data-core-metadata"] == f"sha256={metadata}"
        for folder in ("releases", "releases/nightly"):
            for record in self.project.records(folder):
                assert record.yanked or record.version not in self.yanked
                # One that is on no page may be halfway through its pruning.
                path = self.project.root / folder / unquote(record.url)
                assert not record.targets or sha256(path) == record.sha256
        files = [*root.glob("wheel-files/*/*.whl"), *root.glob("wheel-files/*/*.tar.gz")]
        assert {name for name in self.published if "dev" not in name} <= {
            each.name for each in files
        }
        for path in files:
            assert self.published.setdefault(path.name, sha256(path)) == sha256(path)
            self.check_content(path)

    def check_content(self, path):
        version = Version(path.name.removesuffix(".tar.gz").split("-")[1])
        tag = nightly_tag(version) if version.is_devrelease else f"v{version}"
        # `invoke index` makes no tag, so its wheel may be ahead of the release of this commit.
        commit = (
            "HEAD" if tag == f"v{self.version}" and not self.project.git("tag", "-l", tag) else tag
        )
        packed = {name: each for name, each in unpacked(path).items() if name.startswith("tiny/")}
        names = self.project.git("ls-tree", "-r", "--name-only", commit, "tiny").split()
        assert packed == {
            name: self.project.git("show", f"{commit}:{name}").encode() for name in names
        }

    def finish(self):
        """Whatever happened before, the same commands must now end their work."""
        self.project.release()
        self.project.invoke(*self.words("nightly")[1:])
        self.check()
        assert self.project.records()[-1].checks
        nightlies = {each.version for each in self.project.records("releases/nightly")}
        assert len(nightlies) == len(self.project.git("tag", "-l", "nightly-*").split()) == 1
        assert len([*self.project.root.glob("releases/wheel-files/nightly-*")]) == 1


def steps_until_killed(chance, command):
    """Returns 0 for never. Early steps are likelier, since a command may have little left to do."""
    return chance.choice([0, 1, 1]) * int(chance.triangular(1, MOST_STEPS[command], 1))


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


PAIRS = [(first, second) for number, first in enumerate(COMMANDS) for second in COMMANDS[number:]]


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(each, marks=pytest.mark.long) for each in range(1, 6))]
)
def test_every_listed_file_has_its_hash_and_its_commits_content(pure, seed):
    chance, history, kills = random.Random(seed), History(pure), 0
    for number, pair in enumerate(chance.sample(PAIRS, len(PAIRS)), 1):
        pure.write({"tiny/local.txt": chance.choice(["", "uncommitted"])})
        steps = [steps_until_killed(chance, each) for each in pair]
        for command, child in [*zip(pair, map(history.start, pair, steps), strict=True)]:
            output = child.communicate()[0]
            assert "Traceback" not in output, output
            assert child.returncode in (0, 1, 2, -signal.SIGKILL), output
            kills += child.returncode == -signal.SIGKILL
            if command == "yank" and not child.returncode:
                history.yanked.add(history.words("yank")[2])
        history.check()
        if number % 4 == 0 or number == len(PAIRS):
            history.finish()
            history.move_on()
    assert kills
    assert len(pure.records()) == history.number
