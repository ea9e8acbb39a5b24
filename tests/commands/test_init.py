"""`wheelyard init`, on projects as people have written them."""

import json
import os
import pty
import resource
import shutil
import signal
import subprocess
import sys
import tomllib
from types import SimpleNamespace

import pytest

from kills import killing_after
from projects import Project, conda_programs, run
from wheelyard.commands.init import workflows
from worlds import folder_content

CUDA = """
import os, packaging.version, torch, some_helper
from setuptools import setup
from torch.utils.cpp_extension import CUDAExtension
NAME = "fast-op"
FORCE = os.getenv("FAST_OP_FORCE_BUILD", "FALSE") == "TRUE"
raise SystemExit("never run")
from fast_op import __version__
setup(name=NAME, version=__version__,
      python_requires=">=3.9,<3.13", install_requires=["einops", "Torch>=2.1,<2.10"],
      ext_modules=[CUDAExtension("op", ["op.cu"])])
"""
OLD = '[project]\nrequires-python = "<3.10"'


def init(project, *arguments, stdin=subprocess.DEVNULL, **options):
    command = ["wheelyard", "init", *arguments]
    return subprocess.run(
        command, cwd=project.root, stdin=stdin, capture_output=True, text=True, **options
    )


def settings_of(project):
    return tomllib.loads((project.root / "pyproject.toml").read_text("utf-8-sig"))["tool"][
        "wheelyard"
    ]


def test_it_proposes_from_what_the_project_says_and_is_done_after_one_run(project):
    project.write(
        {"setup.py": CUDA, "op.cu": "", "fast_op/__init__.py": '__version__: str = "1.2"'}
    )
    project.commit().git("remote", "add", "origin", "git@github.com:acme/fast-op.git")
    done = init(project, "--source", "git+https://example.invalid/w.git#subdirectory=ci")
    assert (
        "fast-op builds for CUDA, with torch<2.10,>=2.1. Its version is 1.2, in fast_op/"
        in done.stdout
    )
    assert settings_of(project) == {
        "python": ["3.9", "3.10", "3.11", "3.12"],
        "default-target": "cu128",
        "build-requires": ["packaging"],
        "env": {"FAST_OP_FORCE_BUILD": "TRUE"},
        "keep-nightlies": 14,
        "targets": {"cu128": {"torch": ["2.8", "2.9"]}},
    }
    assert '# destinations.github.repository = "acme/fast-op"' in done.stdout
    assert "build-3.9-cu128" in project.command("nox", "--list").stdout
    assert "nightly" in project.command("invoke", "--list").stdout
    assert "fast_op/__init__.py" in (project.root / ".github/workflows/release.yml").read_text()
    run(conda_programs("actionlint", "shellcheck") / "actionlint", cwd=project.root)
    before = folder_content(project.root)
    assert "Nothing was changed" in init(project).stdout
    assert (
        init(project, "--python=3.12").returncode == init(project, "--source=x.whl").returncode == 2
    )
    assert folder_content(project.root) == before


@pytest.mark.parametrize(
    ("files", "targets"),
    [
        ({"setup.py": "import torch", "a.cpp": ""}, {"cpu": ["2.13", "2.14"]}),
        ({"setup.py": "", "a.cu": ""}, {"cu130": []}),
        ({"pyproject.toml": "[project]", "jit/a.cu": ""}, {"cpu": []}),
        (
            {
                "setup.py": "from tools import ext; open('requirements.txt')",
                "tools/ext.py": "import torch",
                "requirements.txt": "torch<2.4  # old",
                "a.cu": "",
            },
            {"cu121": ["2.2", "2.3"]},
        ),
        (
            {"setup.py": "import torch\nCUDAExtension() if CUDA_HOME else CppExtension()"},
            {"cpu": ["2.13", "2.14"], "cu130": ["2.13", "2.14"]},
        ),
        (
            {
                "setup.py": "import torch",
                "a.cu": "",
                "setup.cfg": "[options]\ninstall_requires =\n  torch==2.4.0+cu121",
            },
            {"cu121": ["2.4.0"]},
        ),
        (
            {
                "pyproject.toml": '[build-system]\nrequires = ["torch"]\n' + OLD,
                "CMakeLists.txt": "",
                "a.cu": "",
            },
            {"cu126": ["2.7"], "cu128": ["2.8"]},
        ),
    ],
)
def test_the_targets_follow_the_build(project, files, targets):
    assert "git init &&" in init(project.write(files)).stdout
    assert {
        name: each["torch"] for name, each in settings_of(project)["targets"].items()
    } == targets


