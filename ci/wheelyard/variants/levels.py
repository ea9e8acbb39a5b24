"""Puts a project's builds for several CPU levels into one wheel."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from wheelyard.audit.facts.model import Wheel
from wheelyard.audit.facts.reader import read_wheel
from wheelyard.errors import CheckError, SettingsError, nearest
from wheelyard.plan.cpu import CpuLevel
from wheelyard.variants.assembly import (
    Build,
    assemble,
    helpers_of,
    module_of,
    refuse_loading_by_path,
)
from wheelyard.wheel.archive import open_archive
from wheelyard.wheel.metadata import WheelName, installed_path
from wheelyard.wheel.variants import VARIANTS, Variants
from wheelyard.wheel.writer import Content, contents, write_wheel


def combine_levels(
    built: Mapping[CpuLevel, Path], wanted: Mapping[str, Sequence[CpuLevel]], folder: Path
) -> Path:
    """The lowest level's wheel gives all files but the variants of the `wanted` modules."""
    lowest = min(built)
    with ExitStack() as stack:
        wheels = {
            level: read_wheel(path, WheelName.parse(path.name), gpu=False)
            for level, path in built.items()
        }
        files = {
            level: contents(stack.enter_context(open_archive(path)))
            for level, path in built.items()
        }
        paths = _modules(wheels[lowest])
        for name in wanted.keys() - paths.keys():
            raise SettingsError(
                f"cpu-levels names {name}, which the build does not make.", nearest(name, paths)
            )
        # Without a baseline, the others were built for that level too, and the loader says so.
        levels = {**{name: [lowest] for name in paths if lowest.rank}, **wanted}
        modules = {}
        for name, own in levels.items():
            module, path = paths[name]
            for level in own:
                _require_same_helpers(path, wheels[level], wheels[lowest])
            modules[module] = [
                Build(path, files[each][path], wheels[each].binaries[path], each.name)
                for each in own
            ]
        replaced = {paths[name][1] for name in levels}
        kept = {name: each for name, each in files[lowest].items() if name not in replaced}
        for level in built:
            _require_same_data(level, wheels[level], wheels[lowest])
        refuse_loading_by_path(kept, modules, [wheels[lowest]])
        variants, listed = assemble(wheels[lowest].name.project, modules)
        result: dict[str, Content] = {**kept, **variants}
        result[wheels[lowest].info_path(VARIANTS)] = Variants(modules=listed).encode()
        folder.mkdir()
        write_wheel(folder / built[lowest].name, result)
    return folder / built[lowest].name


def _modules(wheel: Wheel) -> dict[str, tuple[str, str]]:
    """Maps the name that imports each module to its path without a suffix, and with it."""
    return {
        (installed_path(module) or module).replace("/", "."): (module, path)
        for path, binary in wheel.binaries.items()
        if (module := module_of(path, binary))
    }


def _require_same_helpers(path: str, wheel: Wheel, base: Wheel) -> None:
    if path not in wheel.binaries:
        raise CheckError(f"The build makes {path} for some CPU levels only.")
    for helper in helpers_of(path, wheel):
        if wheel.hashes[helper] != base.hashes.get(helper):
            raise CheckError(
                f"{path} needs {helper}, which differs between CPU levels and has only one name.",
                "Link that library into the module statically.",
            )


def _require_same_data(level: CpuLevel, wheel: Wheel, base: Wheel) -> None:
    for name, hashed in wheel.hashes.items():
        may_differ = name in base.binaries or name == wheel.info_path("RECORD")
        if not may_differ and hashed != base.hashes.get(name):
            raise CheckError(
                f"The build for {level.name} makes its own {name}.",
                "Only native modules may differ between CPU levels.",
            )
