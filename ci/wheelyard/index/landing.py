"""The page at the index's root, for people."""

from collections.abc import Iterable
from importlib import resources

import jinja2
from rich.filesize import decimal

from wheelyard.index.manifest import Record
from wheelyard.index.offers import offers
from wheelyard.index.pages import GENERATOR, channels
from wheelyard.plan.model import Compatibility
from wheelyard.plan.versions import Python, numbers

UNKNOWN_URL = "THIS_PAGE"


def landing_page(records: Iterable[Record], url: str | None, tables: Compatibility) -> str:
    records = list(records)
    found = offers(records, tables)
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters["size"] = decimal
    template = resources.files(__package__).joinpath("landing.html").read_text("utf-8")
    choices = {
        "project": sorted({each.project for each in found}),
        "target": sorted({each.target for each in found}),
        "torch": sorted({each.torch for each in found if each.torch}, key=numbers),
        "python": sorted({python for each in found for python in each.pythons}, key=Python.parse),
    }
    return environment.from_string(template).render(
        generator=GENERATOR,
        offers=found,
        choices=choices,
        channels=list(channels(records)),
        url=url or UNKNOWN_URL,
        unknown_url=UNKNOWN_URL,
    )
