"""Lists what an audit can find. The codes are stable, and docs/audit.md explains each."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass

from wheelyard.audit.names import demangled

_SHOWN, _LONGEST = 3, 110


class Code(enum.Enum):
    """Each value is the remedy."""

    ARCHIVE_DAMAGED = "Download or build it again. No installer can be trusted with this file."
    ARCHIVE_LIMIT = "Split the package, or leave out what inflates it, such as debug information."
    ARCHIVE_DUPLICATE = "Pack each file once. Appending to a wheel adds a second copy."
    ARCHIVE_PATH = "Pack relative paths with forward slashes, and no `..`."
    ARCHIVE_FEATURE = "Pack it with `wheel pack`, to a file rather than a pipe."
    NAME_INVALID = "Name it <project>-<version>-<python>-<abi>-<platform>.whl."
    METADATA_INVALID = "Correct the project's metadata, and build it with a current backend."
    METADATA_MISMATCH = "Set the name and version in the build. Never rename a wheel."
    TAGS_MISMATCH = "Let auditwheel or `wheel tags` set the tags. Never rename a wheel."
    RECORD_MISMATCH = "After changing a wheel's files, pack it with `wheel pack`."
    BINARY_DAMAGED = "Build it again, and check any step that strips or patches it."
    PLATFORM_UNREAD = "Check its binaries with that platform's own tools."
    PLATFORM_MACHINE = "Build it for the CPU and system in the tag, or tag it for what it is."
    PLATFORM_SYMBOL = "Build against an older glibc and libstdc++, or use a newer tag."
    EXECUTABLE_STACK = "Link it with -Wl,-z,noexecstack."
    PYTHON_ABI = "Build every module for the Pythons in the tag, or narrow the tag."
    ABI3_SYMBOL = "Define Py_LIMITED_API for the tag's Python, or drop the abi3 tag."
    RPATH_OUTSIDE = "Keep only entries that start with $ORIGIN."
    LIBRARY_MISSING = "Bundle it, require the package that has it, or list it in repair-exclude."
    LIBRARY_UNREACHABLE = "Add its folder to the RPATH, relative to $ORIGIN."
    LIBRARY_BUNDLED = "Exclude it from the repair: a second copy clashes with the user's own."
    SYMBOL_UNDEFINED = "Check that its source is compiled and in the sdist, or its library linked."
    TORCH_REQUIREMENT = "Require just the torch that it works with, such as torch==2.4.*."
    TORCH_SYMBOL = (
        "Build against that torch, or require the one that it was built against. For another "
        "flavour of torch, pass --torch-index."
    )
    TORCH_CXX11_ABI = "Set _GLIBCXX_USE_CXX11_ABI to torch.compiled_with_cxx11_abi()."
    GPU_MISSING = (
        "Compile every source file for those architectures. If that code is meant for some GPUs "
        "only, say so in only-for."
    )
    GPU_NONE = (
        "If the build has a switch such as FORCE_CUDA, set it in env. If it looks for .cu files, "
        "check that MANIFEST.in puts them in the sdist."
    )
    GPU_PTX_ONLY = "Add machine code for those GPUs, or tell their users which driver they need."
    GPU_UNREAD = "Check the architectures of those files by other means."
    GPU_LABEL = "Label it for what it is built with, or turn that off for this target in its env."
    CUDART_SHARED = "Link it with -lcudart rather than by file name, or drop static-cudart."
    CPU_LEVEL = "Drop the project's own -m flags. If the code checks CPUID itself, waive this."
    VARIANT_MISMATCH = "Merge the builds again, and leave the result as it is."
    SIZE_LIMIT = "Drop architectures or debug information, or pass nvcc -Xfatbin=-compress-all."
    PYPI_REFUSES = "Correct that, or publish the wheel on an index of your own."
    WAIVER_UNUSED = "Remove the waiver, or move it to the target that needs it."

    def __str__(self) -> str:
        return self.name.lower().replace("_", "-")


NOTHING_WAS_CHECKED = (Code.ARCHIVE_DAMAGED, Code.ARCHIVE_LIMIT, Code.NAME_INVALID)


class Severity(enum.StrEnum):
    ERROR = enum.auto()
    NOTE = enum.auto()
    WAIVED = enum.auto()


@dataclass(frozen=True)
class Finding:
    code: Code
    file: str
    problem: str
    items: tuple[str, ...] = ()
    """These are the symbols, kernels or paths concerned."""
    severity: Severity = Severity.ERROR
    waiver: str | None = None

    @property
    def message(self) -> str:
        return f"{self.problem}: {some(self.items)}" if self.items else self.problem


def readable(symbols: Iterable[str]) -> tuple[str, ...]:
    """Demangles the symbols, and puts the shortest first, since those say the most in a line."""
    return tuple(sorted(set(map(demangled, symbols)), key=lambda name: (len(name), name)))


def some(items: tuple[str, ...]) -> str:
    shown = [each if len(each) <= _LONGEST else f"{each[:_LONGEST]}…" for each in items[:_SHOWN]]
    return "; ".join(shown) + (f"; and {len(items) - _SHOWN} more" if items[_SHOWN:] else "")


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" + "s" * (number != 1)