def test_existing_files_keep_their_content_and_their_names(project):
    own = {
        "setup.py": b"",
        "a.c": b"",
        "pyproject.toml": "\ufeff# café\r\n[tool.black]\r\nline-length = 99 # no newline".encode(),
        "noxfile.py": b"import nox\n@nox.session(python=False)\ndef build(s): print('own')",
        "tasks.py": b"from invoke import task\n@task\ndef release(c):\n    print('own')\n",
        ".gitignore": b"/dist\n*.pyc",
        ".github/workflows/release.yml": b"name: Own\n",
    }
    (project.root / ".github/workflows").mkdir(parents=True)
    for name, content in own.items():
        (project.root / name).write_bytes(content)
    assert "invoke wheelyard.release" in init(project).stdout
    assert all((project.root / name).read_bytes().startswith(own[name]) for name in own)
    assert b"\n" not in (project.root / "pyproject.toml").read_bytes().replace(b"\r\n", b"")
    assert (project.root / ".gitignore").read_text().split() == [
        "/dist",
        "*.pyc",
        ".nox/",
        "__pycache__/",
        "/releases/",
    ]
    assert "own" in project.command("nox", "-s", "build").stdout
    assert "build-wheels" in project.command("nox", "--list").stdout
    assert project.command("invoke", "release").stdout == "own\n"
    assert "build-3.12-cpu" in project.command("invoke", "plan").stdout
    assert json.loads(project.command("invoke", "wheelyard.jobs").stdout)
    assert (
        "invoke wheelyard.release"
        in (project.root / ".github/workflows/wheelyard-release.yml").read_text()
    )
    assert "Nothing was changed" in init(project).stdout


@pytest.mark.parametrize(
    ("files", "arguments", "message"),
    [
        ({"a.txt": ""}, [], "has no setup.py"),
        ({"setup.py": "print 'old'"}, [], "setup.py is not valid Python"),
        ({"setup.py": "", "pyproject.toml": "tool = {}"}, [], "cannot take another table"),
        ({"setup.py": CUDA}, ["--torch=2.13"], "rules out 2.13"),
        ({"setup.py": CUDA}, ["--python=3.15"], "No torch fits both"),
        (
            {"setup.py": CUDA},
            ["--torch=2.4.1", "--archs=12.0"],
            "CUDA 12.1 cannot compile for 12.0",
        ),
    ],
)
def test_a_refusal_writes_nothing(project, files, arguments, message):
    before = folder_content(project.write(files).root)
    done = init(project, *arguments)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert folder_content(project.root) == before


def test_a_package_named_tasks_is_left_alone(project):
    project.write(
        {"setup.py": CUDA, "tasks/__init__.py": "import absent", ".gitignore": ".*"}
    ).commit()
    assert "git ignores .github/" in init(project, "--python=3.12").stdout
    assert "build-3.12-cu128" in project.command("invoke", "-c", "wheelyard_tasks", "plan").stdout
    assert (project.root / "tasks/__init__.py").read_text() == "import absent"
    assert "Nothing was changed" in init(project, "--python=3.12").stdout


def test_a_byte_order_mark_is_named_before_a_build_trips_over_it(project):
    settings = project.configure("cpu", torch=False).without_torch().root / "pyproject.toml"
    settings.write_text(settings.read_text(), "utf-8-sig")
    assert "byte-order mark" in project.command("nox", "-s", "build", check=False).stdout


