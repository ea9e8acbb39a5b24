"""The docs against the product: their commands, their links, and what is generated."""

import json
import re
import runpy
import sys
import tomllib

import jsonschema
import pytest

from projects import REPOSITORY, Project, kernels_checkout, run, run_as_typed, shell_blocks
from wheelyard.plan import model
from wheelyard.plan.environment import PLACEHOLDERS

PAGES = sorted(
    path.relative_to(REPOSITORY).as_posix()
    for path in (*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md"))
)
SCHEMA = json.loads((REPOSITORY / "docs/wheelyard.schema.json").read_text())


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    return kernels_checkout(tmp_path_factory.mktemp("clone")).root


def cuda_project(folder):
    project = Project(folder / "theirs").with_torch()
    setup = project.root / "setup.py"
    setup.write_text(
        setup.read_text()
        .replace("kind, version = CUDAExtension, ", "kind = CUDAExtension\nversion = ")
        .replace("CppExtension, ", "")
    )
    return project.commit()


def test_the_tutorial_with_wheelyard_from_a_git_url(clone, tmp_path):
    project = cuda_project(tmp_path)
    output = run_as_typed(
        "".join(shell_blocks("docs/tutorial.md")),
        tmp_path,
        your_project=project.root,
        wheelyard=clone,
    )
    assert 'pip install "tiny==1.0.1+cu121"' in output
    assert "tiny-1.0.1+cu121-cp312" in (project.root / "releases/cu121/tiny/index.html").read_text()
    assert (project.git("tag"), project.git("status", "--porcelain")) == ("v1.0.1\n", "")
    (shown,) = re.findall(r"(?s)```toml\n(.*?)```", (REPOSITORY / "docs/tutorial.md").read_text())
    assert {*shown.splitlines()} <= {*(project.root / "pyproject.toml").read_text().splitlines()}


@pytest.mark.parametrize("suffix", ["whl", pytest.param("tar.gz", marks=pytest.mark.long)])
def test_wheelyard_from_its_wheel_and_its_sdist(clone, tmp_path, suffix):
    if not (clone / "dist").exists():
        run(sys.executable, "-m", "build", "--installer=uv", "-o", clone / "dist", clone / "ci")
    run("uv", "venv", f"--python={sys.executable}", tmp_path / "env")
    run("uv", "pip", "install", f"--python={tmp_path}/env", *clone.glob(f"dist/*.{suffix}"))
    project, programs = cuda_project(tmp_path), tmp_path / "env/bin"
    init = ["init", "--python=3.12", "--torch=2.4.1", "--archs=8.0"]
    assert (
        "CI cannot reach this copy" in run(programs / "wheelyard", *init, cwd=project.root).stdout
    )
    run(programs / "nox", "-s", "build-3.12-cu121", cwd=project.root)
    assert len(list(project.root.glob("dist/tiny-1.0+cu121-cp312-*.whl"))) == 1


def test_the_readmes_commands(tmp_path):
    """Its first builds the kernels in test_kernel_wheels.py, and its second is what runs these."""
    _, tests, adoption = shell_blocks("README.md")
    assert tests.strip() in (REPOSITORY / ".ci/run").read_text()
    project = (
        Project(tmp_path / "theirs").without_torch(setup='python_requires="==3.12.*"').commit()
    )
    assert "Released 1.0" in run_as_typed(adoption, tmp_path, your_project=project.root)


def test_generated_files_are_current():
    files = runpy.run_path(str(REPOSITORY / "ci/generate.py"))["generated_files"]()
    stale = [name for name, text in files.items() if (REPOSITORY / name).read_text() != text]
    assert not stale, "Run `nox -s generate`."


def test_every_setting_and_placeholder_is_documented():
    page = (REPOSITORY / "docs/settings.md").read_text()
    tables = (model.Settings, model.TargetSettings, model.TorchRow, model.CudaRow)
    tables += (model.PackageSettings, model.DestinationSettings, model.IndexSettings)
    names = [name for table in tables for name in table.__struct_encode_fields__]
    names += [f"{{{name}}}" for name in PLACEHOLDERS]
    assert [name for name in names if f"`{name}`" not in page] == []


def test_the_schema_takes_every_example_and_no_typing_error():
    texts = [
        (REPOSITORY / each / "pyproject.toml").read_text() for each in (".", "examples/jit-library")
    ]
    for page in PAGES:
        texts += re.findall(r"(?s)```toml\n(.*?)```", (REPOSITORY / page).read_text())
    for text in texts:
        jsonschema.validate(tomllib.loads(text), SCHEMA)
    with pytest.raises(jsonschema.ValidationError, match="'pyton' was unexpected"):
        jsonschema.validate({"tool": {"wheelyard": {"pyton": []}}}, SCHEMA)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", (REPOSITORY / page).read_text()
    ):
        path = (REPOSITORY / page).parent / target if target else REPOSITORY / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
