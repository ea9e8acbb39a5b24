"""Loads the native files of an installed wheel: `load_modules.py REQUEST.json`.

Each file gets a process of its own, so that a crash names its cause. Results go to
`REQUEST.json.<number>`. This runs in every Python that a cell can have, from 3.8 on.
"""

from __future__ import annotations

import ctypes
import importlib
import importlib.util
import json
import os
import sys
from pathlib import Path


def _load(path: str, module: str | None) -> tuple[str, str]:
    """The step that failed and its error, or two empty strings."""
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


def main(request_path: str) -> None:
    request = json.loads(Path(request_path).read_text())
    sys.path.insert(0, request["site"])
    if request["torch"]:
        importlib.import_module("torch")
    for number, (path, module) in enumerate(request["files"]):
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


if __name__ == "__main__":
    main(sys.argv[1])
