import pytest

from projects import Project, run
from wheelyard.errors import SettingsError
from wheelyard.source.checkout import changes, stage
from wheelyard.toolchain.cache import Cache


def staged(project, tmp_path, submodules=None):
    copy = stage(project.root, tmp_path / "copy", submodules)
    files = (path.relative_to(copy) for path in copy.rglob("*") if path.is_file())
    return copy, sorted(str(path) for path in files if ".git" not in path.parts)


LEFTOVERS = {
    "build/lib/old.py": "",
    "dist/old.whl": "",
    "tiny.egg-info/SOURCES.txt": "",
    "pkg/__pycache__/a.pyc": "",
    "pkg/old.cpython-312-x86_64-linux-gnu.so": "",
    "env/pyvenv.cfg": "",
    "env/lib/a.py": "",
}


@pytest.mark.parametrize("in_git", [True, False])
def test_leftovers_stay_behind(project, tmp_path, in_git):
    project.write({"setup.py": "", "pkg/build/kept.py": ""})
    if in_git:
        project.commit()
    project.write(LEFTOVERS | {"new file.cu": ""})
    assert staged(project, tmp_path)[1] == ["new file.cu", "pkg/build/kept.py", "setup.py"]


def test_the_copy_has_the_working_tree_and_the_history(project, tmp_path):
    project.write({"a": "old", "gone": "", "build/tracked.sh": "", ".gitignore": "secret"}).commit()
    project.git("tag", "v1.2")
    project.write({"a": "edited", "secret": ""})
    (project.root / "gone").unlink()
    copy, files = staged(project, tmp_path)
    assert files == [".gitignore", "a", "build/tracked.sh"]
    assert (copy / "a").read_text() == "edited"
    assert run("git", "describe", "--tags", "--dirty", cwd=copy).stdout == "v1.2-dirty\n"


def test_a_repository_without_commits(project, tmp_path):
    project.write({"setup.py": ""}).git("init", "-q")
    assert staged(project, tmp_path)[1] == ["setup.py"]


def test_a_project_in_a_subfolder_keeps_its_surroundings(project, tmp_path):
    project.write({"LICENSE": "", "kernels/setup.py": ""}).commit()
    copy, files = staged(Project(project.root / "kernels"), tmp_path)
    assert files == ["setup.py"]
    assert (copy.parent / "LICENSE").exists()


def test_an_unpacked_sdist_inside_another_repository(project, tmp_path):
    project.write({".gitignore": "vendor"}).commit()
    inner = Project(project.root / "vendor").write({"PKG-INFO": "", "x.egg-info/SOURCES.txt": ""})
    assert staged(inner, tmp_path)[1] == ["PKG-INFO", "x.egg-info/SOURCES.txt"]


@pytest.fixture
def with_submodule(project, tmp_path):
    library = Project(tmp_path / "library").write({"lib.h": ""}).commit()
    project.write({"setup.py": ""}).commit().git("submodule", "add", library.root, "third/lib")
    project.commit()
    library.root.rename(tmp_path / "unreachable")
    return project


def test_submodules_are_copied_and_need_no_fetch(with_submodule, tmp_path):
    copy, files = staged(with_submodule, tmp_path)
    assert files == [".gitmodules", "setup.py", "third/lib/lib.h"]
    run("git", "submodule", "update", "--init", "third/lib", cwd=copy)  # as some setup.py do


def test_a_missing_submodule_is_an_error_unless_not_needed(with_submodule, tmp_path):
    with_submodule.git("submodule", "deinit", "--all")
    with pytest.raises(SettingsError, match="git submodule update --init"):
        staged(with_submodule, tmp_path)
    with pytest.raises(SettingsError, match="Did you mean 'third/lib'"):
        staged(with_submodule, tmp_path, ["third/lip"])
    assert staged(with_submodule, tmp_path, [])[1] == [".gitmodules", "setup.py"]


def test_a_submodule_that_is_not_needed_leaves_the_copy_clean(with_submodule, tmp_path):
    with_submodule.git("submodule", "deinit", "--all")
    copy, _ = staged(with_submodule, tmp_path, [])
    assert run("git", "status", "--porcelain", cwd=copy).stdout == ""


def test_git_lists_in_the_copy_what_it_lists_in_the_checkout(project, tmp_path):
    project.write({"setup.py": "", "key": ""}).commit()
    project.write({"new[1].cu": "", "new1.cu": "", "libold.so": ""}).git(
        "add", ":(literal)new[1].cu"
    )
    project.git("rm", "--cached", "key")
    copy, files = staged(project, tmp_path)
    assert files == ["key", "new1.cu", "new[1].cu", "setup.py"]
    assert run("git", "ls-files", cwd=copy).stdout.split() == ["new[1].cu", "setup.py"]


def test_a_git_hook_does_not_lead_to_the_users_index(project, tmp_path, monkeypatch):
    project.write({"setup.py": ""}).commit().write({"setup.py": "staged"}).git("add", "-A")
    monkeypatch.setenv("GIT_INDEX_FILE", str(project.root / ".git/index"))
    monkeypatch.setenv("GIT_DIR", str(project.root / ".git"))
    staged(project, tmp_path)
    assert project.git("status", "--porcelain") == "M  setup.py\n"


@pytest.mark.parametrize("in_git", [True, False])
def test_a_cache_inside_the_project_stays_behind(project, tmp_path, in_git):
    project.write({"setup.py": ""})
    if in_git:
        project.commit()
    cache = Cache(project.root / "ci/cache", tmp_path, 0)
    (cache.locks / "held").touch()
    assert staged(project, tmp_path)[1] == ["setup.py"]


@pytest.mark.parametrize("name", ["lib.h", "new.h"])
def test_a_change_within_a_submodule_is_a_change(with_submodule, name):
    with_submodule.git("config", "submodule.third/lib.ignore", "dirty")
    assert changes(with_submodule.root, ()) == []
    with_submodule.write({f"third/lib/{name}": "edited"})
    assert changes(with_submodule.root, ()) == [f"third/lib/{name}"]
