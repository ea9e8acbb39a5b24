"""Through edits and Pythons, a generated project behaves as the compilers alone would make it."""

import pytest

from generated_projects import GeneratedProject
from projects import Project, cell_build_for, sandbox
from wheelyard.compiler.config import read_events

# The kind, a seed, and the number of builds.
QUICK = [("host", 0, 6), ("cuda", 0, 3)]
LONG = [
    *(("host", seed, 8) for seed in range(1, 37)),
    *(("cuda", seed, 6) for seed in range(1, 4)),
    *(("torch", seed, 3) for seed in range(3)),
]


def built(project, cell_build):
    """Returns all that can be seen of the extension, and what happened to its files."""
    with sandbox(cell_build, {}) as box:
        environment = box.workspace.environment
        box.source.mkdir(exist_ok=True)
        project.write(box.source, box.torch_flags, environment.site / "torch/lib")
        box.run(environment.python, "setup.py", "build_ext", "--inplace")
        seen = box.run(environment.python, "-W", "ignore", "-c", project.probe).stdout
        if project.kind == "cuda":
            seen += box.run("cuobjdump", "-ptx", "k.o").stdout.partition(".entry")[2]
        return seen, read_events(box.workspace.path)


@pytest.mark.parametrize(
    ("kind", "seed", "builds"),
    [*QUICK, *(pytest.param(*each, marks=pytest.mark.long) for each in LONG)],
)
def test_the_default_build_behaves_as_the_plain_one(tmp_path, monkeypatch, kind, seed, builds):
    monkeypatch.setenv("WHEELYARD_OBJECT_CACHE", str(tmp_path / "objects"))
    target = "cu121" if kind == "cuda" else "cpu"
    settings = Project(tmp_path).configure(target, torch=kind == "torch", pythons=["3.11", "3.12"])
    plan, project = settings.plan(), GeneratedProject(seed, kind)
    changes, events = [], []
    for number in range(builds):
        changes.append(project.edit() if number else "the start")
        cell = plan.cells[project.python]
        seen, happened = built(project, cell_build_for(plan, cell))
        expected, _ = built(project, cell_build_for(plan, cell, plain=True, comparing="afresh"))
        assert seen == expected, f"after {changes}"
        events += happened
    # Or nothing was put to the test.
    hits = [each for each in events if each.outcome == "hit" or "precompiled" in each.note]
    assert hits or project.has_new_flags_each_time
    assert kind != "torch" or not any("not narrowed" in each.note for each in events)
