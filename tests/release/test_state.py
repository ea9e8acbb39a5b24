"""A release reads its state once and does what remains. Looking changes nothing."""

import hashlib
from collections import Counter

import pytest

from pure_projects import SDIST, WHEEL
from wheels import make_wheel
from wheelyard.files import sha256_of, write_script
from wheelyard.git import Git
from wheelyard.plan.matrix import Step
from wheelyard.release import staging, steps
from wheelyard.release.state import Release, ReleaseState
from worlds import folder_content


def remaining(project):
    return ReleaseState.read(Release.of(project.plan())).remaining


def test_the_steps_that_remain_follow_from_the_state(pure):
    assert remaining(pure.start()) == [*Step]
    assert remaining(pure.build()) == [Step.TEST, Step.TAG, Step.UPLOAD, Step.INDEX]
    pure.command("nox", "-s", "test-3.12-cpu")
    assert remaining(pure) == [Step.TAG, Step.UPLOAD, Step.INDEX]


def test_the_index_is_cloned_once_and_a_file_is_hashed_before_and_after_its_upload(
    pure, monkeypatch
):
    pure.start('index.git = "origin"\ndestinations.folder.url = "https://example.invalid"')
    pure.with_remote()
    pure.release()
    pure.set_version("1.1")
    commands, digests = Counter(), Counter()
    run_git, file_digest = Git.__call__, hashlib.file_digest

    def counted_git(git, *arguments):
        commands[arguments[0], "refs/heads/gh-pages" in arguments] += 1
        return run_git(git, *arguments)

    def counted_digest(*arguments):
        digests[(digest := file_digest(*arguments)).hexdigest()] += 1
        return digest

    with monkeypatch.context() as patch:
        patch.setattr(Git, "__call__", counted_git)
        patch.setattr(hashlib, "file_digest", counted_digest)
        pure.release()
    folder = pure.root / "releases/wheel-files/v1.1"
    files = [folder / each.replace("1.0", "1.1") for each in (WHEEL, SDIST)]
    assert [digests[sha256_of(each)] for each in files] == [2, 2]
    assert commands["fetch", True] == 1


def test_a_status_merges_nothing_and_writes_nothing(pure, monkeypatch):
    settings = """
        [project]
        name = "tiny"
        version = "1.0"
        [tool.wheelyard]
        python = ["3.12"]
        merge = [{ targets = ["cu121", "cu124"] }]
        targets = { cu121.torch = [], cu124.torch = [] }
    """
    pure.start().write({"pyproject.toml": settings})
    for label in ("cu121", "cu124"):
        make_wheel(pure.root / "given", version=f"1.0+{label}")
    monkeypatch.setattr(staging, "merge_wheels", lambda *_: pytest.fail("It merged."))
    before = folder_content(pure.root)
    status = " ".join(pure.invoke("status", "--wheels=given").split())
    assert "done: 2 planned files are here" in status
    assert "to upload: the 3.12-cu121 and 3.12-cu124 wheel" in status
    assert folder_content(pure.root) == before


@pytest.mark.parametrize("had_draft", [True, False])
def test_what_another_machine_publishes_during_the_question_stays(
    pure, github, monkeypatch, had_draft
):
    def start_theirs():
        release = github.add_release("v1.0", draft=True, body="<!-- wheelyard -->")
        github.add_asset(release, WHEEL, b"theirs")

    def publish_theirs(_):
        if not had_draft:
            start_theirs()
        (release,) = github.releases.values()
        release["draft"] = False

    pure.start(github.setting).with_remote()
    pure.build().command("nox", "-s", "test-3.12-cpu")
    if had_draft:
        start_theirs()
    monkeypatch.setattr(steps, "_confirm", publish_theirs)
    assert "has published other bytes" in pure.invoke("release", status=1)
    assert [*map(github.files, github.releases.values())] == [{WHEEL: b"theirs"}]


def test_a_tag_that_is_moved_during_the_question_stops_the_release(pure, monkeypatch):
    def move_tag(_):
        pure.git("commit", "-q", "--allow-empty", "-m", "later")
        pure.git("tag", "-f", "v1.0")

    pure.start().invoke("tag")
    monkeypatch.setattr(steps, "_confirm", move_tag)
    assert "v1.0 is already on the commit" in pure.invoke("release", status=1)
    assert not pure.records()


def test_an_index_that_does_not_keep_what_was_pushed_fails_the_release(pure):
    pure.start('index.git = "origin"\ndestinations.folder.url = "https://example.invalid"')
    hook = pure.with_remote().root / "hooks/post-receive"
    write_script(hook, "#!/bin/sh\ngit update-ref -d refs/heads/gh-pages\n")
    assert "lacks what was just written" in pure.release(status=1)


def test_a_nightly_that_is_out_needs_no_wheels(pure):
    pure.start().nightly(1)
    assert "already out" in pure.invoke("nightly", "--yes", "--date=20270101", "--wheels=absent")
