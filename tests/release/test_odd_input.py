"""Damaged state, odd text and Ctrl-C get a message, and paths work as people type them."""

import json
import os
import shutil
import sys
from contextlib import chdir

import pytest

from indexes import ANY, resolved
from projects import run
from pure_projects import WHEEL, PureProject, package_files
from wheels import make_wheel
from wheelyard import cli
from wheelyard.errors import CheckError
from wheelyard.index.manifest import MANIFEST
from wheelyard.toolchain.cache import Cache
from wheelyard.wheel.distribution import Distribution, copy_unlabelled
from worlds import folder_content


@pytest.fixture
def indexed(pure):
    make_wheel(pure.start().root / "dist", tag=ANY)
    pure.invoke("index")
    return pure


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WHEELYARD_CACHE", str(tmp_path / "cache"))
    return Cache.from_environment()


@pytest.mark.parametrize("reason", [os.fsdecode(b"caf\xe9"), "\x1b[31mred", " \n"])
def test_a_reason_that_no_page_could_hold(indexed, reason):
    assert "reason" in indexed.invoke("yank", "1.0", f"--reason={reason}", status=2)
    indexed.invoke("yank", "v1.0.0", "--reason=Wrong in\n the café")
    assert indexed.records()[0].yanked == "Wrong in the café"


@pytest.mark.parametrize(
    "damage",
    [
        {"version": "1.0.O"},
        {"name": "tiny.whl"},
        {"torch_minor": "2.x"},
        {"targets": ["../outside"]},
        {"project": ".."},
        {"size": "large"},
    ],
    ids=str,
)
def test_a_damaged_manifest_is_named_and_left_as_it_is(indexed, damage):
    path = indexed.root / "releases" / MANIFEST
    manifest = json.loads(path.read_text())
    manifest["files"][0] |= damage
    path.write_text(json.dumps(manifest))
    before = folder_content(indexed.root)
    for command in (["yank", "1.0", "--reason=x"], ["index"], ["status"], ["release", "--yes"]):
        assert f"{path} is damaged" in indexed.invoke(*command, status=1)
    assert folder_content(indexed.root) == before


def test_a_damaged_cache(own_cache, indexed, capsys):
    (memo,) = own_cache.hashes.iterdir()
    memo.write_text("[1]")
    assert "0 of 1 wheels were new" in indexed.invoke("index")
    entry = own_cache.entry("env", 1, "one", lambda path: path.mkdir() or {})
    (entry.path / "wheelyard-entry.json").write_text('{"other": 1}')
    cli.main(["cache"])
    assert "(unfinished)" in capsys.readouterr().out
    (own_cache.root / "work").mkdir()
    (own_cache.root / "work/.DS_Store").touch()
    indexed.invoke("status")
    (own_cache.locks / "cache.db").write_text("rubbish" * 1000)
    assert "cache.db is damaged" in indexed.release("--dry-run", status=1)
    with pytest.raises(SystemExit):
        cli.main(["cache", "prune"])
    assert "cache.db is damaged" in capsys.readouterr().err


@pytest.mark.parametrize(
    "text",
    [
        b'{"cell": "caf\xe9"}',
        b'{"cell": "3.12-cpu", "wheels": {}, "source": null, "command": null,'
        b' "shard": {"number": 1, "count": 0}}',
    ],
)
def test_a_damaged_report_is_as_good_as_none(pure, text):
    (pure.start().root / "dist").mkdir()
    (pure.root / "dist/3.12-cpu.test.json").write_bytes(text)
    assert "has no test report" in pure.invoke("report", status=1)


def test_names_that_are_not_plain_text(pure):
    pure.start().git("tag", "old\N{NO-BREAK SPACE}tag\N{LINE SEPARATOR}")
    (pure.root / os.fsdecode(b"caf\xe9.txt")).touch()
    env = os.environ | {"PYTHONIOENCODING": "utf-8:strict"}
    assert r"to commit: caf\udce9.txt" in pure.command("invoke", "status", env=env).stdout
    assert "has changes" in pure.invoke("nightly", "--dry-run", status=1)


