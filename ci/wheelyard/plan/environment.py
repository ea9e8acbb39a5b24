"""Checks the settings `env` and `pass-env` for reserved names, and fills in placeholders."""

import re
from collections.abc import Iterable, Mapping

from wheelyard.credentials import is_for_publishing
from wheelyard.errors import SettingsError, nearest

PLACEHOLDERS = (
    "archs",
    "cmake_archs",
    "cpu_level",
    "cuda",
    "cuda_home",
    "cxx11_abi",
    "jobs",
    "python",
    "target",
    "toolchain",
    "torch",
    "version",
)
_RESERVED = {
    "CC": "gcc",
    "CXX": "gcc",
    "CUDA_HOME": "toolkit",
    "CUDA_PATH": "toolkit",
    "CUDACXX": "toolkit",
    "PYTORCH_NVCC": "toolkit",
    "PATH": "toolchain-packages",
    "PYTHONPATH": "build-requires",
    "TORCH_CUDA_ARCH_LIST": "archs",
    "PYTORCH_ROCM_ARCH": "archs",
    "ROCM_HOME": "toolkit",
}
_PLACEHOLDER = re.compile(r"\{(\{\w+\})\}|\{(\w+)\}")


def check_passed(names: Iterable[str]) -> None:
    for name in filter(is_for_publishing, names):
        raise SettingsError(
            f"pass-env names {name}, which only an upload gets.",
            "Give builds and tests a token of their own, under another name.",
        )


def check_env(env: Mapping[str, str]) -> None:
    for name, value in env.items():
        if not name or "=" in name or "\0" in name + value:
            raise SettingsError(f"env.{name!r} cannot be an environment variable.")
        if name in _RESERVED:
            raise SettingsError(
                f"env.{name} would bypass the cell's toolchain.",
                f"Use the {_RESERVED[name]!r} setting instead.",
            )
        for unknown in _used(value).difference(PLACEHOLDERS):
            raise SettingsError(
                f"env.{name} holds the unknown placeholder {{{unknown}}}.",
                f"{nearest(unknown, PLACEHOLDERS)} To keep the braces, double them.",
            )


def expand_env(env: Mapping[str, str], values: Mapping[str, str]) -> dict[str, str]:
    """Fills in placeholders. A variable that needs a value not known yet is left out."""
    return {
        name: _PLACEHOLDER.sub(lambda match: match[1] or values[match[2]], value)
        for name, value in env.items()
        if _used(value) <= values.keys()
    }


def _used(value: str) -> set[str]:
    return {name for _, name in _PLACEHOLDER.findall(value) if name}
