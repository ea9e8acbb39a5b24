"""`invoke release`, against a git remote, pypiserver through twine, and a GitHub stand-in."""

import itertools
import os
import pty
import shutil
import subprocess
import sys
import tracemalloc

import httpx
import pytest

from github_stand_in import TOKEN
from projects import cell_build_for, dist_info_file, run
from wheels import make_wheel
from wheelyard import process
from wheelyard.errors import WheelyardError
from wheelyard.release import steps
from wheelyard.release.destinations.base import Upload
from wheelyard.release.state import Release
from wheelyard.testing.runner import run_tests
from wheelyard.wheel.distribution import Distribution
from worlds import CPU, CUDA, HELPER, PASSWORD, SETTINGS, UNLABELLED, folder_content

SDISTS = ["tiny-1.0.tar.gz", "zhelper-1.0.tar.gz"]


def refusal(world, *arguments, **options):
    with pytest.raises(WheelyardError) as raised:
        world.release(*arguments, **options)
    return str(raised.value)


def edit(world, name, old, new):
    (world.root / name).write_text((world.root / name).read_text().replace(old, new))
    world.project.git("commit", "-qam", "edit")


def test_a_whole_release(world, monkeypatch, tmp_path):
    assert "0 of 5 files are there; to upload" in world.invoke("status").stdout
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    output = world.invoke("release", "--yes").stdout
    state = world.state()
    ((fields, assets),) = state["github"]
    assert fields[:3] == ["v1.0", False, False]
    wheels = [CPU, CUDA, HELPER]
    assert sorted(assets) == sorted([*wheels, *(f"{each}.metadata" for each in wheels), *SDISTS])
    assert state["tags"] == f"refs/tags/v1.0 {world.project.git('rev-parse', 'HEAD')}"
    assert {name for name in state["index"] if name.count("/") == 2} == {
        f"{target}/{project}/index.html"
        for target in ("cpu", "cu121")
        for project in ("tiny", "zhelper")
    }
    world.assert_no_dead_link()
    checks = "1 test passed without a GPU, 1 skipped for lack of a GPU, 1 skipped otherwise"
    for text in (output, fields[3], (tmp_path / "summary.md").read_text()):
        assert (
            f'pip install "tiny==1.0+cu121" --extra-index-url {world.github.url}/pages/whl/cu121/'
            in text
        )
        assert f"| `{CUDA}` |  | 8.0, 8.6, 8.9, 9.0," in text
        assert checks in text
        assert TOKEN not in text
        assert PASSWORD not in text
    assert "The first café." in fields[3]
    assert "Older" not in fields[3]

    status = world.invoke("status").stdout
    assert (status.count("done:"), "; to " in status) == (6, False)
    world.github.requests.clear()
    world.release()
    assert world.state() == state
    assert {method for method, _ in world.github.requests} == {"GET"}
    shutil.rmtree(world.root / "dist")
    assert "done: 5 files are there" in world.invoke("status").stdout


def test_pypi_gets_the_default_target_without_its_label(world):
    world.release()
    assert sorted(os.listdir(world.packages)) == sorted([UNLABELLED, HELPER, *SDISTS])
    assert "\nVersion: 1.0\n" in dist_info_file(world.packages / UNLABELLED, "METADATA")
    audit = ["audit", "--destination=pypi", "--archs=8.0", world.packages / UNLABELLED]
    assert "passed" in run("wheelyard", *audit).stdout


def test_a_dry_run_and_a_refusal_to_confirm_change_nothing(world):
    (world.root / "dist" / CPU).unlink()
    before = folder_content(world.root)
    assert "to build: the 3.12-cpu wheel" in world.invoke("release", "--dry-run").stdout
    assert "Pass --yes" in world.invoke("release", check=False).stdout
    ours, theirs = pty.openpty()
    os.write(ours, b"n\n")
    command = [sys.executable, "-m", "invoke", "release"]
    done = subprocess.run(command, cwd=world.root, stdin=theirs, capture_output=True, text=True)
    assert (done.returncode, "Release 1.0? [y/N]" in done.stdout) == (1, True)
    assert folder_content(world.root) == before
    assert world.is_untouched()


class Killed(BaseException):
    pass


