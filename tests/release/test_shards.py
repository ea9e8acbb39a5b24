"""Tests in parts, and what a release makes of their reports."""

import os

import msgspec
import pytest

from projects import cell_build_for, conda_programs, environment_of, run, write_files
from wheels import make_wheel
from wheelyard.errors import SettingsError, WheelyardError
from wheelyard.plan.shards import Shard, all_shards
from wheelyard.testing.jit import Watch
from wheelyard.testing.report import Report, Results, hashes_of
from wheelyard.testing.runner import run_tests
from wheelyard.wheel.distribution import Distribution

TESTS = """
import os, pytest
@pytest.mark.parametrize("name", {"a", "b", "c", "d", "e", "f", "g"})
def test_one(name):
    with open(os.environ["RAN"], "a") as ran:
        ran.write(name)
"""


@pytest.fixture
def results(project, tmp_path, monkeypatch):
    monkeypatch.setenv("RAN", str(tmp_path / "ran"))

    def results(command, count, tests=TESTS):
        extra = f"test-command = '{command}'\ntest-requires = ['pytest', 'pytest-xdist']"
        skipped = "import pytest\npytest.skip('no GPU', allow_module_level=True)"
        project.write({"tests/test_it.py": tests, "tests/test_gpu.py": skipped})
        plan = project.configure("cpu", torch=False, extra=extra).plan()
        wheels = [Distribution.read(make_wheel(tmp_path, {"data/a.txt": ""}, version="1.0+cpu"))]
        reports = run_tests(plan, plan.cells[0], wheels, project.root, None, all_shards(count))
        return Results.among(reports, plan.cells[0], hashes_of(wheels), None)

    return results


@pytest.mark.parametrize(
    ("command", "count"), [("pytest", 3), ("pytest -n2 tests", 2), ("pytest", 9)]
)
def test_the_shards_run_each_test_once(results, tmp_path, command, count):
    found = results(command, count)
    assert sorted((tmp_path / "ran").read_text()) == list("abcdefg")
    assert (found.passing.passed, found.passing.skipped_for_gpu) == (7, 1)
    sizes = [each.passed for each in found.reports.values()]
    assert max(sizes) - min(sizes) == 1


def test_shards_that_saw_different_tests_do_not_pass(results):
    found = results("pytest", 2, TESTS.replace('"b"', "os.urandom(8).hex()"))
    assert (found.passing, "collected different tests" in found.problem) == (None, True)


def test_a_suite_without_tests_fails_in_every_shard(results):
    assert (
        "failed for 3.12-cpu (shard 1/2), 3.12-cpu (shard 2/2)" in results("pytest", 2, "").problem
    )


def test_an_empty_second_run_is_not_excused(results):
    assert "The tests failed" in results("pytest && mkdir -p none && pytest none", 2).problem


def test_a_pytest_within_a_test_is_not_split(results):
    inner = "\ndef test_outer():\n    assert pytest.main(['-k', 'test_one', '--co']) == 0\n"
    assert results("pytest", 2, TESTS + inner).passing.passed == 8


def test_a_failed_shard_is_not_overruled_by_another_split(project):
    cell = project.configure("cpu", extra="test-command = 'x'\ntest-shards = 2").plan().cells[0]
    whole = Report(cell=str(cell), wheels={}, source=None, command="x")
    failed = msgspec.structs.replace(whole, shard=Shard(2, 2), failure="Wrong sums")
    assert Results.among([whole], cell, {}, None).passing
    assert not Results.among([whole, failed], cell, {}, None).passing


def test_the_watch_works_behind_ccaches_links(tmp_path):
    (tmp_path / "c++").symlink_to(conda_programs("ccache") / "ccache")
    env = Watch(tmp_path / "watch").around(
        {"PATH": f"{tmp_path}:{os.defpath}", "HOME": str(tmp_path)}
    )
    assert "Free Software" in run("timeout", "20", "c++", "--version", env=env).stdout


def test_another_command_must_split_itself(results, tmp_path):
    assert "ran no pytest to split" in results("true", 2).reports[Shard(1, 2)].failure
    assert results('echo {shard} of {shards} >> "$RAN"', 2).passing
    assert (tmp_path / "ran").read_text() == "1 of 2\n2 of 2\n"


@pytest.mark.parametrize("text", ["0/5", "6/5", "2", "2/0", "-1/2", ""])
def test_what_is_no_shard(text):
    with pytest.raises(SettingsError, match="The first of five is 1/5"):
        Shard.parse(text)


@pytest.mark.long
def test_a_shard_that_leaves_no_report(world, tmp_path):
    (whole,) = world.root.glob("dist/reports/*cpu*")
    whole.unlink()
    for shard in ("1/3", "3/3"):
        world.project.command("nox", "-s", "test-3.12-cpu", "--", "--shard", shard)
    done = world.invoke("report", check=False)
    assert (done.returncode, "no test report for 3.12-cpu (shard 2/3)" in done.stdout) == (1, True)
    elsewhere = (world.root / "dist").rename(tmp_path / "artifacts")
    (elsewhere / "reports/3.12-cpu.2of3.test.json").write_text('{"cell": "3.12-cpu", "whe')
    with pytest.raises(WheelyardError, match=r"no test report for 3.12-cpu \(shard 2/3\)"):
        world.release(wheels=elsewhere)
    assert world.is_untouched()
    elsewhere.rename(world.root / "dist")
    output = world.invoke("release", "-y").stdout
    assert [f"(shard {each}):" in output for each in all_shards(3)] == [False, True, False]


@pytest.mark.parametrize("compiler", ["", "/usr/bin/env g++", "/usr/bin/g++"])
def test_the_watch_sees_what_ninja_links_and_nothing_else(project, tmp_path, compiler):
    ninja = (
        environment_of(cell_build_for(project.configure("cpu", torch=False).plan())).path / "bin"
    )
    rules = (
        "rule link\n  command = $${CXX:-c++} -shared $in -o $out\nbuild own$ name.so: link a.cpp\n"
    )
    write_files(tmp_path, {"a.cpp": "int a;", "build.ninja": rules})
    watch = Watch(tmp_path / "watch")
    env = watch.around(os.environ | {"PATH": f"{ninja}:{os.defpath}", "CXX": compiler})
    run("g++", "-shared", "a.cpp", "-o", "generated.so", cwd=tmp_path, env=env)
    run("ninja", cwd=tmp_path, env=env)
    assert watch.misses() == {
        "own name": [os.environ["PYTEST_CURRENT_TEST"].removesuffix(" (call)")]
    }
