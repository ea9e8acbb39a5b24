from datetime import UTC, date, datetime

import pytest
from packaging.version import Version

from wheelyard.errors import WheelyardError
from wheelyard.release.bump import bump, next_version, tag
from wheelyard.release.changelog import dated, section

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
def test_the_next_version(case):
    current, part, expected = case.split()
    assert str(next_version(Version(current), part)) == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("version.py", b'\xef\xbb\xbf__version__ = "1.0"\r\n# caf\xe9\r\n'),
        ("version.py", b"# 0.1\n__version__: str = '1.0'  # 0.9\n"),
        ("version.txt", b"\xef\xbb\xbf1.0\r\n"),
        ("setup.py", b'setup(name="tiny", version="1.0", python_requires=">=3.9")\n'),
        ("setup.py", b'def get(version="12.3"): ...\nV = "1.0"\nsetup(\n    version=V,\n)\n'),
        ("version.py", b'VERSION = "1.0"\n__version__ = version = "1.0"\n'),
        ("setup.cfg", b"[metadata]\nname = tiny\nversion = 1.0\n"),
        ("src/tiny/__init__.py", b'"""Tiny."""\n\n__version__ = "1.0"\n'),
        (
            "pyproject.toml",
            b'[tool.x]\nversion = "3"\n[project]\r\nname = "tiny"\r\n\r\nversion = "1.0"\r\n',
        ),
    ],
)
def test_only_the_version_is_rewritten(project, name, content):
    path = project.configure("cpu", torch=False).root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    before = path.read_bytes() + content if path.exists() else content
    path.write_bytes(before)
    bump(project.commit().plan(), "minor")
    assert path.read_bytes() == before.replace(b"1.0", b"1.1.0")
    assert project.git("status", "--porcelain") == ""


@pytest.fixture
def two(project):
    project.configure("cpu", torch=False, extra=COMPANION)
    return project.write(
        {
            ".gitignore": "__pycache__",
            "version.py": '__version__ = "1.0"',
            "tiny/__init__.py": '__version__ = "1.0"',
            "vendored/__init__.py": '__version__ = "7.1"',
            "tiny/_version.py": '__version__ = "unknown"',
            "requirements.txt": "Helper[all] == 1.0\nother==1.0\n",
            "helper/version.txt": "1.0",
            "CHANGELOG.md": "# Changes\n\n## Unreleased\n\n- Faster.\n",
        }
    ).commit()


def test_every_package_and_the_changelog(two):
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


def test_refusals(two):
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


def test_a_hook_that_refuses_leaves_the_files_as_they_were(two):
    two.write({".git/hooks/pre-commit": "#!/bin/sh\necho no thanks; exit 1"})
    (two.root / ".git/hooks/pre-commit").chmod(0o755)
    assert "no thanks" in refusal(bump, two, "patch")
    assert two.git("status", "--porcelain") == ""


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