def test_interrupted_before_and_after_every_side_effect(new_world, monkeypatch):
    reference = new_world()
    reference.release()
    expected, world = reference.state(), new_world()
    moments, effects = itertools.cycle(["before", "after"]), []
    moment = None

    def guard(owner, name, describe):
        original = getattr(owner, name)

        def guarded(*arguments, **options):
            if not (effect := moment and describe(*arguments, **options)):
                return original(*arguments, **options)
            if moment == "after":
                effects.append(effect)
                original(*arguments, **options)
            raise Killed

        monkeypatch.setattr(owner, name, guarded)

    def of_git(command, *_, **__):
        is_tag = "--annotate" in command and "--message=trial" not in command
        is_write = is_tag or ("push" in command and "--dry-run" not in command)
        return is_write and f"git {command[3]}"

    guard(process, "read", of_git)
    guard(process, "attempt", lambda command, **_: "twine" in command and "twine")
    guard(httpx.Client, "send", lambda _, request, **__: request.method != "GET" and request.method)
    guard(os, "replace", lambda _, path: str(path).startswith(str(world.root)) and "file")
    # Each run stops at its first effect, so the runs together stop at every one.
    while True:
        moment = next(moments)
        try:
            world.release()
            break
        except Killed:
            moment = None
            world.assert_no_dead_link()
    assert [(name, len([*group])) for name, group in itertools.groupby(effects)] == [
        ("git tag", 1),
        ("git push", 1),
        ("POST", 9),
        ("file", 5),
        ("twine", 4),
        ("PATCH", 1),
        ("git push", 2),
    ]
    assert world.state() == expected


def test_a_failed_upload_is_finished_by_a_second_run(world, capsys):
    world.github.troubles = [("POST", f"{CPU}$", (400, {"message": "refused"}))]
    assert "400" in refusal(world)
    ((fields, assets),) = world.state()["github"]
    assert (fields[1], HELPER in assets, CPU in assets) == (True, True, False)
    assert not world.state()["pypi"]
    capsys.readouterr()
    world.release()
    uploads = [
        line.split()[1::2] for line in capsys.readouterr().out.splitlines() if "Uploading" in line
    ]
    assert [name for name, place in uploads if place == "github."][:2] == [CPU, f"{CUDA}.metadata"]
    assert [name for name, place in uploads if place == "private."] == [
        HELPER,
        SDISTS[1],
        UNLABELLED,
        SDISTS[0],
    ]


def test_a_published_name_with_other_bytes(world):
    (world.packages / HELPER).write_bytes(
        make_wheel(world.root.parent, project="zhelper").read_bytes()
    )
    assert f"private has published other bytes as {HELPER}" in refusal(world)
    (world.packages / HELPER).unlink()
    release = world.github.add_release("v1.0")
    world.github.add_asset(release, CPU, b"other")
    assert f"github has published other bytes as {CPU}" in refusal(world)
    assert not world.project.git("tag")
    release["draft"] = True  # which nobody has seen, but someone else has made
    assert f"github has a draft with other bytes as {CPU}" in refusal(world)
    release["body"] = "<!-- wheelyard --><!-- /wheelyard -->"
    shutil.copy(world.root / "dist" / HELPER, world.packages)
    world.release()
    assert world.github.files(release)[CPU] == (world.root / "dist" / CPU).read_bytes()


@pytest.fixture
def artifacts(world):
    """As CI leaves them: in the checkout, a folder for each job."""
    folder = world.root / "artifacts"
    (folder / "job 1").mkdir(parents=True)
    (world.root / "dist" / CPU).rename(folder / "job 1" / CPU)
    (world.root / "dist").rename(folder / "job 2")
    return folder


def test_wheels_and_reports_from_other_machines(world, artifacts):
    assert (
        "installing and testing" not in world.invoke("release", "-y", "--wheels=artifacts").stdout
    )
    assert not (world.root / "dist").exists()
    assert len(world.state()["pypi"]) == 4


def test_a_missing_stray_or_stale_wheel(world, artifacts):
    stray = make_wheel(artifacts, version="0.9+cpu")
    assert stray.name in refusal(world, wheels=artifacts)
    (world.root / "dist").mkdir()
    (artifacts / ".gitignore").write_text("*")
    stray = stray.rename(world.root / "dist" / stray.name)
    assert stray.name in refusal(world)
    stray.unlink()
    (artifacts / "job 1" / CPU).unlink()
    assert "lacks the 3.12-cpu wheel" in refusal(world, wheels=artifacts)
    edit(world, "kernel.cu", "*= 2", "*= 3")
    assert "were not built from" in refusal(world, "cu121", wheels=artifacts)
    assert world.is_untouched()


