import re

import pytest
from packaging.version import Version

from projects import REPOSITORY
from wheelyard.errors import SettingsError
from wheelyard.plan.archs import CudaArch
from wheelyard.plan.environment import expand_env
from wheelyard.plan.matrix import load_plan, make_plan
from wheelyard.plan.platforms import LINUX, Host, Platform
from wheelyard.plan.settings import load_settings
from wheelyard.plan.targets import Label, Target

CLEAN = """\
[tool.wheelyard]
python = ["3.10", "3.12"]
[tool.wheelyard.targets.cu128]
torch = ["2.10"]
archs = ["8.0", "9.0"]
"""


@pytest.fixture
def plan_of(tmp_path):
    def plan_of(text, platform=LINUX):
        (tmp_path / "pyproject.toml").write_bytes(text.encode())
        return make_plan(tmp_path, load_settings(tmp_path), Host(platform))

    return plan_of


def table(target, body, top='python = ["3.12"]'):
    return f'[tool.wheelyard]\n{top}\n[tool.wheelyard.targets."{target}"]\n{body}\n'


def test_cells_are_the_pythons_that_each_torch_allows(plan_of):
    plan = plan_of(table("cu124", 'torch = ["2.6.0", "2.4.1"]', 'python = ["3.13", "3.9"]'))
    assert list(map(str, plan.cells)) == [
        "3.9-cu124-torch2.4.1",
        "3.9-cu124-torch2.6.0",
        "3.13-cu124-torch2.6.0",
    ]
    assert plan.sessions == ["3.9-cu124", "3.13-cu124"]
    assert [cell.torch_index for cell in plan.cells] == ["pytorch", "pypi", "pypi"]
    assert {cell.gcc for cell in plan.cells} == {13}


def test_default_archs_are_those_of_the_torch_build(plan_of):
    older, newer = plan_of(table("cu128", 'torch = ["2.10", "2.11"]')).cells
    assert " ".join(map(str, newer.archs)) == "7.5 8.0 8.6 9.0 10.0 12.0"
    assert set(older.archs) - set(newer.archs) == {CudaArch(7, 0)}


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ('["3.10", "3.12"]', "[3.10, 3.12]"),
        ('["3.10", "3.12"]', '"3.12, 3.10"'),
        ('["2.10"]', "2.10"),
        ('["8.0", "9.0"]', '"8.0;9.0"'),
        ('["8.0", "9.0"]', '["sm_90", "80"]'),
        ("cu128", "CU128"),
        ("cu128", '"cu12.8"'),
        ("\n", "\r\n"),
        ("[tool.wheelyard]", "\ufeff[tool.wheelyard]"),
    ],
)
def test_other_spellings_give_the_same_plan(plan_of, clean, typed):
    assert plan_of(CLEAN.replace(clean, typed)).cells == plan_of(CLEAN).cells


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("python", "pythons"), "tool.wheelyard.pythons.\nDid you mean 'python'?"),
        (CLEAN + "static_cudart = true", "Did you mean 'static-cudart'?"),
        (CLEAN + 'static-cudart = "yes"', "Expected `bool | null`, got `str`"),
        (CLEAN + "env = { FORCE_CUDA = true }", "must be text"),
        (CLEAN + 'env = { A = "{verison}" }', "Did you mean 'version'?"),
        (CLEAN + 'env = { TORCH_CUDA_ARCH_LIST = "8.0" }', "Use the 'archs' setting"),
        (CLEAN + "gcc = 15", "Choose gcc 14 or older"),
        (CLEAN + 'build-requires = ["a b"]', "invalid requirement"),
        (CLEAN + 'torch-index = "nightly"', "or a URL"),
        (CLEAN + '[tool.wheelyard.targets.rocm6.4]\ntorch = ["2.8"]', "Quote names"),
        (CLEAN + '[tool.wheelyard.targets."cu12.8"]\ntorch = []', "are the same one"),
        (CLEAN.replace('torch = ["2.10"]', ""), "targets.cu128.torch is missing"),
        (CLEAN.replace("\n", '\ndefault-target = "cu129"\n', 1), "Did you mean 'cu128'?"),
        (CLEAN + "=", "is not valid TOML"),
        ("[project]", "has no [tool.wheelyard] table"),
        (table("cu121", 'torch = ["2.10"]'), "cu121 works with torch 2.1, 2.2, 2.3, 2.4, 2.5."),
        (table("cu121", 'torch = ["2.4.1"]', 'python = ["3.12", "3.13"]'), "Python 3.13: 2.5."),
        (table("cu121", 'torch = ["2.4"]\npython = ["3.12", "3.14"]'), "Python 3.14: none."),
        (table("cu121", 'torch = ["2.4"]\narchs = ["12.0"]'), "CUDA that can: 12.8, 12.9, 13.0"),
        (table("cu130", 'torch = ["2.11"]\narchs = ["7.0"]'), "CUDA 13.0 cannot compile for 7.0"),
        (table("cu128", 'torch = ["2.10"]\narchs = ["12.0f"]'), "CUDA that can: 12.9, 13.0"),
        (table("cu121", 'torch = ["2.4.0", "2.4.1"]'), "two patch releases"),
        (table("cu121", 'torch = [">=2.4"]'), "is not a torch version"),
        (table("cpu", 'torch = ["2.4"]\narchs = ["8.0"]'), "no GPU architectures"),
        (table("cpu", 'torch = []\n[tool.wheelyard.compatibility.torch."2.4.1"]'), "never be used"),
        (table("cu121", 'torch = ["2.99"]'), 'add [tool.wheelyard.compatibility.torch."2.99"]'),
        (table("cuda", "torch = []"), "is not a target"),
    ],
)
def test_bad_settings_name_the_cause(plan_of, text, message):
    with pytest.raises(SettingsError, match=re.escape(message)):
        plan_of(text)


