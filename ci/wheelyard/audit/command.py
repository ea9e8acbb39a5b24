"""Runs `wheelyard audit` with its options, and with a project's settings if there are any."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wheelyard.audit.expectations import Expectations, expectations_for
from wheelyard.audit.report import print_audit, summarize
from wheelyard.audit.wheel import Audit, audit_wheel
from wheelyard.errors import CheckError, SettingsError
from wheelyard.plan.archs import parse_arch
from wheelyard.plan.destinations import AUDITED
from wheelyard.plan.matrix import load_plan
from wheelyard.plan.settings import has_settings, stated_name, words
from wheelyard.wheel.metadata import WheelName

_JSON_FORMAT = 1


@dataclass(frozen=True)
class Choices:
    archs: Sequence[str]
    torch: str | None
    torch_index: str | None
    static_cudart: bool
    destinations: Sequence[str]
    project: Path | None
    """This is None if any settings are to be ignored."""


def run_audit(paths: Sequence[Path], choices: Choices, *, as_json: bool) -> bool:
    """Says whether all the wheels passed."""
    require_files(paths)
    summaries = []
    for path in paths:
        summaries.append(summarize(_audit(path, choices)))
        if not as_json:
            print_audit(summaries[-1])
    if as_json:
        print(json.dumps({"format": _JSON_FORMAT, "wheels": summaries}, indent=2))
    return all(summary["passed"] for summary in summaries)


def require_files(paths: Sequence[Path]) -> None:
    for path in paths:
        if not path.is_file():
            raise SettingsError(f"{path} is not a file.", "Name wheels, as in dist/*.whl.")


def _audit(path: Path, choices: Choices) -> Audit:
    archs = [parse_arch(word) for word in words(list(choices.archs))]
    try:
        name = WheelName.parse(path.name)
    except CheckError:
        return audit_wheel(path, Expectations())  # which reports it
    wanted = _from_project(choices.project, name) if choices.project else Expectations()
    if archs:
        wanted = replace(wanted, archs=archs, machine_code=False, of_parts={})
    if choices.torch:
        from wheelyard.audit.torch_release import torch_for

        torch = torch_for(name, choices.torch, choices.torch_index, wanted.tables)
        wanted = replace(wanted, torch=torch)
    wanted = replace(
        wanted,
        static_cudart=wanted.static_cudart or choices.static_cudart,
        of_parts={
            label: replace(each, static_cudart=each.static_cudart or choices.static_cudart)
            for label, each in wanted.of_parts.items()
        },
        destinations={each: AUDITED[each].size_limit or 0 for each in choices.destinations},
    )
    return audit_wheel(path, wanted)


def _from_project(root: Path, name: WheelName) -> Expectations:
    if not has_settings(root) or stated_name(root) not in (None, name.project):
        return Expectations()
    return expectations_for(load_plan(root), name.version.local)
