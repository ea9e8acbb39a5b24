"""A release in Markdown, for the terminal, the release notes and the workflow's page."""

import re
from collections.abc import Iterable, Iterator

from rich.filesize import decimal

from wheelyard.index.landing import Offer, offers
from wheelyard.index.manifest import Record
from wheelyard.plan.model import Compatibility


def summary(
    records: list[Record], index_url: str | None, tables: Compatibility, on_pypi: Iterable[str] = ()
) -> str:
    """`records` are those of one version. Without the index's address it has no commands."""
    lines = [*_commands(offers(records, tables), index_url)] if index_url else []
    if records:
        lines += [
            "### Wheels",
            "",
            "| Wheel | torch | GPUs | Size | Checks |",
            "|---|---|---|---|---|",
        ]
    for each in sorted(records, key=lambda record: record.name):
        torch = "" if each.torch is None else f"`{each.torch}`" if each.torch else "any"
        cells = (
            f"`{each.name}`",
            torch,
            ", ".join(each.gpus),
            decimal(each.size or 0),
            as_text(each.checks or "not recorded"),
        )
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join([*lines, *(f"\n{line}" for line in on_pypi)]).strip()


def _commands(found: list[Offer], index_url: str) -> Iterator[str]:
    # A wheel for several versions of torch is shown with the oldest, which it was built with.
    shown: dict[tuple[str, str, str], Offer] = {}
    for offer in sorted(found, key=lambda each: not each.torch_is_on_pypi):
        shown.setdefault((offer.project, offer.target, offer.version), offer)
    yield from ["### Install", ""] * bool(shown)
    for _, offer in sorted(shown.items()):
        torch = f" and torch {offer.torch}" if offer.torch else ""
        yield f"{offer.project} for {offer.target}{torch}. {offer.pip_note or ''}".rstrip()
        yield from ("", "```sh", offer.pip(index_url), offer.uv(index_url), "```", "")


def as_text(text: str) -> str:
    return re.sub(r"([\\`*_<\[|@])", r"\\\1", " ".join(text.split()))
