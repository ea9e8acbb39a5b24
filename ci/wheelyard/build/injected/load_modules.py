"""Loads the native files of an installed wheel: `load_modules.py REQUEST.json`.

Each file gets a process of its own, so that a crash names its cause. Results go to
`REQUEST.json.<number>`, and what a file registers with the CUDA runtime to
`REQUEST.json.<number>.registered`. This runs in every Python that a cell can have, from 3.8 on.
"""

from __future__ import annotations

import ctypes
import importlib
import importlib.util
import json
import os
import subprocess
import sys
import traceback
from ctypes import CFUNCTYPE, c_char_p, c_void_p
from pathlib import Path
from typing import Any

_NAMING = CFUNCTYPE(None, c_void_p, c_void_p, c_void_p, c_char_p)
_LINKED = 2


class _Wrapper(ctypes.Structure):
    _fields_ = (("magic", ctypes.c_int), ("version", ctypes.c_int), ("code", c_void_p))


def _load(path: str, module: str | None) -> tuple[str, str]:
    """Returns the step that failed and its error, or two empty strings."""
    step = "link"
    try:
        ctypes.CDLL(path, os.RTLD_NOW)
        step = "import"
        if module:
            # By path, so that the package's own dependencies need not be installed.
            spec = importlib.util.spec_from_file_location(module, path)
            assert spec
            assert spec.loader
            spec.loader.exec_module(importlib.util.module_from_spec(spec))
    except Exception as error:
        return step, f"{type(error).__name__}: {error}"
    return "", ""


def _import_with_package(module: str) -> bool:
    """A package may load other libraries first, which its module then relies on."""
    try:
        importlib.import_module(module)
    except Exception:
        return False
    return True


def _registered(
    library: str, stand_in: str, patchelf: str
) -> list[tuple[str, int, bool, list[str]]]:
    """Returns each piece of GPU code: its file, its offset, whether nvlink made it, and its names.

    The library is loaded with functions of this script in the place of the CUDA runtime's.
    """
    names: dict[int, list[str]] = {}

    def register_code(wrapper: int) -> int:
        names[wrapper] = []
        return wrapper  # as the handle

    register_name = _NAMING(lambda handle, _, __, name: names[handle].append(name.decode()))
    functions: dict[str, Any] = {
        "__cudaRegisterFatBinary": CFUNCTYPE(c_void_p, c_void_p)(register_code),
        "__cudaRegisterFatBinaryEnd": CFUNCTYPE(None)(lambda: None),
        "__cudaRegisterFunction": register_name,
        "__cudaRegisterVar": register_name,
        "__cudaRegisterManagedVar": register_name,
    }
    # The stand-in holds only these addresses. With RTLD_DEEPBIND, what it loads looks there first.
    symbols = [
        f"--defsym={prefix}{name}={ctypes.cast(function, c_void_p).value}"
        for name, function in functions.items()
        for prefix in ("", "__wrap_")
    ]
    subprocess.check_call(["as", os.devnull, "-o", f"{stand_in}.o"])
    subprocess.check_call(
        ["ld", "-shared", "-znoexecstack", *symbols, f"{stand_in}.o", "-o", stand_in]
    )
    subprocess.check_call([patchelf, "--add-needed", library, stand_in])
    ctypes.CDLL(stand_in, os.RTLD_LAZY | os.RTLD_DEEPBIND)
    wrappers = [(_Wrapper.from_address(address), each) for address, each in names.items()]
    return [(*_place_of(at.code), at.version == _LINKED, each) for at, each in wrappers]


def _place_of(address: int) -> tuple[str, int]:
    for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines():
        span, _, offset, _, _, *file = line.split(maxsplit=5)
        start, end = (int(each, 16) for each in span.split("-"))
        if start <= address < end:
            return "".join(file), address - start + int(offset, 16)
    return "", 0


def main(request_path: str) -> None:
    request = json.loads(Path(request_path).read_text())
    sys.path.insert(0, request["site"])
    if request["torch"]:
        importlib.import_module("torch")
    for number, (path, module, watched) in enumerate(request["files"]):
        result = Path(f"{request_path}.{number}")
        if os.fork() == 0:
            step, error = _load(path, module)
            if error and module and _import_with_package(module):
                step = error = ""
            result.write_text(json.dumps([step, error]))
            os._exit(0)
        _, status = os.wait()
        if not result.exists():
            result.write_text(json.dumps(["crash", f"it ended Python (wait status {status})"]))
        if watched and os.fork() == 0:
            try:
                found = _registered(watched, f"{result}.so", request["patchelf"])
                Path(f"{result}.registered").write_text(json.dumps(found))
            except Exception:
                traceback.print_exc()
            os._exit(0)
        elif watched:
            os.wait()


if __name__ == "__main__":
    main(sys.argv[1])
