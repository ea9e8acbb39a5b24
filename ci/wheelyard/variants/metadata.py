"""The metadata of a merged wheel: only what is true of the whole."""

from collections import defaultdict
from collections.abc import Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelyard.audit.declared import Declared, allowed_minors, platform_machine
from wheelyard.audit.facts.model import Wheel
from wheelyard.audit.rules.platform import strictest_policy
from wheelyard.errors import CheckError
from wheelyard.plan.compatibility import listed
from wheelyard.plan.versions import dotted
from wheelyard.wheel.metadata import joined_metadata, split_metadata

_COMBINED = ("Version:", "Requires-Dist:", "Provides-Extra:", "Dynamic:")
_PATCHES = range(4)


def require_alike(wheels: Sequence[Wheel]) -> None:
    def facts(wheel: Wheel) -> dict[str, str]:
        name, platform = wheel.name, wheel.name.platforms[0]
        family = (
            "Windows" if platform.startswith("win") else "musl" if "musl" in platform else "Linux"
        )
        return {
            "name": name.project,
            "public version": name.version.public,
            "Python tag": listed(sorted({f"{tag.interpreter}-{tag.abi}" for tag in name.tags})),
            "platform": f"{family} on {platform_machine(platform)}"
            if platform != "any"
            else platform,
            "label": "one" if name.version.local else "none",
        }

    first = facts(wheels[0])
    for other in wheels[1:]:
        for subject, value in facts(other).items():
            if value != first[subject]:
                raise CheckError(
                    f"The wheels differ in their {subject}: {wheels[0].name.text} has "
                    f"{first[subject]}, "
                    f"and {other.name.text} has {value}.",
                    "Only builds of one release, for one Python and platform, can be merged.",
                )


def narrowest(wheels: Sequence[Wheel]) -> Wheel:
    """The one whose platform tag promises least, which is then true of them all."""
    return max(wheels, key=lambda wheel: strictest_policy(wheel).glibc or (99,))


def any_torch_of(conditions: Sequence[str]) -> str:
    """Requirements have no "or", so this gives a range and its gaps."""
    if len(set(conditions)) == 1:
        return conditions[0]
    sets = [SpecifierSet(each) for each in conditions]
    if any(each.operator == "==" and each.prereleases for one in sets for each in one):
        raise CheckError(
            f"No one requirement on torch holds the pre-releases {listed(conditions)}."
        )
    minors = sorted({minor for each in sets for minor in allowed_minors(each)})
    if not minors:
        raise CheckError(f"No version of torch meets {listed(conditions)}.")
    is_open = any(each.contains("99") for each in sets)
    parts = [f">={dotted(minors[0])}", *[f"<{minors[-1][0]}.{minors[-1][1] + 1}"] * (not is_open)]
    for minor in allowed_minors(SpecifierSet(",".join(parts))):
        patches = (dotted((*minor, patch)) for patch in _PATCHES)
        refused = [version for version in patches if not any(version in each for each in sets)]
        parts += [f"!={each}" for each in refused] if minor in minors else [f"!={dotted(minor)}.*"]
    return str(SpecifierSet(",".join(parts)))


def merged_metadata(wheels: Sequence[Wheel], torch: str | None) -> bytes:
    split = [split_metadata(wheel.texts["METADATA"]) for wheel in wheels]
    fixed = [[line for line in headers if not line.startswith(_COMBINED)] for headers, _ in split]
    for wheel, own, (_, body) in zip(wheels, fixed, split, strict=True):
        differing = sorted({line.partition(":")[0] for line in {*own} ^ {*fixed[0]}})
        if differing or body != split[0][1]:
            raise CheckError(
                f"{wheels[0].name.text} and {wheel.name.text} differ in METADATA: "
                f"{listed(differing or ['the description'])}."
            )
    lines = (line for headers, _ in split for line in headers)
    added = dict.fromkeys(line for line in lines if line.startswith(_COMBINED[2:]))
    requirements = [f"Requires-Dist: {each}" for each in _requirements(wheels, torch)]
    version = f"Version: {wheels[0].name.version}"
    return joined_metadata(
        [*fixed[0][:2], version, *fixed[0][2:], *added, *requirements], split[0][1]
    )


def _requirements(wheels: Sequence[Wheel], torch: str | None) -> list[str]:
    """One that only some of the wheels have is kept."""
    merged: dict[tuple[str, str], list[Requirement]] = {}
    extras: set[str] = set()
    for wheel in wheels:
        declared = Declared(wheel)
        own: dict[tuple[str, str], list[Requirement]] = defaultdict(list)
        for each in declared.requirements:
            name = canonicalize_name(each.name)
            if name != "torch" or each not in declared.installed_with:
                own[name, str(each.marker or "")].append(each)
            elif each.url:
                raise CheckError(
                    f"{wheel.name.text} requires {each}, and the loader needs a version."
                )
            else:
                extras |= each.extras
        for key, requirements in own.items():
            if {*merged.setdefault(key, requirements)} != {*requirements}:
                raise CheckError(
                    f"One wheel requires {listed(merged[key])}, and {wheel.name.text} requires "
                    f"{listed(requirements)}.",
                    "One wheel cannot require both. Give the builds the same requirement.",
                )
    kept = [str(each) for requirements in merged.values() for each in requirements]
    on_torch = Requirement(f"torch[{','.join(extras)}]{torch or ''}")
    return kept + [str(on_torch)] * (torch is not None)
