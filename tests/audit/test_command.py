"""`wheelyard audit` as typed, with and without a project."""

import json
import re

import pytest

from projects import REPOSITORY, run
from wheels import make_wheel
from wheelyard.audit.findings import Code

WAIVER = """
[[tool.wheelyard.waive]]
code = "rpath-outside"
file = "tiny/a*.so"
reason = "The cluster has its libraries there"
"""


@pytest.fixture
def audit(project, gxx):
    library = gxx("int x;", "-Wl,-rpath,/opt/cluster").read_bytes()

    def audit(settings, *arguments, files=("tiny/a.so",)):
        project.configure("cpu", torch=False, extra=settings)
        wheel = make_wheel(project.root, dict.fromkeys(files, library), version="1.0+cpu")
        return run("wheelyard", "audit", *arguments, wheel.name, cwd=project.root, check=False)

    return audit


def test_a_waiver_is_for_one_finding_and_its_file(audit):
    done = audit(WAIVER)
    assert (done.returncode, "waived: The cluster has" in done.stdout) == (0, True)
    assert audit(WAIVER, "--no-project").returncode == 1
    done = audit(WAIVER, "--json", files=["tiny/a.so", "tiny/b.so"])
    (summary,) = json.loads(done.stdout)["wheels"]
    assert [each["severity"] for each in summary["findings"]] == ["waived", "error"]
    assert "waiver-unused" in audit(WAIVER, files=[]).stdout


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        (WAIVER.replace("rpath-outside", "rpath-outsde"), [], "Did you mean 'rpath-outside'"),
        (WAIVER.replace("rpath-outside", "archive-damaged"), [], "no finding that can be waived"),
        (WAIVER.partition("reason")[0], [], "reason is missing"),
        ("", ["--archs", "hopper"], "not a CUDA architecture"),
        ("", ["--torch", "nowhere"], "neither a version of torch"),
        ("", ["absent.whl"], "absent.whl is not a file"),
    ],
)
def test_bad_usage_is_explained(audit, settings, arguments, message):
    done = audit(settings, *arguments)
    assert (done.returncode, message in done.stdout) == (2, True), done.stdout


def test_names_from_the_wheel_stay_text(audit):
    output = audit("", files=["[bold]\x1b[2J\n.so"]).stdout
    assert "[bold]\\x1b[2J\\n.so" in output
    assert "\x1b" not in output


def test_the_manual_explains_every_code():
    manual = (REPOSITORY / "docs/audit.md").read_text().partition("## Findings")[2]
    assert re.findall(r"(?m)^\| `([a-z0-9-]+)` \|", manual) == [str(code) for code in Code]
