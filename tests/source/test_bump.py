import os
import signal
import subprocess
import sys
from datetime import UTC, date, datetime

import pytest
from packaging.version import Version

from kills import killing_after
from wheelyard.errors import WheelyardError
from wheelyard.source.bump import bump, next_version, tag
from wheelyard.source.changelog import dated, section

COMPANION = '[tool.wheelyard.packages.helper]\npath = "helper"'


@pytest.mark.parametrize(
    "case",
    [
        "1.2.3 major 2.0.0",
        "1.2.3 minor 1.3.0",
        "1.2 patch 1.2.1",
        "1.2.3 rc 1.2.4rc1",
        "1.3.0rc1 rc 1.3.0rc2",
        "1.3.0b2 rc 1.3.0rc1",
        "1.3.0rc2 patch 1.3.0",
        "1.3.0rc2 minor 1.3.0",
        "1.3.0.dev1 major 2.0.0",
        "1.2.3 post 1.2.3.post1",
        "1.2.3.post1 post 1.2.3.post2",
        "1.2.3.post1 patch 1.2.4",
        "2!1.0 minor 2!1.1.0",
    ],
)
def test_each_part_gives_its_next_version(case):
    current, part, expected = case.split()
    assert str(next_version(Version(current), part)) == expected


@pytest.fixture
def two(project):
    project.configure("cpu", torch=False, extra=COMPANION)
    return project.write(
        {
            ".gitignore": "__pycache__",
            "setup.py": 'import version\nsetup(name="tiny", version=version.__version__)',
            "version.py": '__version__ = "1.0"',
            "tiny/__init__.py": '__version__ = "1.0"',
            "vendored/__init__.py": '__version__ = "7.1"',
            "tiny/_version.py": '__version__ = "unknown"',
            "requirements.txt": "Helper[all] == 1.0\nother==1.0\n",
            "helper/setup.cfg": "[metadata]\nversion = file: version.txt",
            "helper/version.txt": "1.0",
            "CHANGELOG.md": "# Changes\n\n## Unreleased\n\n- Faster.\n",
        }
    ).commit()


def test_a_bump_changes_every_package_and_the_changelog(two):
    two.command("invoke", "bump", "patch", "tag")
    changed = two.git("show", "--name-only", "--format=").split()
    assert changed == [
        "CHANGELOG.md",
        "helper/version.txt",
        "requirements.txt",
        "tiny/__init__.py",
        "version.py",
    ]
    assert (two.root / "requirements.txt").read_text() == "Helper[all] == 1.0.1\nother==1.0\n"
    assert f"## 1.0.1 - {datetime.now(UTC).date()}\n" in (two.root / "CHANGELOG.md").read_text()
    assert two.git("describe") == "v1.0.1\n"  # which finds annotated tags only
    tag(two.plan())


def refusal(action, project, *arguments):
    with pytest.raises(WheelyardError) as raised:
        action(project.plan(), *arguments)
    return str(raised.value)


def test_a_bump_that_would_be_wrong_is_refused(two):
    for wanted, message in (
        ("0.9", "not later"),
        ("1.0.0", "not later"),
        ("1.1+cu121", "with a label"),
        ("1..1", "not valid"),
        ("pach", "Did you mean 'patch'"),
    ):
        assert message in refusal(bump, two, wanted)
    two.git("tag", "v2.0")
    assert "backwards from v2.0" in refusal(bump, two, "minor")
    assert "backwards from v2.0" in refusal(tag, two)
    two.write({"helper/version.txt": "1.1"})
    assert "has changes: helper/version.txt" in refusal(bump, two, "major")
    assert "has changes" in refusal(tag, two)
    assert "share one version" in refusal(bump, two.commit(), "major")
    bump(two.plan(), "3.0")
    tag(two.plan())
    two.git("commit", "--allow-empty", "-m", "later")
    assert "already on the commit" in refusal(tag, two)


def add_hook(project, name, commands):
    hook = (
        project.write({f".git/hooks/{name}": f"#!/bin/sh\n{commands}"}).root / ".git/hooks" / name
    )
    hook.chmod(0o755)
    return hook


def test_a_hook_that_refuses_leaves_the_files_as_they_were(two):
    add_hook(two, "pre-commit", "echo no thanks; exit 1")
    assert "no thanks" in refusal(bump, two, "patch")
    assert two.git("status", "--porcelain") == ""


def killed_bump(project, code=""):
    """It has a process group of its own, which a hook can kill."""
    code = f"{code}\nfrom wheelyard import tasks\ntasks.bump.body(None, 'patch')"
    done = subprocess.run([sys.executable, "-c", code], cwd=project.root, start_new_session=True)
    assert done.returncode == -signal.SIGKILL


def assert_bumped_once(project):
    assert project.git("log", "--format=%s") == "Bump the version to 1.0.1\nall\n"
    assert project.git("status", "--porcelain") == ""
    assert project.git("grep", "-l", "1.0.1").count("\n") == 5


@pytest.mark.parametrize("moment", ["pre-commit", "post-commit"])
def test_a_bump_that_is_killed_in_a_hook_is_made_once_by_the_same_command(two, moment):
    hook = add_hook(two, moment, "kill -9 0")
    killed_bump(two)
    hook.unlink()
    bump(two.plan(), "patch")
    assert_bumped_once(two)
    bump(two.plan(), "patch")
    assert "1.0.2" in (two.root / "version.py").read_text()


@pytest.mark.parametrize("renames", [1, 3])
def test_a_bump_that_is_killed_between_two_files_is_made_once(two, renames):
    killed_bump(two, killing_after(renames))
    bump(two.plan(), "patch")
    assert_bumped_once(two)


def test_an_edit_made_after_a_killed_bump_is_kept(two):
    hook = add_hook(two, "pre-commit", "kill -9 0")
    killed_bump(two)
    hook.unlink()
    two.write({"requirements.txt": "mine"})
    assert "has changes: requirements.txt." in refusal(bump, two, "patch")
    assert (two.root / "requirements.txt").read_text() == "mine"


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_an_edit_that_git_hides_is_neither_committed_nor_lost(two, flag):
    two.git("update-index", flag, "version.py")
    two.write({"version.py": '__version__ = "1.0"  # private'})
    assert "version.py" in refusal(bump, two, "patch")
    assert (two.root / "version.py").read_text() == '__version__ = "1.0"  # private'
    assert two.git("log", "--format=%s") + two.git("status", "--porcelain") == "all\n"


def test_a_file_keeps_its_mode_and_a_link_stays_a_link(two):
    (two.root / "version.py").chmod(0o755)
    (two.root / "VERSION").symlink_to("helper/version.txt")
    bump(two.commit().plan(), "patch")
    assert two.git("show", "--summary", "--format=") == ""
    assert os.access(two.root / "version.py", os.X_OK)
    assert (two.root / "VERSION").read_text() == "1.0.1"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"## [Unreleased]\r\nx", b"## [1.1] - 2027-01-02\r\nx"),
        (b"UNRELEASED\n----------\nx", b"1.1 - 2027-01-02\n----------------\nx"),
        (b"Unreleased\n\n## 1.0\n", None),
    ],
)
def test_dating_a_changelog(before, after):
    assert dated(before, Version("1.1"), date(2027, 1, 2)) == after


def test_a_section_of_the_changelog_keeps_its_code():
    own = "```sh\n# old\n```\n### More\nText."
    assert section(f"# All\n## 1.10\nNo.\n## [1.1] - today\n{own}\n## 1.0\n", Version("1.1")) == own
