"""The example of three packages, from a commit to a nightly that pip installs."""

import re
import shutil
import zipfile

import pytest

from projects import REPOSITORY, Project, cell_build_for, environment_of, members, run


@pytest.fixture
def example(tmp_path):
    return Project(shutil.copytree(REPOSITORY / "examples/jit-library", tmp_path / "the example"))


def test_pip_installs_the_nightly_and_it_runs_without_a_compiler(example, tmp_path):
    output = (
        example.commit().command("invoke", "nightly", "-y", "--only=cpu", "--date=20270102").stdout
    )
    assert "5 tests passed without a GPU, 2 skipped for lack of a GPU." in output
    assert "JIT cache misses" not in output
    assert not example.git("status", "--porcelain")
    (cubins,) = example.root.glob("releases/wheel-files/nightly-v0.5.1-20270102/*cubin*-any.whl")
    assert sum(name.endswith(".cubin") for name in members(cubins)) == 4

    assert {each.compress_type for each in zipfile.ZipFile(cubins).infolist()} == {
        zipfile.ZIP_DEFLATED
    }

    # A user who has torch already.
    cell_build = cell_build_for(example.plan())
    site = environment_of(cell_build).site
    run(cell_build.python.path / "bin/python", "-m", "venv", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    (tmp_path / "venv/lib/python3.12/site-packages/torch.pth").write_text(str(site))
    channel = (example.root / "releases/nightly/cpu").as_uri()
    installed = run(
        python,
        "-m",
        "pip",
        "install",
        "--pre",
        f"--extra-index-url={channel}",
        "wheelyard-example-jit-cache",
    ).stdout
    assert re.findall(
        r"wheelyard.example\S*", installed.partition("Successfully")[2].replace("_", "-")
    ) == [
        "wheelyard-example-0.5.1.dev20270102",
        "wheelyard-example-cubin-0.5.1.dev20270102",
        "wheelyard-example-jit-cache-0.5.1.dev20270102+cputorch2.4",
    ]
    script = "from wheelyard_example import *; print(relu2(torch.tensor([-1., 3.])))"
    done = run(python, "-c", script, env={"PATH": str(tmp_path / "nothing"), "HOME": str(tmp_path)})
    assert done.stdout.strip() == "tensor([0., 9.])"


@pytest.mark.long
def test_three_shards_name_the_module_that_the_cache_lacks(example):
    setup = example.root / "jit-cache/setup.py"
    setup.write_text(setup.read_text().replace('["relu2", "softcap"]', '["relu2"]'))
    example.commit().command("nox", "-s", "build-3.12-cpu")
    for number in (1, 2, 3):
        example.command("nox", "-s", "test-3.12-cpu", "--", "--shard", f"{number}/3")
    row = "| `softcap` | cpu | `tests/test_operators.py::test_softcap[cpu]` |"
    for command in (["report"], ["release", "-y", "--only=cpu"]):
        done = example.command("invoke", *command, check=False)
        assert (done.returncode, re.findall(r"(?m)^\| `.*", done.stdout)) == (1, [row]), done.stdout
    assert not example.git("tag")
    assert not (example.root / "releases").exists()
