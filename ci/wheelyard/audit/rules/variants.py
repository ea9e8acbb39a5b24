"""A wheel with variants: each against its CPU level, and the whole against its parts."""

from collections.abc import Iterator
from dataclasses import replace

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from wheelyard.audit.declared import Declared
from wheelyard.audit.expectations import Expectations
from wheelyard.audit.facts.model import Wheel
from wheelyard.audit.findings import Code, Finding
from wheelyard.plan.cpu import cpu_levels
from wheelyard.plan.targets import merged_label
from wheelyard.wheel.variants import VARIANTS

View = tuple[Wheel, Declared, Expectations]


def part_views(wheel: Wheel, declared: Declared, wanted: Expectations) -> list[View]:
    """Each build within a merged wheel, as if it stood alone."""
    views = []
    for part in wheel.variants.parts:
        try:
            version = Version(wheel.name.version.public + (f"+{part.label}" if part.label else ""))
            torch = None if part.torch is None else SpecifierSet(part.torch)
        except (InvalidVersion, InvalidSpecifier):
            continue  # its files are then reported as belonging to no part
        binaries = {name: wheel.binaries[name] for name in part.files if name in wheel.binaries}
        view = replace(
            wheel, name=replace(wheel.name, version=version), binaries=binaries, damaged={}
        )
        views.append((view, Declared(view, torch), wanted.of_parts.get(part.label or "", wanted)))
    if not views or not wanted.torch:
        return views or [(wheel, declared, wanted)]
    fits = [_is_for_torch(view, wanted) for view in views]
    return [
        (view, own, replace(expected, torch=wanted.torch if fit or not any(fits) else None))
        for (view, own, expected), fit in zip(views, fits, strict=True)
    ]


def _is_for_torch(view: View, wanted: Expectations) -> bool:
    wheel, declared, _ = view
    assert wanted.torch
    is_flavour = wheel.cuda_majors <= wanted.torch.cuda_majors
    return is_flavour and (declared.torch or SpecifierSet()).contains(wanted.torch.version, True)


def check_variants(wheel: Wheel, declared: Declared, views: list[View]) -> Iterator[Finding]:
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
        served = {minor for _, own, _ in views for minor in own.torch_minors}
        if set(declared.torch_minors) - served:
            problem = f"It requires {declared.torch_text}, which is more than its variants serve"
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
