"""Each row of the table of accelerators is enough to plan and label its targets."""

import pytest

from wheelyard.errors import SettingsError
from wheelyard.plan.accelerators import ACCELERATORS
from wheelyard.plan.jobs import plan_jobs
from wheelyard.plan.matrix import make_plan
from wheelyard.plan.platforms import LINUX, Host
from wheelyard.plan.settings import parse_settings
from wheelyard.plan.targets import Label, Target, label_targets, merged_label, split_label

BUILT_ELSEWHERE = ["musa43", "xpu"]


def plan_with(root, target, **table):
    targets = {"cpu": {"torch": ["2.8"]}, target: {"torch": ["2.8"], **table}}
    return make_plan(root, parse_settings({"python": ["3.12"], "targets": targets}), Host(LINUX))


@pytest.mark.parametrize("row", ACCELERATORS.values(), ids=ACCELERATORS)
def test_a_rows_labels_are_read_back_as_they_were_written(row):
    target = Target.parse(row.example)
    assert (target.accelerator, str(target)) == (row, row.example)
    label = str(Label(target, (2, 8)))
    assert (Label.parse(label).target, label_targets(label)) == (target, [row.example])


def test_a_merged_label_splits_before_every_accelerator():
    labels = [f"{row.example}torch2.8" for row in ACCELERATORS.values()]
    assert sorted(split_label(merged_label(labels))) == sorted(labels)


@pytest.mark.parametrize("target", BUILT_ELSEWHERE)
def test_a_target_that_is_built_elsewhere_is_expected_but_has_no_job(tmp_path, target):
    plan = plan_with(tmp_path, target)
    (cell,) = plan.select(f"3.12-{target}")
    assert "built elsewhere" in cell.obstacle
    assert "no test environment" in cell.test_obstacle
    assert [job.name for job in plan_jobs(plan)] == ["cpu-torch2.8"]
    labels = (target, f"{target}torch2.8", f"{target}torch2.9", "cpu")
    names = [f"x-1+{label}-cp312-cp312-manylinux_2_28_x86_64.whl" for label in labels]
    assert list(map(cell.is_served_by, names)) == [True, True, False, False]


@pytest.mark.parametrize(
    ("target", "table", "message"),
    [
        ("xpu28", {}, "musa43 or xpu"),
        ("xpu", {"platforms": ["linux-aarch64"]}, "no xpu build for linux-aarch64"),
        ("xpu", {"toolkit": "/opt/intel"}, "not xpu"),
    ],
)
def test_what_xpu_does_not_have_is_refused(tmp_path, target, table, message):
    with pytest.raises(SettingsError, match=message):
        plan_with(tmp_path, target, **table)