def test_a_nightly_is_scheduled_only_on_request(project):
    init(project.write({"setup.py": ""}).commit())
    assert "schedule" not in "".join(path.read_text() for path in project.root.rglob("*.yml"))
    assert "create .github/workflows/nightly.yml" in init(project, "--nightly").stdout
    assert "cron" in (project.root / ".github/workflows/nightly.yml").read_text()


@pytest.fixture
def adopted(project, tmp_path):
    """This is what the project holds after an init that nothing disturbs."""
    project.write({"setup.py": "", "pyproject.toml": "# mine\n", ".gitignore": "*.o\n"}).commit()
    copy = Project(shutil.copytree(project.root, tmp_path / "copy"))
    init(copy)
    return folder_content(copy.root)


def test_a_full_disk_changes_no_file(project, adopted):
    before = folder_content(project.root)
    done = init(project, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2048, 2048)))
    assert (done.returncode, "File too large" in done.stderr) == (1, True)
    assert folder_content(project.root) == before
    init(project)
    assert folder_content(project.root) == adopted


def type_the_commit(project, output):
    run("bash", "-c", output.splitlines()[-2], cwd=project.root)
    return project.git("status", "--porcelain")


@pytest.mark.parametrize("renames", [0, 5])
def test_a_second_run_finishes_one_that_was_killed(project, adopted, renames):
    code = f"{killing_after(renames)}\nfrom wheelyard.cli import main\nmain(['init', '-y'])"
    killed = run(sys.executable, "-c", code, cwd=project.root, check=False)
    assert killed.returncode == -signal.SIGKILL
    assert type_the_commit(project, init(project).stdout) == ""
    assert folder_content(project.root) == adopted


@pytest.mark.parametrize("is_in_git", [True, False])
def test_the_printed_command_commits_only_what_init_wrote(project, is_in_git):
    project.write({"setup.py": "", ".gitignore": "*.yml\n" * is_in_git})
    if is_in_git:
        project.commit()
    project.write({".env": "TOKEN=made-up", ".github/workflows/notes.txt": ""})
    left = type_the_commit(project, init(project).stdout).splitlines()
    assert left == ["?? .env", "?? .github/workflows/notes.txt"] + ["?? setup.py"] * (not is_in_git)
    assert ".github/workflows/release.yml" in project.git("ls-files")


def test_it_asks_on_a_terminal(project):
    ours, theirs = pty.openpty()
    os.write(ours, b"n\n\n")
    assert init(project.write({"setup.py": CUDA}), stdin=theirs).returncode == 1
    assert os.listdir(project.root) == ["setup.py"]
    assert init(project, stdin=theirs).returncode == 0
    assert settings_of(project)


def test_the_workflows_install_from_where_this_copy_came_but_with_no_token(tmp_path, monkeypatch):
    def source(origin, project=tmp_path / "theirs"):
        installed = SimpleNamespace(read_text=lambda _: json.dumps(origin))
        monkeypatch.setattr(workflows.importlib.metadata, "distribution", lambda _: installed)
        return workflows.own_source(project)

    clone = Project(tmp_path / "a clone").write({"ci/a": ""}).commit()
    folder = {"url": (clone.root / "ci").as_uri(), "dir_info": {}}
    assert (source({}), source(folder), source(folder, clone.root)) == (None, None, "./ci")
    clone.git("remote", "add", "origin", "https://me:secret@example.invalid/w.git")
    commit = clone.git("rev-parse", "HEAD").strip()
    assert source(folder) == f"git+https://example.invalid/w.git@{commit}#subdirectory=ci"
    remote = {
        "url": "ssh://git@example.invalid/w",
        "vcs_info": {"commit_id": "c0"},
        "subdirectory": "ci",
    }
    assert source(remote) == "git+https://example.invalid/w@c0#subdirectory=ci"