def test_stale_wheels_are_built_again_and_the_tag_is_on_their_commit(world, monkeypatch):
    before = (world.root / "dist" / CPU).read_bytes()
    edit(world, "answer.cpp", "42", "6 * 7")
    built, original = world.project.git("rev-parse", "HEAD"), steps.build_files

    def while_main_moves_on(*arguments):
        edit(world, "answer.cpp", "6 * 7", "0")
        original(*arguments)

    monkeypatch.setattr(steps, "build_files", while_main_moves_on)
    world.github.troubles = [("PATCH", "/releases/", (400, {}))]
    refusal(world, "cpu")
    world.release("cpu")
    assert world.state()["tags"] == f"refs/tags/v1.0 {built}"
    assert (world.root / "mirror/wheel-files/v1.0" / CPU).read_bytes() != before
    assert "git switch --detach v1.0" in refusal(world)
    world.project.git("switch", "--detach", "v1.0")
    monkeypatch.setattr(steps, "build_files", original)
    world.release("cu121")
    ((fields, _),) = world.state()["github"]
    assert (CPU in fields[3], CUDA in fields[3]) == (True, True)
    world.assert_no_dead_link()


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("answer.cpp", "42", "41", "The tests failed for 3.12-cpu"),
        (
            "setup.py",
            "version=number",
            "version=float(number) + 1",
            "did not make the 3.12-cpu wheel",
        ),
        ("helper/pyproject.toml", "1.0", "1.1", "1.0 in version.py, 1.1 in helper/pyproject.toml"),
    ],
)
def test_nothing_is_published_unless_all_passes(world, name, old, new, message):
    edit(world, name, old, new)
    assert message in refusal(world, "cpu")
    assert world.is_untouched()


def test_a_report_for_other_bytes_does_not_count(world, capsys):
    (report,) = world.root.glob("dist/reports/*cpu*")
    report.write_text(report.read_text().replace(f'{CPU}": "', f'{CPU}": "0'))
    world.release(dry_run=True)
    assert "1 of 2 cells have a report; to test: 3.12-cpu" in capsys.readouterr().out


def test_skips_for_lack_of_a_gpu_can_be_made_a_failure(world):
    edit(world, "pyproject.toml", "test-command", "test-needs-gpu = true\ntest-command")
    done = world.project.command("nox", "-s", "test-3.12-cpu", "test-3.12-cu121", check=False)
    assert "test-3.12-cpu: success" in done.stdout
    assert (done.returncode, "there is no GPU; 1 skipped" in done.stdout) == (1, True)


def test_preflight(world, monkeypatch):
    (world.root / "new.cu").touch()
    assert "has changes: new.cu" in refusal(world)
    (world.root / "new.cu").unlink()
    world.github.can_push = False
    assert "cannot write to acme/tiny" in refusal(world)
    world.github.private = True
    assert "is private" in refusal(world)
    world.github.can_push, world.github.private = True, False
    for variable, value, message in (
        ("WHEELYARD_TOKEN_PRIVATE", "wrong", "403"),
        ("GITHUB_TOKEN", "wrong", "Bad credentials"),
        ("GITHUB_TOKEN", "", "There is no token for github"),
    ):
        monkeypatch.setenv(variable, value)
        assert message in refusal(world)
    assert "Did you mean 'cu121'" in refusal(world, "cu124")
    assert world.is_untouched()


def test_a_tag_that_someone_else_pushed(world):
    world.project.git("commit", "-q", "--allow-empty", "-m", "theirs")
    world.project.git("push", "-q", "origin", "HEAD:refs/tags/v1.0")
    world.project.git("reset", "-q", "HEAD^")
    assert "v1.0 is on another commit" in refusal(world)


@pytest.mark.parametrize(("place", "size"), [("github", 2**31), ("private", 101 * 2**20)])
def test_a_file_that_is_too_large(world, place, size):
    # A sparse file with a real sdist at its start.
    os.truncate(world.root / "dist" / SDISTS[1], size)
    assert f"has {size:,} bytes, and {place} takes" in refusal(world, dry_run=True)
    assert world.is_untouched()


def test_two_wheels_that_would_have_one_name_on_pypi(world, tmp_path):
    settings = SETTINGS.partition("packages.")[0].replace('"cu121"', '"cpu"')
    settings += 'targets.cpu.torch = ["2.4", "2.5"]\n'
    destinations = (world.root / "pyproject.toml").read_text().removeprefix(SETTINGS)
    world.project.write({"pyproject.toml": settings + destinations}).git("commit", "-qam", "two")
    for torch in ("2.4", "2.5"):
        make_wheel(tmp_path, version=f"1.0+cputorch{torch}", requires=[f"torch=={torch}.*"])
    assert f"would both be {UNLABELLED} on private" in refusal(world, wheels=tmp_path)


def test_github_in_trouble(world, waits):
    for number in range(7):
        world.github.add_release(f"v0.{number}")
    world.github.digests = False
    world.github.troubles = [
        ("GET", "/releases", (403, {}, {"retry-after": "17"})),
        (
            "GET",
            "/releases",
            (403, {}, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "1099"}),
        ),
        ("GET", "/releases", (429, {})),
        ("POST", "/releases?", "lost answer"),
        ("POST", f"{CPU}$", "starter"),
        ("POST", f"{CUDA}$", "lost answer"),
        ("POST", f"{HELPER}$", "garbled"),
        ("PATCH", "/releases/", "lost answer"),
    ]
    world.release()
    assert (world.github.troubles, waits[:3]) == ([], [17, 100, 60])
    (release,) = (each for each in world.github.releases.values() if each["tag_name"] == "v1.0")
    assert len(world.github.files(release)) == 8
    world.assert_no_dead_link()


