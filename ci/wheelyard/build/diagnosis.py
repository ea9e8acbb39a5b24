"""Picks the cause out of a failed build's output, and says what to do about it."""

import glob
import re
from pathlib import Path

from wheelyard.errors import BuildError

_COMPILER_ERROR = re.compile(
    r"(^\S+(\(\d+\)|:\d+)?: (fatal |catastrophic )?error\b|^(nvcc|ptxas|nvlink)\b.* (fatal|error)"
    r"|undefined reference|multiple definition|cannot find -l|^CMake Error|was killed$)"
)
_EXCEPTION = re.compile(r"[\w.]*(Error|Exception)\b|error: |ninja: error")
_MISSING_FILE = re.compile(
    r"error: (\S+): No such file|No such file or directory: '([^']+)'"
    r"|cannot open source file \"([^\"]+)\"|'([^']+)', needed by"
)
_CONTEXT_LINES = 3
_SHOWN_LINES = 20


def explain(output: str, checkout: Path, built_from: Path) -> BuildError:
    cause = _cause(output)  # the rest may hold harmless complaints about missing files
    return BuildError(f"The project's build failed:\n{cause}", _remedy(cause, checkout, built_from))


def _cause(output: str) -> str:
    lines = output.strip().splitlines()
    shown: dict[int, str] = {}
    for number, line in enumerate(lines):
        if _COMPILER_ERROR.search(line):
            shown[number] = line
            for after, context in enumerate(lines[number + 1 :][:_CONTEXT_LINES], number + 1):
                if not context.startswith(" "):
                    break
                shown[after] = context
    if shown:
        return "\n".join(list(shown.values())[:_SHOWN_LINES])
    raised = [number for number, line in enumerate(lines) if _EXCEPTION.match(line)]
    first = next((number for number in raised if lines[number].startswith("ninja")), None)
    if first is not None:
        return lines[first]
    return "\n".join(lines[raised[-1] :][:_SHOWN_LINES] if raised else lines[-_SHOWN_LINES:])


def _remedy(output: str, checkout: Path, built_from: Path) -> str:
    if missing := _MISSING_FILE.search(output):
        name = next(filter(None, missing.groups())).removeprefix(f"{built_from}/")
        if left_out := _left_out(name, checkout, built_from):
            return (
                f"{left_out} is in the checkout but not in the sdist, which wheels are built "
                f"from. Add `include {left_out}` to MANIFEST.in (or to your backend's list of "
                "sdist files), and check that git does not ignore it. To build from the checkout "
                "instead, set sdist = false."
            )
        return f"If {name} comes from a library, add its conda-forge package to toolchain-packages."
    if module := re.search(r"ModuleNotFoundError: No module named '(\w+)", output):
        return f"Add the package that provides {module[1]} to build-requires."
    if library := re.search(r"cannot find -l([\w+.-]+\w)", output):
        return f"Add the conda-forge package that has lib{library[1]} to toolchain-packages."
    if re.search(r"was killed$|Killed|signal 9|out of memory", output, re.MULTILINE):
        return "The compiler seems to have run out of memory. Raise memory-per-job."
    return "Fix that and run the same command again. Files that did compile are cached."


def _left_out(name: str, checkout: Path, built_from: Path) -> Path | None:
    tail = tuple(part for part in Path(name).parts if part != "..")
    for path in sorted(checkout.rglob(glob.escape(Path(name).name))):
        relative = path.relative_to(checkout)
        is_source = not relative.parts[0].startswith(".") and relative.parts[0] != "build"
        if (
            is_source
            and relative.parts[-len(tail) :] == tail
            and not (built_from / relative).exists()
        ):
            return relative
    return None
