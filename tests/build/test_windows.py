"""The checks that follow a Windows build. Wheels that clang compiled stand for cibuildwheel's."""

import pytest

from wheels import make_wheel
from wheelyard import process
from wheelyard.build.report import print_summary
from wheelyard.errors import CheckError


@pytest.fixture
def outcomes_of(project, monkeypatch):
    def outcomes_of(files, tag, pythons=("3.12",)):
        def attempt(command, *, cwd, **_):
            make_wheel(cwd.parent / "made", files, tag=tag)
            return process.Finished(0, "")

        monkeypatch.setattr(process, "attempt", attempt)
        extra = 'platforms = ["windows-x86_64"]'
        project.configure("cpu", torch=False, pythons=pythons, extra=extra)
        return project.without_torch().attempt()

    return outcomes_of


def test_a_wheel_is_labelled_and_audited_but_not_said_to_be_loaded(pyd, outcomes_of, capsys):
    tag = "cp312-cp312-win_amd64"
    (outcome,) = outcomes_of(pyd("python312.dll", "PyLong_FromLong"), tag)
    assert (outcome.wheel.path.name, outcome.loaded) == (f"tiny-1.0+cpu-{tag}.whl", None)
    print_summary([outcome], [])
    (row,) = (line for line in capsys.readouterr().out.splitlines() if " built " in line)
    assert row.split()[-1] == "no"


def test_a_wheel_that_fails_its_audit_never_reaches_dist(pyd, outcomes_of, project):
    (outcome,) = outcomes_of(pyd("VCRUNTIME140D.DLL", "f"), "cp312-cp312-win_amd64")
    assert isinstance(outcome.error, CheckError)
    assert "vcruntime140d" in str(outcome.error)
    assert not list(project.root.glob("dist/*"))


def test_an_abi3_wheel_serves_the_later_pythons(pyd, outcomes_of):
    tag = "cp310-abi3-win_amd64"
    first, second = outcomes_of(pyd("python3.dll", "PyLong_FromLong"), tag, ("3.12", "3.13"))
    assert first.wheel.path.name == f"tiny-1.0+cpu-{tag}.whl"
    assert (second.served_by, second.wheel.path) == (first.cell, first.wheel.path)


def test_a_python_that_got_no_wheel_fails_alone(pyd, outcomes_of):
    files = pyd("python312.dll", "PyLong_FromLong")
    first, second = outcomes_of(files, "cp312-cp312-win_amd64", ("3.12", "3.13"))
    assert first.error is None
    assert "cibuildwheel failed" in str(second.error)
