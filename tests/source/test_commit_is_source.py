"""A release is made of its commit, and a build packs nothing that `python -m build` would not."""

import os
import shutil

import pytest

from projects import Project, conda_programs, run
from pure_projects import SDIST, WHEEL, PureProject, unpacked
from wheelyard.wheel.distribution import Distribution

LINKER_SCRIPT = "/* GNU ld script */\nINPUT(libvendor.so.1)\n"
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'7' * 64}\nsize 123456\n"


@pytest.mark.parametrize("flag", ["--skip-worktree", "--assume-unchanged"])
def test_an_edit_that_the_index_hides_is_built_but_never_released(pure, flag):
    pure.start(files={"tiny/config.py": "KEY = ''"}).git("update-index", flag, "tiny/config.py")
    pure.write({"tiny/config.py": "KEY = 'mine'"}).build()
    assert unpacked(pure.root / "dist" / WHEEL)["tiny/config.py"] == b"KEY = 'mine'"
    assert Distribution.read(pure.root / "dist" / WHEEL).tree is None
    pure.release()
    assert {pure.published(each)["tiny/config.py"] for each in (WHEEL, SDIST)} == {b"KEY = ''"}


def test_a_hidden_edit_of_the_settings_is_refused(pure):
    pure.start().git("update-index", "--skip-worktree", "pyproject.toml")
    with (pure.root / "pyproject.toml").open("a") as settings:
        settings.write('env.KEY = "mine"\n')
    assert "pyproject.toml has changes that git was told to overlook" in pure.release(status=1)


def test_a_hidden_edit_of_the_version_is_refused(pure):
    pure.start('version-file = "VERSION"', {"VERSION": "1.0"})
    pure.git("update-index", "--skip-worktree", "VERSION")
    output = pure.write({"VERSION": "2.0"}).release("--dry-run", status=1)
    assert "The version is 2.0 in the working tree, but 1.0 in the commit" in output


def test_the_users_git_settings_change_no_released_file(pure, tmp_path, monkeypatch):
    files = {"tiny/key.py": "KEY = 'blank'\n", "tiny/old.py": "OLD = 1\n", "tiny/sparse.py": ""}
    pure.start(files=files | {".gitattributes": "key.py filter=key\n"})
    (tmp_path / "gitconfig").write_text(
        '[core]\nautocrlf = true\n[filter "key"]\n'
        "smudge = sed s/blank/mine/\nclean = sed s/mine/blank/\n"
    )
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    (pure.root / "tiny/key.py").unlink()
    pure.git("checkout", "tiny/key.py")
    assert (pure.root / "tiny/key.py").read_bytes() == b"KEY = 'mine'\r\n"
    blobs = [pure.git("rev-parse", f"HEAD:tiny/{name}.py").strip() for name in ("old", "key")]
    pure.git("replace", *blobs)
    pure.git("sparse-checkout", "set", "--no-cone", "/*", "!sparse.py")
    assert not (pure.root / "tiny/sparse.py").exists()
    pure.release()
    assert {name: pure.published()[name].decode() for name in files} == files


def test_a_submodule_is_released_at_its_pinned_commit(pure, tmp_path):
    library = Project(tmp_path / "library").write({"lib.py": "committed = 1"}).commit()
    pure.start().git("submodule", "add", "-q", library.root, "tiny/vendor")
    vendor = Project(pure.commit().root / "tiny/vendor")
    vendor.git("update-index", "--skip-worktree", "lib.py")
    vendor.write({"lib.py": "edited = 1"})
    pure.release()
    assert pure.published()["tiny/vendor/lib.py"] == b"committed = 1"


def test_a_committed_library_is_kept_even_if_it_is_a_linker_script(pure):
    pure.start(files={"tiny/libvendor.so": LINKER_SCRIPT}).release()
    assert pure.published()["tiny/libvendor.so"].decode() == LINKER_SCRIPT
    pure.write({"tiny/new.py": ""}).build()
    assert {"tiny/libvendor.so", "tiny/new.py"} <= {*unpacked(pure.root / "dist" / WHEEL)}


