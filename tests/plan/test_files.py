"""The plan lists every file of a release, with the destinations that get it."""

from dataclasses import replace

import pytest

from wheelyard.plan.files import expected_files
from wheelyard.plan.matrix import Scope
from wheelyard.release.plans import partial_plan, trial_plan

SETTINGS = """
[tool.wheelyard]
python = ["3.12"]
default-target = "cu121"
destinations.pypi = {}
destinations.folder = {}
packages.helper = { path = "helper", publish = ["folder"] }
targets.cpu.torch = []
targets.cu121.torch = []
targets.cu124.torch = ["2.4.1"]
"""
TAGS = "cp312-cp312-manylinux_2_28_x86_64.whl"
HELPER = {"helper-*-none-any.whl": ["folder"], "helper-*.tar.gz": ["folder"]}


def routes(plan):
    return {each.pattern: [*map(str, each.destinations)] for each in expected_files(plan)}


@pytest.fixture
def plan(project):
    return project.write({"pyproject.toml": SETTINGS}).plan()


def test_pypi_gets_the_default_target_and_its_sdist(plan):
    assert routes(plan) == {
        f"*+cpu-{TAGS}": ["folder"],
        f"*+cu121-{TAGS}": ["pypi", "folder"],
        f"*+cu124[torch2.4]-{TAGS}": ["folder"],
        "*.tar.gz": ["pypi", "folder"],
        **HELPER,
    }


def test_a_merged_wheel_is_listed_in_the_place_of_its_parts(project):
    merge = 'merge = [{ targets = ["cu121", "cu124"] }]'
    plan = project.write({"pyproject.toml": SETTINGS + merge}).plan()
    _, merged, *_ = expected_files(plan)
    assert routes(plan)[f"*+cu121.cu124[torch2.4]-{TAGS}"] == ["pypi", "folder"]
    assert len(routes(plan)) == 5
    assert [*map(str, merged.parts)] == ["the 3.12-cu121 wheel", "the 3.12-cu124-torch2.4.1 wheel"]


def test_a_part_of_a_release_has_only_its_own_files(plan):
    assert routes(partial_plan(plan, "cpu")) == {f"*+cpu-{TAGS}": ["folder"], **HELPER}
    assert routes(replace(plan, scope=Scope(cells=(), packages=plan.packages[1:]))) == HELPER


def test_a_trial_sends_only_what_pypi_would_get(plan):
    sent = {pattern: to for pattern, to in routes(trial_plan(plan)).items() if to}
    assert sent == {f"*+cu121-{TAGS}": ["testpypi"], "*.tar.gz": ["testpypi"]}
