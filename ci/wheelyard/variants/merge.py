"""Makes one wheel of several builds of one release."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelyard.audit.expectations import Expectations
from wheelyard.audit.facts.elf import read_elf
from wheelyard.audit.facts.model import Wheel
from wheelyard.audit.rules.tags import strictest_policy
from wheelyard.audit.wheel import audit_wheel
from wheelyard.errors import CheckError, SettingsError
from wheelyard.files import replacing
from wheelyard.plan.compatibility import listed
from wheelyard.plan.cpu import BASELINE, cpu_levels
from wheelyard.plan.targets import Target, label_targets, label_torch, merged_label, require_short
from wheelyard.plan.versions import allowed_minors, dotted
from wheelyard.variants.assembly import (
    Build,
    assemble,
    distinguishing,
    helpers_of,
    module_of,
    refuse_loading_by_path,
)
from wheelyard.wheel.archive import MemberReader, open_archive
from wheelyard.wheel.distribution import STAMP, stamp
from wheelyard.wheel.metadata import (
    joined_metadata,
    platform_machine,
    relabelled,
    split_metadata,
    with_stem,
)
from wheelyard.wheel.variants import VARIANTS, Part, Variants
from wheelyard.wheel.writer import Content, Packed, contents, write_wheel

# The label in the names of the .dist-info and .data folders is set last.
_STEM = "merged"
_INFO = f"{_STEM}.dist-info"
_REWRITTEN = [f"{_INFO}/{name}" for name in ("METADATA", "WHEEL", "top_level.txt", STAMP, VARIANTS)]
_COMBINED = ("Version:", "Requires-Dist:", "Provides-Extra:", "Dynamic:")
_PATCHES = range(4)


@dataclass(frozen=True)
class _Input:
    wheel: Wheel
    files: dict[str, Packed]
    """The loaders of an earlier merge are left out."""
    parts: list[Part]
    builds: list[tuple[str, Build]]
    """This has every build of every module."""


def merge_wheels(paths: Sequence[Path], folder: Path) -> Path:
    """Returns the new wheel. The order of `paths` does not matter."""
    if len({path.resolve() for path in paths}) < 2:
        raise SettingsError("A merge takes at least two wheels.")
    with ExitStack() as stack:
        inputs: list[_Input] = []
        for path in sorted(dict.fromkeys(paths), key=lambda path: (path.name, path)):
            inputs.append(_read(stack, path, sum(len(each.parts) for each in inputs)))
        wheels = [each.wheel for each in inputs]
        require_alike(wheels)
        parts = [part for each in inputs for part in each.parts]
        conditions = [part.torch for part in parts if part.torch is not None]
        metadata = merged_metadata(wheels, any_torch_of(conditions) if conditions else None)
        files = _merged_files(inputs, parts) | _info_files(inputs)
        label = merged_label(part.label for part in parts)
        require_short(label)
        name, renamed = relabelled(narrowest(wheels).name.text, files, metadata, label)
        if any((folder / name).resolve() == path.resolve() for path in paths):
            raise SettingsError(
                f"The merged wheel would replace {folder / name}.", "Choose another folder."
            )
        with replacing(folder / name) as draft:
            write_wheel(draft, renamed)
    return folder / name


def _read(stack: ExitStack, path: Path, first_part: int) -> _Input:
    wheel = audit_wheel(path, Expectations(), binaries=False, gpu=False).passed_wheel()
    for name, reason in wheel.damaged.items():
        raise CheckError(f"{name} in {path.name} is damaged. {reason}")
    files = contents(stack.enter_context(open_archive(path)))
    parts = list(wheel.variants.parts or [_part_of(wheel)])
    builds = [
        (with_stem(module, _STEM), replace(build, part=part, part_number=first_part + number))
        for number, part in enumerate(parts)
        for name in part.files
        if (module := module_of(name, wheel.binaries[name]))
        for build in _builds(wheel, name, files[name], number)
    ]
    loaders = {f"{module}.py" for module in wheel.variants.modules}
    own = {with_stem(name, _STEM): each for name, each in files.items() if name not in loaders}
    return _Input(wheel, own, parts, builds)


def _builds(wheel: Wheel, name: str, content: Packed, part: int) -> list[Build]:
    """Returns several builds if this file already serves several CPU levels."""
    listed_as = [each for variants in wheel.variants.modules.values() for each in variants]
    levels = [each.cpu for each in listed_as if each.file == name and each.part in (None, part)]
    helpers = [wheel.binaries[each] for each in helpers_of(name, wheel)]
    return [
        Build(name, content, wheel.binaries[name], cpu, helpers=helpers) for cpu in levels or [None]
    ]


def _part_of(wheel: Wheel) -> Part:
    label = wheel.name.version.local
    targets = [*filter(_is_target, label_targets(label) if label else ())]
    targets = targets or list(map(str, wheel.toolkits))
    conditions = "" if wheel.torch is None and wheel.links_torch else wheel.torch
    if (minor := label_torch(label or "")) and len(wheel.torch_minors) != 1:
        conditions = f"=={minor}.*"
    return Part(
        label=label,
        target=targets[0] if len(targets) == 1 else None,
        torch=None if conditions is None else str(conditions),
        files=tuple(wheel.binaries),
    )


def _is_target(text: str) -> bool:
    with suppress(SettingsError):
        return bool(Target.parse(text, major_suffices=True))
    return False


def _modules_with_variants(
    inputs: Sequence[_Input], parts: Sequence[Part]
) -> dict[str, list[Build]]:
    builds: dict[str, list[Build]] = defaultdict(list)
    for module, build in (each for one in inputs for each in one.builds):
        builds[module].append(build)
    modules = {
        module: _told_apart(found)
        for module, found in builds.items()
        if len({each.content.hash for each in found}) > 1 or any(each.cpu for each in found)
    }
    differ_by_cpu = any(modules[module] != builds[module] for module in modules)
    # A module that only some inputs have needs a loader too, if it suits less than the whole does.
    for module in builds.keys() - modules.keys():
        found = builds[module]
        if (
            differ_by_cpu
            and len(found) < len(parts)
            and (level := _lowest_level(found[0])) != BASELINE
        ):
            modules[module] = [replace(each, cpu=level) for each in found]
        elif found[0].binary.links_torch and {each.part and each.part.torch for each in found} != {
            each.torch for each in parts
        }:
            modules[module] = found
    return dict(sorted(modules.items()))


def _merged_files(inputs: Sequence[_Input], parts: Sequence[Part]) -> dict[str, Content]:
    modules = _modules_with_variants(inputs, parts)
    replaced = {with_stem(each.path, _STEM) for builds in modules.values() for each in builds}
    shared = dict(_shared_files(inputs, replaced))
    refuse_loading_by_path(shared, modules, [each.wheel for each in inputs])
    files, listed_modules = assemble(inputs[0].wheel.name.project, modules)
    new_parts = []
    for number, part in enumerate(parts):
        kept = {with_stem(name, _STEM) for name in part.files} - replaced
        own = {
            each.file
            for variants in listed_modules.values()
            for each in variants
            if each.part == number
        }
        new_parts.append(msgspec.structs.replace(part, files=tuple(sorted(kept | own))))
    description = Variants(parts=tuple(new_parts), modules=listed_modules).encode()
    return {**shared, **files, f"{_INFO}/{VARIANTS}": description}


def _shared_files(inputs: Sequence[_Input], replaced: set[str]) -> Iterator[tuple[str, Packed]]:
    first: dict[str, tuple[Packed, _Input]] = {}
    for one in inputs:
        for name, content in one.files.items():
            if name in replaced or name in _REWRITTEN:
                continue
            other, owner = first.setdefault(name, (content, one))
            if other.hash == content.hash:
                yield name, other
            elif name.startswith(f"{_INFO}/sboms/"):  # each lists what was bundled with its build
                yield (
                    name.replace(
                        "/sboms/", f"/sboms/{hashlib.sha256(content.read()).hexdigest()[:8]}-"
                    ),
                    content,
                )
            else:
                is_library = content.member.name in one.wheel.binaries
                raise CheckError(
                    f"{content.member.name} differs between {owner.wheel.name.text} and "
                    f"{one.wheel.name.text}.",
                    "It is no Python module, so whatever loads it by its name would pass the "
                    "loader by. "
                    "Link it into the module, or if only Python loads it, give it a PyInit "
                    "function."
                    if is_library
                    else "Only native modules may differ. Make that file the same in every build.",
                )


def _told_apart(builds: list[Build]) -> list[Build]:
    """Builds that nothing else tells apart may be for different CPUs, which their code shows."""
    if _has_twins(builds) and builds[0].binary.system == "linux":
        builds = [replace(each, cpu=each.cpu or _lowest_level(each)) for each in builds]
    if _has_twins(builds):
        labels = listed(sorted({(each.part and each.part.label) or "no label" for each in builds}))
        raise CheckError(
            f"{builds[0].path} differs between builds that are for the same torch, GPU stack and "
            f"CPU level ({labels}).",
            "Each wheel must say what it is for, in its label or its requirement on torch.",
        )
    return builds


def _has_twins(builds: list[Build]) -> bool:
    contents_by_name = defaultdict(set)
    for build, words in zip(builds, distinguishing(builds), strict=True):
        contents_by_name[tuple(words.values())].add(build.content.hash)
    return any(len(each) > 1 for each in contents_by_name.values())


def _lowest_level(build: Build) -> str:
    reader = MemberReader(build.content.archive, build.content.member)
    used = read_elf(reader.file, gpu=False, instructions=True).extensions
    for name, level in cpu_levels(build.binary.machine).items():
        if used.keys() <= {each.name for each in level.features}:
            return name
    raise CheckError(f"{build.path} uses instructions that no CPU level has: {listed(used)}.")


def _info_files(inputs: Sequence[_Input]) -> dict[str, Content]:
    def texts(name: str) -> list[bytes | None]:
        found = (each.files.get(f"{_INFO}/{name}") for each in inputs)
        return [each.read() if each else None for each in found]

    files: dict[str, Content] = {
        f"{_INFO}/WHEEL": narrowest([each.wheel for each in inputs]).texts["WHEEL"]
    }
    if names := sorted({name for text in texts("top_level.txt") for name in (text or b"").split()}):
        files[f"{_INFO}/top_level.txt"] = b"\n".join([*names, b""])
    if any(stamps := set(texts(STAMP))):
        files[f"{_INFO}/{STAMP}"] = (len(stamps) == 1 and stamps.pop()) or stamp(None)
    return files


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
    """Returns the wheel whose platform tag promises least, which is then true of them all."""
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
    """Keeps a requirement even if only some of the wheels have it."""
    merged: dict[tuple[str, str], list[Requirement]] = {}
    extras: set[str] = set()
    for wheel in wheels:
        own: dict[tuple[str, str], list[Requirement]] = defaultdict(list)
        for each in wheel.metadata.requirements:
            name = canonicalize_name(each.name)
            if name != "torch" or each not in wheel.installed_with:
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