def test_a_project_can_extend_the_tables(plan_of):
    (cell,) = plan_of(
        table("cu141", 'torch = ["2.99.0"]')
        + '[tool.wheelyard.compatibility.torch."2.99"]\npypi = "cu141"\n'
        + '[tool.wheelyard.compatibility.cuda."14.1"]\narchs = ["13.0"]\n'
    ).cells
    assert (cell.archs, cell.torch_index) == ((CudaArch(13, 0),), "pypi")


def test_overriding_one_field_keeps_the_rest_of_the_row(plan_of):
    override = '[tool.wheelyard.compatibility.torch."2.4"]\ntargets = ["cu126"]\n'
    assert plan_of(table("cu126", 'torch = ["2.4"]') + override).cells
    with pytest.raises(SettingsError, match=r"does not support Python 3\.13"):
        plan_of(table("cu126", 'torch = ["2.4"]', 'python = ["3.13"]') + override)


def test_a_target_adds_to_the_projects_options(plan_of):
    top = (
        'python = ["3.12"]\nenv = { A = "1", B = 1 }\nrepair-exclude = ["a"]\nstatic-cudart = true'
    )
    own = 'torch = []\nenv = { A = "2" }\nrepair-exclude = ["b"]\nstatic-cudart = false'
    options = plan_of(table("cu121", own, top)).cells[0].options
    assert options.env == {"A": "2", "B": "1"}
    assert (options.repair_exclude, options.static_cudart) == (["a", "b"], False)


def test_placeholders_are_filled_once_and_other_braces_stay():
    env = {"A": '{archs} {{archs}} {"json": 1}', "LATER": "v{version}"}
    assert expand_env(env, {"archs": "{version}"}) == {"A": '{version} {archs} {"json": 1}'}


@pytest.mark.parametrize(
    ("text", "version"),
    [
        ("rocm7.12", (7, 12)),
        ("rocm6.2.4", (6, 2, 4)),
        ("rocm10.0", (10, 0)),
        ("cu1210", (12, 10)),
        ("cu121", (12, 1)),
        ("musa43", (4, 3)),
        ("cpu", ()),
        ("xpu", ()),
    ],
)
def test_versions_stay_tuples_and_labels_round_trip(text, version):
    target = Target.parse(text)
    assert (target.version, str(target)) == (version, text)
    for label in (Label(target), Label(target, (2, 10))):
        assert Label.parse(Version(f"1.0+{label}").local) == label


def test_targets_sort_by_number():
    names = ["cu121", "cu129", "cu1210", "cu130", "rocm6.2.4", "rocm7.2", "rocm7.12", "rocm10.0"]
    assert sorted(set(names), key=Target.parse) == names
    assert Target.parse("cu12.10") == Target.parse("cu1210")


@pytest.mark.parametrize(
    ("name", "served"),
    [
        ("x-1+cu128torch2.10-cp312-cp312-manylinux_2_28_x86_64", True),
        ("x-1+cu128-cp310-abi3-manylinux_2_28_x86_64", True),
        ("x-1+cu128-py3-none-manylinux_2_28_x86_64", True),
        ("x-1+cu128-cp313-abi3-manylinux_2_28_x86_64", False),
        ("x-1+cu128torch2.1-cp312-cp312-manylinux_2_28_x86_64", False),
        ("x-1+cu130-cp312-cp312-manylinux_2_28_x86_64", False),
        ("x-1+cu128-cp312-cp312-linux_x86_64", False),
        ("x-1-cp312-cp312-manylinux_2_28_x86_64", False),
    ],
)
def test_a_cell_is_served_by_its_own_wheel_or_a_wider_one(plan_of, name, served):
    assert plan_of(CLEAN).cells[1].is_served_by(f"{name}.whl") is served


def test_abi3_does_not_serve_a_free_threaded_python(plan_of):
    (cell,) = plan_of(table("cpu", 'torch = ["2.10"]', 'python = ["3.14t"]')).cells
    assert not cell.is_served_by("x-1+cpu-cp310-abi3-manylinux_2_28_x86_64.whl")
    assert cell.is_served_by("x-1+cpu-cp314-cp314t-manylinux_2_28_x86_64.whl")


@pytest.mark.parametrize(
    ("text", "platform", "reason"),
    [
        (table("cu118", 'torch = ["2.4"]'), LINUX, "no nvcc 11.8"),
        (
            table("rocm6.4", 'torch = ["2.8"]'),
            LINUX,
            "docker or podman, and ROCm",
        ),
        (table("cpu", 'torch = ["2.8"]'), Platform("windows", "x86_64"), "needs a linux-x86_64"),
    ],
)
def test_cells_say_why_they_cannot_be_built(plan_of, text, platform, reason):
    assert reason in plan_of(text, platform).cells[0].obstacle


def test_this_repositorys_matrix():
    sessions = load_plan(REPOSITORY).sessions
    assert len(sessions) == 18
    assert "3.12-cu121" in sessions
    assert "3.13-cu121" not in sessions


def test_python_3_1_is_explained(plan_of):
    with pytest.raises(SettingsError, match=r"As a number, 3\.10 is 3\.1"):
        plan_of("[tool.wheelyard]\npython = [3.1]\ntargets.cpu.torch = []")
