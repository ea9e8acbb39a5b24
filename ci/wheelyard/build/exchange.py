"""What passes between wheelyard on the host and wheelyard in cibuildwheel's container."""

import msgspec

from wheelyard.build.load_check import Loaded
from wheelyard.compiler.config import Event
from wheelyard.plan.matrix import Comparing

ORDER = "order.json"
SERVING = "serving"
"""This folder has the wheels that earlier cells built."""


class Order(msgspec.Struct, kw_only=True):
    project: str
    """Within the checkout."""
    package: str
    platform: str
    cells: dict[str, str]
    """By the ABI tag of each one's Python."""
    source: str | None
    plain: bool
    comparing: Comparing
    served: dict[str, tuple[str, str]] = {}
    """For a cell that an earlier wheel serves, this has that wheel's cell and its file name."""


class Result(msgspec.Struct, kw_only=True):
    seconds: float
    wheel: str | None
    loaded: Loaded | None
    events: list[Event]
    error: str | None
