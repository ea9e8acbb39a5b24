"""The PEP 517 backend that cibuildwheel is given. It has wheelyard build the cell."""

from __future__ import annotations

import os
import subprocess
import sys
from typing import Any


def build_wheel(wheel_directory: str, *_: Any, **__: Any) -> str:
    exchange = os.environ["WHEELYARD_EXCHANGE"]
    command = [os.environ["WHEELYARD_PYTHON"], "-E", "-P", "-m", "wheelyard.build.container"]
    # These name this backend, and would hide the project's.
    env = {name: value for name, value in os.environ.items() if "PYPROJECT_HOOKS" not in name}
    subprocess.check_call([*command, exchange, sys.executable, wheel_directory], env=env)
    (name,) = (each for each in os.listdir(wheel_directory) if each.endswith(".whl"))
    return name