def test_an_immutable_release_takes_no_further_target(world):
    world.github.immutable = True
    world.release("cpu")
    before = world.state()
    assert "is immutable" in refusal(world)
    assert world.state() == before


def test_a_file_that_is_not_served_is_not_indexed(world):
    world.github.troubles = [("GET", "/download/v1.0/tiny-1.0%2Bcu121", (404, {}))]
    assert "github does not serve" in refusal(world)
    assert not world.state()["index"]


def test_a_release_candidate_from_bump_to_yank(world):
    world.invoke("bump", "rc")
    world.release("cpu")
    (release,) = world.github.releases.values()
    assert (release["tag_name"], release["prerelease"], release["make_latest"]) == (
        "v1.0.1rc1",
        True,
        "false",
    )
    assert "private has no call" in world.invoke("yank", "1.0.1rc1", "--reason", "<wrong>").stdout
    assert 'data-yanked="&lt;wrong&gt;"' in (world.pages() / "cpu/tiny/index.html").read_text()
    world.release("cpu")
    assert "data-yanked" in (world.pages() / "cpu/zhelper/index.html").read_text()


def test_an_upload_is_streamed(world, monkeypatch, tmp_path):
    github, *_ = Release.of(world.project.plan()).clients.values()
    (tmp_path / "big.whl").write_bytes(bytes(40 * 2**20))
    sizes, original = [], httpx.HTTPTransport.handle_request

    def measured(transport, request):
        if "uploads" in request.url.path:
            sizes.extend(map(len, request.stream))
            raise Killed
        return original(transport, request)

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", measured)
    tracemalloc.start()
    with pytest.raises(Killed):
        github.upload(Upload(tmp_path / "big.whl", "big", ""))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (sum(sizes), peak < 4 * 2**20) == (40 * 2**20, True)


def test_a_failure_on_another_machine_is_not_overruled(world, artifacts):
    (report,) = artifacts.rglob("*cu121*.test.json")
    report.write_text(report.read_text().replace('"failure": null', '"failure": "Wrong sums"'))
    assert "3.12-cu121 on another machine. Wrong sums" in refusal(world, wheels=artifacts)
    assert world.is_untouched()


def test_wheels_in_the_projects_root_excuse_no_edit(world):
    (world.root / "answer.cpp").write_text("edited")
    assert "has changes: answer.cpp" in refusal(world, wheels=world.root)


def test_a_tag_that_went_to_a_fork(world):
    run("git", "init", "-q", "--bare", world.root.parent / "fork.git")
    world.project.git("remote", "set-url", "origin", "../fork.git")
    assert "acme/tiny does not have v1.0" in refusal(world)
    assert not world.github.releases


def test_what_people_attach_to_the_draft_stays(world):
    release = world.github.add_release("v1.0", draft=True, body="Their words")
    world.github.add_asset(release, "tiny-1.0+rocm700-py3-none-any.whl", b"theirs")
    world.release()
    assert (len(world.github.files(release)), release["body"][:11]) == (9, "Their words")


def test_a_package_does_not_reach_pypi_without_its_companion(world):
    edit(
        world,
        "pyproject.toml",
        'packages.zhelper.path = "helper"',
        'packages.zhelper = { path = "helper", publish = ["github"] }',
    )
    assert "tiny requires zhelper, which would not be on private" in refusal(world, "cu121")
    assert world.is_untouched()


def test_a_web_page_in_the_place_of_the_api(world):
    world.github.troubles = [("GET", "/api/", (200, b"<html>", {"Content-Type": "text/html"}))] * 2
    assert "answered with a web page" in refusal(world)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"acme/kern/__init__.py": "raise ImportError('broken')"}, "Could not import acme.kern"),
        (
            {"kern.py": "raise OSError('libcuda.so.1: cannot open shared object file')"},
            "this is a cpu wheel",
        ),
        ({"kern/__init__.py": "", "kern/extra/__init__.py": "1 / 0"}, "imported; no tests ran"),
        ({"data/a.txt": ""}, "installed; no tests ran"),
    ],
)
def test_what_imported_means(project, tmp_path, monkeypatch, files, message):
    plan = project.configure("cpu", torch=False).plan()
    # Its Python is fetched while the network can still be reached.
    assert run(cell_build_for(plan).python.path / "bin/python", "--version").stdout.startswith(
        "Python 3.12."
    )
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    wheel = Distribution.read(make_wheel(tmp_path, files, version="1.0+cpu"))
    assert message in str(run_tests(plan, plan.cells[0], [wheel], project.root, None)[0])
