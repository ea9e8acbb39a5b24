"""What passes between wheelyard on the host and wheelyard in cibuildwheel's container."""

import msgspec

from wheelyard.builders.loading import Loaded
from wheelyard.compiler.config import Event

ORDER = "order.json"


class Order(msgspec.Struct, kw_only=True):
    project: str
    """Within the checkout."""
    package: str
    platform: str
    cells: dict[str, str]
    """By the ABI tag of each one's Python."""
    source: str | None
    plain: bool


class Result(msgspec.Struct, kw_only=True):
    seconds: float
    wheel: str | None
    loaded: Loaded | None
    events: list[Event]
    error: str | None
