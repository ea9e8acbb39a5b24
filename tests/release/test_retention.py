"""What is published stays, but for the old nightlies that this project's own manifest lists."""

import shutil

import pytest

from indexes import ANY
from projects import run
from pure_projects import IGNORED, PureProject
from wheels import make_wheel
from worlds import folder_content

KEEP_ONE = "keep-nightlies = 1\n"


def tag_of(day):
    return f"nightly-v1.0.1-202701{day:02}"


def test_another_scripts_nightlies_are_left_alone(pure, github):
    remote = pure.start(KEEP_ONE + github.setting + "destinations.folder = {}").with_remote()
    old, name = "nightly-v0.9.0-20250101", f"tiny-0.9.0.dev20250101-{ANY}.whl"
    pure.git("tag", old)
    pure.git("push", "-q", "origin", old)
    theirs = github.add_release(old)
    github.add_asset(theirs, name, b"theirs")
    link = f'<a href="../../../wheel-files/{old}/{name}">x</a>'
    files = {f"releases/wheel-files/{old}/{name}": "", "releases/nightly/cpu/tiny/index.html": link}
    pure.write(files | {"dist/nightly/0.9.0.dev20250101/notes.txt": ""}).nightly(1)
    assert "Removed the nightly 1.0.1.dev20270101." in pure.nightly(2)
    assert remote.git("tag").split() == pure.git("tag").split() == [old, tag_of(2)]
    assert [each["tag_name"] for each in github.releases.values()] == [old, tag_of(2)]
    assert github.files(theirs) == {name: b"theirs"}
    assert {each.name for each in pure.root.glob("releases/wheel-files/*")} == {old, tag_of(2)}
    assert name in (pure.root / "releases/nightly/cpu/tiny/index.html").read_text()
    builds = {each.name for each in pure.root.glob("dist/nightly/*")}
    assert builds == {"0.9.0.dev20250101", "1.0.1.dev20270102"}


def test_files_that_people_added_to_an_old_nightly_stay(pure, github):
    remote = pure.start(KEEP_ONE + github.setting + "destinations.folder = {}").with_remote()
    pure.nightly(1)
    (release,), folder = github.releases.values(), pure.root / "releases/wheel-files" / tag_of(1)
    github.add_asset(release, "symbols.zip", b"theirs")
    changed = folder / "tiny-1.0.1.dev20270101.tar.gz"
    for path in (folder / "symbols.zip", changed):
        path.write_text("theirs")
    pure.nightly(2)
    assert (release["id"] in github.releases, [*github.files(release)]) == (True, ["symbols.zip"])
    assert tag_of(1) in remote.git("tag")
    assert folder_content(folder).keys() == {"symbols.zip", changed.name}
    assert {each.version for each in pure.records("releases/nightly")} == {"1.0.1.dev20270102"}


def test_a_project_that_shares_the_folder_keeps_its_nightly_of_the_same_version(pure, tmp_path):
    shared = f'destinations.folder.path = "{tmp_path}/shared"\n'
    PureProject(tmp_path / "other").start(shared, name="other").nightly(1)
    theirs = folder_content(tmp_path / "shared/wheel-files" / tag_of(1))
    pure.start(KEEP_ONE + shared).nightly(1)
    pure.nightly(2)
    assert folder_content(tmp_path / "shared/wheel-files" / tag_of(1)) == theirs
    listed = {(each.project, each.version[-2:]) for each in pure.records("../shared/nightly")}
    assert listed == {("other", "01"), ("tiny", "02")}


def test_the_default_folder_survives_git_clean_with_its_yanks(pure):
    pure.start(files={".gitignore": IGNORED.replace("/releases/", "")}).release()
    pure.invoke("yank", "1.0", "--reason=Wrong")
    pure.git("add", "--all")
    assert not pure.git("status", "--porcelain")
    before = folder_content(pure.root / "releases")
    pure.git("clean", "-qfdx")
    assert (folder_content(pure.root / "releases"), (pure.root / "dist").exists()) == (
        before,
        False,
    )
    pure.set_version("1.1").release()
    assert [(each.version, each.yanked) for each in pure.records()] == [
        ("1.0", "Wrong"),
        ("1.1", None),
    ]


def test_a_folder_that_invoke_index_filled_survives_git_clean(pure):
    make_wheel(pure.start().root / "dist", tag=ANY)
    pure.invoke("index")
    pure.git("clean", "-qfdx")
    assert len(pure.records()) == 1


def test_a_folder_that_is_meant_to_be_committed_can_be(pure):
    pure.start('destinations.folder.path = "docs/whl"').release()
    assert "docs/whl/cpu/tiny/index.html" in pure.commit().git("ls-files")


def test_ignored_wheels_beside_committed_pages_survive_git_clean(pure):
    ignored = IGNORED.replace("/releases/", "/releases/wheel-files/")
    pure.start(files={".gitignore": ignored, "releases/README": ""}).release()
    pure.commit().git("clean", "-qfdx")
    assert (len(pure.records()), "tiny/__init__.py" in pure.published()) == (1, True)


@pytest.mark.parametrize("lost", ["releases", "releases/wheel-files"])
def test_a_release_stops_if_its_index_has_lost_a_version(pure, lost):
    pure.start().release()
    shutil.rmtree(pure.root / lost)
    assert "has lost v1.0, which it had published" in pure.set_version("1.1").release(status=1)
    assert pure.git("tag").split() == ["v1.0"]
    pure.git("switch", "-q", "--detach", "v1.0")
    pure.release()
    pure.git("switch", "-q", "-")
    pure.release("--dry-run")


def test_a_new_clone_notices_that_the_index_branch_was_overwritten(pure, github, tmp_path):
    remote = pure.start(github.setting + 'index.git = "origin"').with_remote()
    pure.release()
    pure.set_version("1.1").git("push", "-qf", "origin", "HEAD:refs/heads/main", "HEAD:gh-pages")
    clone = PureProject(tmp_path / "clone")
    run("git", "clone", "-q", "-b", "main", remote.root, clone.root)
    output = clone.release(status=1)
    assert "has lost v1.0" in output
    run("sh", "-ec", output.partition("run:\n")[2], cwd=clone.root)
    clone.release("--dry-run")
