"""Checks each variant against its CPU level, and a merged wheel against its parts."""

from collections.abc import Iterator
from dataclasses import replace

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from wheelyard.audit.expectations import Expectations, TorchFacts
from wheelyard.audit.facts.model import Wheel
from wheelyard.audit.findings import Code, Finding
from wheelyard.plan.cpu import cpu_levels
from wheelyard.plan.targets import merged_label
from wheelyard.plan.versions import allows_torch
from wheelyard.wheel.variants import VARIANTS

View = tuple[Wheel, Expectations]


def part_views(wheel: Wheel, wanted: Expectations) -> list[View]:
    """Returns each build within a merged wheel, as if it stood alone."""
    views = []
    for part in wheel.variants.parts:
        try:
            version = Version(wheel.name.version.public + (f"+{part.label}" if part.label else ""))
            torch = None if part.torch is None else SpecifierSet(part.torch)
        except (InvalidVersion, InvalidSpecifier):
            continue  # its files are then reported as belonging to no part
        binaries = {name: wheel.binaries[name] for name in part.files if name in wheel.binaries}
        name = replace(wheel.name, version=version)
        view = replace(wheel, name=name, binaries=binaries, damaged={}, torch_of_part=torch)
        views.append((view, wanted.of_parts.get(part.label or "", wanted)))
    if not views or not wanted.torch:
        return views or [(wheel, wanted)]
    fits = [_is_for_torch(view, wanted.torch) for view, _ in views]
    return [
        (view, replace(expected, torch=wanted.torch if fit or not any(fits) else None))
        for (view, expected), fit in zip(views, fits, strict=True)
    ]


def _is_for_torch(wheel: Wheel, torch: TorchFacts) -> bool:
    return wheel.toolkits <= torch.toolkits and allows_torch(wheel.torch, torch.version)


def check_variants(wheel: Wheel, views: list[View]) -> Iterator[Finding]:
    path, names = wheel.info_path(VARIANTS), {member.name for member in wheel.members}
    listed = {each.file for variants in wheel.variants.modules.values() for each in variants}
    loaders = {f"{module}.py" for module in wheel.variants.modules}
    if absent := sorted((listed - wheel.binaries.keys()) | (loaders - names)):
        yield Finding(Code.VARIANT_MISMATCH, path, "It lists what the wheel lacks", tuple(absent))
    if orphans := sorted(
        wheel.binaries.keys() - {name for view in views for name in view[0].binaries}
    ):
        yield Finding(Code.VARIANT_MISMATCH, path, "No part has", tuple(orphans))
    if wheel.variants.parts:
        label = merged_label(part.label for part in wheel.variants.parts)
        if wheel.name.version.local not in (None, label):
            yield Finding(Code.VARIANT_MISMATCH, path, f"Its parts make the label {label}")
        served = {minor for own, _ in views for minor in own.torch_minors}
        if set(wheel.torch_minors) - served:
            problem = f"It requires {wheel.torch_text}, which is more than its variants serve"
            yield Finding(Code.TORCH_REQUIREMENT, wheel.info_path("METADATA"), problem)
    for name, level in wheel.variants.cpu_levels.items():
        if binary := wheel.binaries.get(name):
            known = cpu_levels(binary.machine).get(level)
            allowed = {each.name for each in known.features} if known else set()
            beyond = [
                f"{each} ({example})"
                for each, example in binary.extensions.items()
                if each not in allowed
            ]
            if beyond:
                yield Finding(
                    Code.CPU_LEVEL, name, f"It is the {level} variant, but uses", tuple(beyond)
                )
