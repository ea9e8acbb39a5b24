"""What makes two compilations the same one, and when that cannot be known."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from wheelyard.compiler.command import INCLUDE_DIR, SOURCE_SUFFIXES, Compile
from wheelyard.compiler.config import LauncherConfig, absolute

NVCC_VARIABLES = (
    *("INCLUDES", "SYSTEM_INCLUDES", "LIBRARIES", "CUDAFE_FLAGS", "NVVM_FLAGS", "OCG_FLAGS"),
    *("PTXAS_FLAGS", "NVCC_CCBIN"),
)
_SEARCH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_HIPCC_VARIABLES = (
    *("HIPCC_COMPILE_FLAGS_APPEND", "HIP_PATH", "HIP_CLANG_PATH", "HIP_PLATFORM"),
    *("DEVICE_LIB_PATH", "HIP_DEVICE_LIB_PATH"),
)
_VARIABLES = (
    *(*_SEARCH_VARIABLES, "COMPILER_PATH", "GCC_EXEC_PREFIX"),
    *(*NVCC_VARIABLES, *_HIPCC_VARIABLES),
)
_HEADER_SUFFIXES = (
    *(".h", ".hh", ".hpp", ".hxx", ".h++", ".cuh", ".inc", ".inl", ".ipp", ".tcc", ".tpp"),
    *(".def", ".gch"),
)
_OUTPUT_FOLDER = re.compile(r"\..*|CMakeFiles|__pycache__|(lib|bdist)\.linux-.*|.*-info")
_HIDDEN_INPUT = re.compile(r"__(DATE|TIME|TIMESTAMP)__|\.incbin\b|\.include\s+\\\"")
# The key lists neither Python's headers nor quoted files that are not named like headers.
_ASKS_FOR_UNLISTED_FILE = re.compile(
    r"__has_include\s*\((?:[^)]*[Pp]y"
    rf'|\s*"(?![^"]*(?:{"|".join(map(re.escape, _HEADER_SUFFIXES))})")[^"]*")'
)


def command_digest(config: LauncherConfig, command: Compile) -> str:
    """The same for one compilation in any folder and for any Python."""
    # A macro's value reaches the object as it is, whatever path it holds.
    flags = [
        word if flag.name == "-D" else config.stable(word)
        for flag in command.flags
        for word in flag.words
    ]
    # With the place of the build folder, since relative paths can lead out of it.
    places = [os.getcwd(), os.path.dirname(config.roots.get("out", "")), command.source]
    return _digest([command.tool, [*map(config.stable, places)], flags])


def cache_key(config: LauncherConfig, command: Compile) -> str:
    """The store adds the content of every file that the compiler read."""
    return _digest(
        [
            config.identity,
            config.work if config.real_paths else None,
            command_digest(config, command),
            [config.stable(os.environ.get(name, "")) for name in _VARIABLES],
            sorted({config.stable(name) for name in _includable(config, command)}),
        ]
    )


def _includable(config: LauncherConfig, command: Compile) -> Iterator[str]:
    """A new header can hide an old one, or flip `__has_include`, though no input has changed."""
    searched = [os.environ.get(name, "") for name in _SEARCH_VARIABLES]
    searched += command.values(INCLUDE_DIR)
    folders = {absolute(each) for entry in searched for each in re.split("[:,]", entry) if each}
    # A folder that the command names counts even when it lies in one that is skipped.
    tops = {config.roots["src"], *(each for each in folders if not config.is_provided(each))}
    sources: dict[str, list[str]] = {}
    for top in tops:
        for folder, children, names in os.walk(top):
            children[:] = [
                name
                for name in children
                if not _OUTPUT_FOLDER.fullmatch(name) and os.path.join(folder, name) not in tops
            ]
            for name in names:
                if name.endswith(_HEADER_SUFFIXES) or ("." not in name and folder in folders):
                    yield os.path.join(folder, name)
                elif name.endswith(SOURCE_SUFFIXES):
                    sources.setdefault(name, []).append(os.path.join(folder, name))
    # A source file can only hide one of its own name, so most new ones cost no recompilation.
    yield from (path for paths in sources.values() if len(paths) > 1 for path in paths)


def unsafe_to_keep(config: LauncherConfig, inputs: Iterable[str], started_ns: int) -> str | None:
    """Why the listed inputs do not determine the object, if they do not."""
    for name in inputs:
        if config.is_provided(name):
            continue
        path = Path(name)
        if not path.is_file() or path.stat().st_ctime_ns > started_ns:
            return f"{path.name} changed during the compilation"
        if Path(f"{name}.gch").exists():
            return f"{path.name} is precompiled"
        text = path.read_text(errors="replace")
        if found := _HIDDEN_INPUT.search(text) or _ASKS_FOR_UNLISTED_FILE.search(text):
            return f"{path.name} uses {found[0]}"
    return None


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
