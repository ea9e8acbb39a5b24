"""Under cibuildwheel, a wheel that serves a later torch is checked beside that torch.

The container is left out: what would run in it runs here, with this machine's programs.
"""

from dataclasses import replace

from projects import MODULE, job_for
from wheels import stand_in_torch
from wheelyard import process
from wheelyard.build import in_image
from wheelyard.build.schedule import build_cells
from wheelyard.plan.builders import CIBUILDWHEEL

REFUSES_2_8 = """{
    if (PyRun_SimpleString("import torch; assert torch.__version__ < '2.8'"))
        return PyErr_Format(PyExc_RuntimeError, "this torch is too new");
    return PyModule_Create"""


def test_a_wheel_is_loaded_beside_each_later_torch(project, tmp_path, monkeypatch):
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
    plan, original = project.plan(), process.attempt
    python = job_for(plan).python.path / "bin/python"

    def attempt(command, **options):
        if "cibuildwheel" not in command:
            return original(command, **options)
        checkout = options["cwd"]
        monkeypatch.setattr(in_image, "_CHECKOUT", checkout)
        status = in_image.main(checkout.parent / "exchange", python, tmp_path)
        return process.Finished(status, "")

    monkeypatch.setattr(process, "attempt", attempt)
    monkeypatch.setattr(in_image, "use_common_flags", lambda _: None)  # this Python has them
    cells = [plan.cells[0], *(replace(each, builder=CIBUILDWHEEL) for each in plan.cells[1:])]
    built, served, refused = build_cells(plan, cells)
    assert (built.error, served.error, served.served_by) == (None, None, built.cell)
    assert served.loaded.files == built.loaded.files == ["ext.cpython-312-x86_64-linux-gnu.so"]
    assert "this torch is too new" in str(refused.error)
    assert [*project.root.glob("dist/*")] == [built.wheel.path] == [served.wheel.path]
