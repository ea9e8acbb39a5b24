"""Turns one target's table into its cells."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec
from packaging.requirements import InvalidRequirement, Requirement

from wheelyard.errors import SettingsError
from wheelyard.plan import builders, compatibility
from wheelyard.plan.archs import GpuArch, in_order, parse_arch
from wheelyard.plan.cells import PYPI, PYTORCH, Cell
from wheelyard.plan.compatibility import listed
from wheelyard.plan.cpu import chosen_levels
from wheelyard.plan.environment import check_env, check_passed
from wheelyard.plan.model import Compatibility, Options, Settings, TargetSettings
from wheelyard.plan.platforms import LINUX, Host, Platform
from wheelyard.plan.settings import words
from wheelyard.plan.targets import Target
from wheelyard.plan.versions import Python, Torch, dotted

# Also used where CUDA allows a newer one: gcc 15 is stricter than many projects are ready for.
_DEFAULT_GCC = 14


def pythons_of(items: list[str]) -> list[Python]:
    return sorted({Python.parse(word) for word in words(items)})


def target_cells(
    settings: Settings,
    target: Target,
    table: TargetSettings,
    platform: Platform,
    host: Host,
    builder: str | None,
) -> Iterator[Cell]:
    tables = settings.compatibility
    pythons = pythons_of(settings.python if table.python is None else table.python)
    if not pythons:
        raise SettingsError(f"{target} has no Python to build for.", 'Set python = ["3.12"].')
    accelerator = target.accelerator
    if (table.toolkit and not accelerator.toolkit) or (
        table.static_cudart and not accelerator.libraries.runtime
    ):
        raise SettingsError(f"toolkit and static-cudart are for CUDA targets, not {target}.")
    builders.check_platform(target, platform)
    refusal = builders.local_refusal(tables, target, platform, table.toolkit)
    for torch in _torches(target, table):
        compatibility.check_target(tables, torch, target)
        row = compatibility.torch_row(tables, torch)
        # The project's list applies where torch allows; a target's own list is a demand.
        refused = [each for each in pythons if not compatibility.supports_python(row, each)]
        if torch and refused and (table.python or refused == pythons):
            raise compatibility.python_refusal(tables, torch, target, refused[0])
        options = _options(settings, table, Options(build_requires=row.build_requires))
        chosen = (
            builder or options.builder or (builders.CIBUILDWHEEL if refusal else builders.LOCAL)
        )
        levels = {} if platform.is_windows else options.cpu_levels
        for python in pythons:
            if python not in refused:
                yield Cell(
                    python=python,
                    target=target,
                    torch=torch,
                    platform=platform,
                    archs=_archs(tables, torch, target, table),
                    gcc=_gcc(tables, target, options),
                    torch_index=_torch_index(options, row.pypi, target, platform),
                    toolkit=table.toolkit,
                    options=options,
                    cpu_levels={
                        module: chosen_levels(words(names), platform.machine)
                        for module, names in levels.items()
                    },
                    builder=chosen,
                    image=table.image or builders.default_image(target, platform),
                    host=host,
                    obstacle=builders.obstacle(chosen, refusal, python, target, platform, host),
                )


def _torches(target: Target, table: TargetSettings) -> list[Torch] | list[None]:
    torches = sorted({Torch.parse(word) for word in words(table.torch)})
    if len({torch.minor for torch in torches}) < len(torches):
        raise SettingsError(
            f"{target} lists two patch releases of one torch: {listed(torches)}.",
            "One wheel serves a whole minor version. Keep the oldest patch release.",
        )
    return torches or [None]


def _options(*layers: Options) -> Options:
    merged: dict[str, Any] = msgspec.structs.asdict(Options())
    for layer in layers:
        for name, old in merged.items():
            match getattr(layer, name):
                case list() as more:
                    merged[name] = old + more
                case dict() as more:
                    merged[name] = old | more
                case value if value is not None:
                    merged[name] = value
    options = Options(**merged)
    check_env(options.env)
    check_passed(options.pass_env)
    for name in (*options.runners, *options.test_runners):
        Platform.parse(name)
    for requirement in (*options.build_requires, *options.test_requires):
        try:
            Requirement(requirement)
        except InvalidRequirement as error:
            raise SettingsError(f"The settings hold an invalid requirement: {error}") from None
    return options


def _archs(
    tables: Compatibility, torch: Torch | None, target: Target, table: TargetSettings
) -> tuple[GpuArch, ...]:
    if table.archs and not target.accelerator.is_gpu:
        raise SettingsError(f"The {target} target has no GPU architectures.", "Remove its archs.")
    if not (toolkit := target.accelerator.toolkit):
        return ()
    names = (
        compatibility.default_archs(tables, torch, target) if table.archs is None else table.archs
    )
    archs = in_order(map(parse_arch, words(names)))
    example = json.dumps(toolkit.example_archs)
    if not archs:
        raise SettingsError(f"{target} has no architectures.", f"Set archs = {example}.")
    for arch in archs:
        if not isinstance(arch, toolkit.arch_type):
            raise SettingsError(
                f"{arch} is no architecture of {target}.", f"Write them like {example}."
            )
        compatibility.check_arch(tables, target, arch)
    return tuple(archs)


def _gcc(tables: Compatibility, target: Target, options: Options) -> int:
    newest = compatibility.toolkit_row(tables, target).newest_gcc
    if newest and options.gcc and options.gcc > newest:
        raise SettingsError(
            f"{target.accelerator.title} {dotted(target.version)} does not accept "
            f"gcc {options.gcc}.",
            f"Choose gcc {newest} or older for {target}.",
        )
    return options.gcc or min(_DEFAULT_GCC, newest or _DEFAULT_GCC)


def _torch_index(options: Options, on_pypi: str | None, target: Target, platform: Platform) -> str:
    if index := options.torch_index:
        if index.lower() in (PYPI, PYTORCH):
            return index.lower()
        if "://" not in index:
            raise SettingsError(f"torch-index must be {PYPI!r}, {PYTORCH!r} or a URL.")
        return index.replace("{target}", str(target))
    is_default_flavour = on_pypi and Target.parse(on_pypi) == target
    if not target.accelerator.is_gpu or (is_default_flavour and platform == LINUX):
        return PYPI
    return PYTORCH