def test_a_list_of_targets_that_names_none(pure):
    assert "names no target" in pure.start().release("--only=,", status=2)


def test_metadata_that_is_not_utf_8_where_a_label_must_be_removed(tmp_path):
    wheel = make_wheel(tmp_path, {"INFO/METADATA": b"Author: Ren\xe9"}, version="1.0+cpu")
    with pytest.raises(CheckError, match="METADATA is not UTF-8"):
        copy_unlabelled(Distribution.read(wheel), tmp_path)


INTERRUPTED = """
import os, runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, _: event == "os.rename" and os.kill(os.getpid(), signal.SIGINT))
"""


@pytest.mark.parametrize("command", ["merge", "index"])
def test_ctrl_c_leaves_no_traceback_and_no_draft(pure, command):
    wheels = [
        make_wheel(pure.root / "dist", version=f"1+{each}", tag=ANY) for each in ("cpu", "cu121")
    ]
    main, arguments = {
        "merge": ("from wheelyard.cli import main; main()", [*wheels, "-o", "releases"]),
        "index": ("runpy.run_module('invoke', run_name='__main__')", []),
    }[command]
    script = ["-B", "-c", INTERRUPTED + main, command, *arguments]
    done = run(sys.executable, *script, cwd=pure.start().root, check=False)
    assert (done.returncode, done.stdout.count("\n")) == (130, 1), done.stdout
    assert not list(pure.root.glob("releases/**/*.*[!k]"))


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("WHEELYARD_CACHE", str(Cache.from_environment().root))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def test_a_tilde_in_an_option(pure, home):
    for label in ("cpu", "cu121"):
        make_wheel(home / "my wheels", version=f"1+{label}", tag=ANY)
    pure.start().invoke("index", "--wheels=~/my wheels/", "--out=~/site", "--base-url=../my wheels")
    assert resolved("uv", f"--index-url={home.as_uri()}/site/cpu", "tiny") == ["tiny-1+cpu"]
    with chdir(pure.root):
        cli.main(["merge", *map(str, home.glob("my wheels/*")), "--out=~/merged"])
    assert (len([*home.glob("merged/*.whl")]), pure.git("status", "--porcelain")) == (1, "")


def test_paths_in_the_settings(pure, home):
    run("git", "init", "-q", "--bare", home / "pages.git")
    settings = """
destinations.folder = { path = "~/wheels/", url = "https://example.invalid" }
index = { git = "~/pages.git", path = "/whl/" }
packages.helper.path = '.\\extra\\helper\\'
test-sources = ['./tests\\unit/']
test-command = "test -e tests/unit/it"
"""
    pure.start(settings, package_files("helper", "extra/helper") | {"tests/unit/it": ""}).release()
    assert (home / "wheels/wheel-files/v1.0" / WHEEL).exists()
    pages = run("git", "ls-tree", "-r", "--name-only", "gh-pages", cwd=home / "pages.git").stdout
    assert "whl/cpu/helper/index.html" in pages.split()


@pytest.mark.parametrize(
    "settings",
    ['index = { git = "origin", path = "../whl" }', 'packages.helper.path = "~/helper"'],
)
def test_a_path_that_leads_out_of_its_place(pure, settings):
    assert "must be within" in pure.start(settings).release(status=2)


def test_the_defaults_of_index_are_the_projects_from_any_folder(indexed):
    shutil.rmtree(indexed.root / "releases")
    PureProject(indexed.root / "tiny").invoke("index")
    assert len(indexed.records()) == 1


def test_what_only_looks_like_a_wheel_and_settings_without_targets(pure):
    pure.start()
    make_wheel(pure.root / "dist" / WHEEL, tag=ANY)  # as an artifact of that name is unpacked
    (pure.root / "dist" / f"._{WHEEL}").write_text("macOS keeps attributes here")
    assert "1 of 2 planned files are here" in pure.invoke("status", "--wheels=dist")
    pure.write({"pyproject.toml": '[tool.wheelyard]\ndefault-target = "cu121"'}).invoke("index")
    assert [each.targets for each in pure.records()] == [("cu121",)]