def test_a_link_to_a_file_of_this_machine_is_refused(pure, tmp_path):
    (tmp_path / "key.py").write_text("KEY = 'mine'")
    (pure.start().root / "tiny/key.py").symlink_to(tmp_path / "key.py")
    output = pure.commit().release("--dry-run", status=1)
    assert "lead out of the commit, to files of this machine: tiny/key.py" in output
    assert Distribution.read(pure.build().root / "dist" / WHEEL).tree is None


def test_lfs_content_is_fetched_into_a_clone_that_has_only_pointers(pure, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{conda_programs('git-lfs')}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    pure.start().git("lfs", "install", "--local")
    pure.git("lfs", "track", "*.bin")
    pure.write({"tiny/kernels.bin": "the kernels"}).commit()
    clone = PureProject(tmp_path / "clone")
    run("git", "clone", "-q", pure.root, clone.root)
    clone.git("config", "lfs.fetchexclude", "*")
    assert (clone.root / "tiny/kernels.bin").read_text().startswith("version https://git-lfs")
    clone.release()
    assert clone.published()["tiny/kernels.bin"] == b"the kernels"

    shutil.rmtree(clone.root / "dist")
    (stored,) = (path for path in clone.root.glob(".git/lfs/objects/*/*/*"))
    stored.unlink()  # it may be a hard link to the original
    stored.write_text("rotten")
    assert "content of tiny/kernels.bin, is damaged" in clone.release(status=1)


@pytest.mark.parametrize("tree", ["committed", "edited", "without git"])
def test_an_lfs_pointer_without_its_content_is_refused(pure, tree):
    pure.start(files={"tiny/libvendor.so": POINTER})
    if tree == "committed":
        output = pure.release("--dry-run", status=1)
    else:
        pure.write({"tiny/new.py": ""})
        shutil.rmtree(pure.root / (".git" if tree == "without git" else ".git/hooks"))
        output = pure.command("nox", "-s", "build", check=False).stdout
    assert "Git LFS pointers, and their content is missing: tiny/libvendor.so" in output
    assert not (pure.root / "dist").exists()


@pytest.fixture
def versioned_by_git(pure):
    text = (pure.start().root / "pyproject.toml").read_text().partition("[tool.wheelyard]")[2]
    head = '[build-system]\nrequires = ["setuptools>=77", "setuptools-scm"]\n'
    head += '[project]\nname = "tiny"\ndynamic = ["version"]\n[tool.setuptools_scm]\n'
    head += '[tool.setuptools]\npackages = ["tiny"]\n'
    return pure.write({"pyproject.toml": f"{head}[tool.wheelyard]{text}"}).commit()


def test_a_backend_that_packs_what_git_lists_gets_no_untracked_file(versioned_by_git):
    project = versioned_by_git.write({".env": "KEY", "tiny/.env": "KEY", "tiny/added.txt": ""})
    project.git("add", "tiny/added.txt")
    built = sorted(project.build().root.glob("dist/tiny-*"))
    assert len(built) == 2
    for files in map(unpacked, built):
        assert "tiny/added.txt" in files
        assert not [name for name in files if name.endswith(".env")]


def test_a_release_candidate_and_then_the_final_release_of_one_commit(versioned_by_git):
    versioned_by_git.git("tag", "-am", "candidate", "v1.0rc1")
    assert "Released 1.0rc1" in versioned_by_git.release()
    versioned_by_git.git("tag", "v1.0")  # to which `git describe` prefers an annotated one
    assert "Released 1.0\n" in versioned_by_git.release()
    assert [each.version for each in versioned_by_git.records()] == ["1.0", "1.0rc1"]


@pytest.mark.parametrize("options", [["--depth=1"], ["--filter=blob:none", "--sparse"]], ids=str)
def test_a_clone_that_lacks_history_or_files(pure, tmp_path, options):
    pure.start().write({"tiny/data/a.txt": "all there"}).commit()
    pure.git("config", "uploadpack.allowFilter", "true")
    clone = PureProject(tmp_path / "clone")
    run("git", "clone", "-q", *options, pure.root.as_uri(), clone.root)
    clone.release()
    assert clone.published()["tiny/data/a.txt"] == b"all there"
