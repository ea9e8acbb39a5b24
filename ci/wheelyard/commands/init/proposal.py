"""A first `[tool.wheelyard]`, with a small matrix that needs no index but PyPI."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet

from wheelyard.commands.init.survey import Survey
from wheelyard.errors import SettingsError
from wheelyard.plan.accelerators import CPU
from wheelyard.plan.compatibility import supports_python, torch_row
from wheelyard.plan.expansion import pythons_of
from wheelyard.plan.model import Compatibility
from wheelyard.plan.settings import parse_settings, words
from wheelyard.plan.targets import Target
from wheelyard.plan.versions import Python, Torch, allows_torch, dotted

_TORCHES = 2


@dataclass(frozen=True)
class Wishes:
    """Each takes the place of what would be proposed."""

    python: Sequence[str] = ()
    torch: Sequence[str] = ()
    archs: Sequence[str] = ()


def _is_gpu(target: str) -> bool:
    return Target.parse(target).accelerator.is_gpu


def propose(survey: Survey, wishes: Wishes) -> str:
    tables = parse_settings({}).compatibility
    if wishes.torch and survey.torch is None:
        survey = replace(survey, torch=SpecifierSet())
    torches = _torches(survey, wishes, tables)
    known = [python for torch in torches for python in _pythons(survey, tables, torch)]
    pythons = pythons_of(list(wishes.python)) or sorted(set(known))
    targets: dict[str, list[str]] = defaultdict(list)
    for torch in torches:
        flavours = [CPU.prefix] * survey.builds_cpu
        if survey.builds_cuda:
            if not (flavour := torch_row(tables, torch).pypi):
                raise SettingsError(f"The CUDA version of torch {torch} is not known yet.")
            flavours.append(flavour)
        for flavour in flavours:
            targets[flavour] += [str(torch)] * (survey.torch is not None)
    return "\n".join(_lines(survey, wishes, pythons, targets)) + "\n"


def _torches(survey: Survey, wishes: Wishes, tables: Compatibility) -> list[Torch]:
    """Without torch, the newest one still says which Pythons and CUDA are current."""
    if wishes.torch:
        chosen = sorted(map(Torch.parse, words(list(wishes.torch))))
        for torch in chosen:
            if not allows_torch(str(survey.torch), dotted(torch.minor)):
                raise SettingsError(
                    f"The project requires torch{survey.torch}, which rules out {torch}."
                )
        return chosen
    released = sorted(Torch.parse(minor) for minor, row in tables.torch.items() if row.pypi)
    wanted = pythons_of(list(wishes.python))
    fitting = [
        torch
        for torch in released
        if allows_torch(str(survey.torch or ""), str(torch))
        and _pythons(survey, tables, torch)
        and all(supports_python(torch_row(tables, torch), each) for each in wanted)
    ]
    if not fitting:
        raise SettingsError(
            f"No torch fits both torch{survey.torch or ''} and Python "
            f"{', '.join(wishes.python) or survey.pythons}.",
            "Widen one of them, or pass --torch and --python.",
        )
    return [
        _allowed_patch(survey, each)
        for each in fitting[-(1 if survey.torch is None else _TORCHES) :]
    ]


def _allowed_patch(survey: Survey, torch: Torch) -> Torch:
    """A minor version stands for its newest patch release, which a pin may rule out."""
    if not survey.torch or f"{torch}.99" in survey.torch:
        return torch
    return Torch.parse(max(survey.torch.filter(f"{torch}.{patch}" for patch in range(10))))


def _pythons(survey: Survey, tables: Compatibility, torch: Torch) -> list[Python]:
    """Free-threaded ones need code that was written for them."""
    return [
        each
        for each in pythons_of(torch_row(tables, torch).python or [])
        if not each.free_threaded and each.is_within(str(survey.pythons))
    ]


def _lines(
    survey: Survey, wishes: Wishes, pythons: list[Python], targets: dict[str, list[str]]
) -> Iterator[str]:
    yield "[tool.wheelyard]"
    if survey.is_pure:
        yield 'kind = "pure"'
    yield f"python = {json.dumps(list(map(str, pythons)))}"
    default = max(targets, key=lambda name: (_is_gpu(name), name))
    yield f'default-target = "{default}"'
    if survey.undeclared:
        yield f"build-requires = {json.dumps(survey.undeclared)}"
    for name in survey.force_build:
        yield f'env.{name} = "TRUE"  # compile, rather than download a wheel'
    yield "keep-nightlies = 14"
    if survey.has_tests:
        yield from (
            "# Once your tests skip what needs a GPU where there is none:",
            '# test-command = "pytest"',
            '# test-requires = ["pytest"]',
        )
    if survey.github:
        yield "# Until a destination is named, releases go to the folder releases/."
        yield f'# destinations.github.repository = "{survey.github}"'
        yield '# index.git = "origin"'
    for target, torches in targets.items():
        yield from ("", f"[tool.wheelyard.targets.{target}]", f"torch = {json.dumps(torches)}")
        if _is_gpu(target) and wishes.archs:
            yield f"archs = {json.dumps(words(list(wishes.archs)))}"
        elif _is_gpu(target):
            yield '# archs = ["8.0", "9.0"]  # by default, all that torch is built for'
