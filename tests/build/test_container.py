"""What passes between the host and cibuildwheel's container.

The container is left out: what would run in it runs here, with this machine's programs.
"""

from dataclasses import replace

import pytest
from packaging.version import Version

from projects import MODULE, plan_for_source
from wheels import stand_in_torch
from wheelyard import process
from wheelyard.build import container
from wheelyard.build.schedule import build_cells
from wheelyard.plan.builders import CIBUILDWHEEL, IN_IMAGE
from wheelyard.plan.cells import Cell
from wheelyard.plan.matrix import load_plan
from wheelyard.plan.sources import WorkingTree

REFUSES_2_8 = """{
    if (PyRun_SimpleString("import torch; assert torch.__version__ < '2.8'"))
        return PyErr_Format(PyExc_RuntimeError, "this torch is too new");
    return PyModule_Create"""


@pytest.fixture
def without_container(cell_build, tmp_path, monkeypatch):
    python, original = cell_build("cpu").python.path / "bin/python", process.attempt

    def attempt(command, **options):
        if "cibuildwheel" not in command:
            return original(command, **options)
        checkout = options["cwd"]
        monkeypatch.setattr(container, "_CHECKOUT", checkout)
        status = container.main(checkout.parent / "exchange", python, tmp_path)
        return process.Finished(status, "")

    monkeypatch.setattr(process, "attempt", attempt)
    monkeypatch.setattr(container, "use_common_flags", lambda _: None)  # this Python has them


@pytest.mark.usefixtures("without_container")
def test_a_wheel_is_loaded_beside_each_later_torch(project, tmp_path):
    releases = ["2.6.0", "2.7.0", "2.8.0"]
    for release in releases:
        stand_in_torch(tmp_path / "index", "cpu", None, True, release)
    project.configure("cpu", torch=False, extra=f'torch-index = "{tmp_path.as_uri()}/index/cpu"')
    settings = (project.root / "pyproject.toml").read_text()
    project.without_torch().write(
        {
            "pyproject.toml": settings.replace("torch = []", f"torch = {releases}"),
            "module.cpp": MODULE.replace("{ return PyModule_Create", REFUSES_2_8),
        }
    )
    plan = project.plan()
    cells = [plan.cells[0], *(replace(each, builder=CIBUILDWHEEL) for each in plan.cells[1:])]
    built, served, refused = build_cells(plan, cells)
    assert (built.error, served.error, served.served_by) == (None, None, built.cell)
    assert served.loaded.files == built.loaded.files == ["ext.cpython-312-x86_64-linux-gnu.so"]
    assert "this torch is too new" in str(refused.error)
    assert [*project.root.glob("dist/*")] == [built.wheel.path] == [served.wheel.path]


@pytest.mark.usefixtures("without_container")
def test_the_container_follows_a_plan_that_the_source_knows_nothing_of(project, tmp_path):
    project.without_torch(before='version = os.environ["GIVEN"] + os.environ["LABEL"]').commit()
    settings = {"builder": CIBUILDWHEEL, "version-env": "GIVEN", "env": {"LABEL": "+own"}}
    plan = plan_for_source(tmp_path / "own", WorkingTree(project.root), **settings)
    plan = replace(plan, nightly=Version("1.1.dev20270101"), comparing="by function")
    (outcome,) = build_cells(plan, plan.cells)
    assert outcome.error is None
    assert outcome.wheel.path.name.startswith("tiny-1.1.dev20270101+cpu-cp312-")
    assert [bool(event.code) for event in outcome.events] == [True, True]


@pytest.mark.usefixtures("without_container")
def test_a_python_that_cibuildwheel_passes_over_is_served_but_not_said_to_be_loaded(project):
    project.configure(
        "cpu", torch=False, pythons=("3.12", "3.13"), extra='builder = "cibuildwheel"'
    )
    limited = 'py_limited_api=True, define_macros=[("Py_LIMITED_API", "0x030C0000")]'
    project.without_torch(limited, setup='options={"bdist_wheel": {"py_limited_api": "cp312"}}')
    first, second = project.attempt()
    assert first.loaded.files == ["ext.abi3.so"]
    assert (second.error, second.served_by, second.loaded) == (None, first.cell, None)
    assert second.wheel.path == first.wheel.path


def test_the_container_is_handed_each_cell_whole(project, monkeypatch):
    levels = 'cpu-levels.ext = ["baseline", "dotprod"]\nenv.A = "{archs}"'
    extra = f'archs = ["9.0a", "12.0+PTX"]\n{levels}'
    project.configure("cu130", pythons=("3.12", "3.13"), extra=extra).without_torch()
    plan, handed = load_plan(project.root, builder=CIBUILDWHEEL, platform="linux-aarch64"), []

    def attempt(command, *, cwd, **_):
        handed.extend(map(Cell.read, sorted(cwd.parent.glob("exchange/*/cell.json"))))
        return process.Finished(1, "no such image")

    monkeypatch.setattr(process, "attempt", attempt)
    first, second = build_cells(plan, plan.cells)
    assert handed == [replace(cell, builder=IN_IMAGE) for cell in plan.cells]
    assert "cibuildwheel failed:\nno such image" in str(first.error)
    assert f"cibuildwheel stopped at {first.cell}" in str(second.error)


def test_a_cell_for_amd_gpus_is_read_back_as_it_was_written(tmp_path):
    plan = plan_for_source(tmp_path, None, targets={"rocm6.4": {"torch": ["2.8"]}})
    plan.cells[0].write(tmp_path / "cell.json")
    assert Cell.read(tmp_path / "cell.json") == plan.cells[0]
