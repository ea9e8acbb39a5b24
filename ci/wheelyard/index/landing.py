"""Renders the page at the index's root, which shows what can be installed and how."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib import resources
from urllib.parse import quote

import jinja2
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import parse_tag
from packaging.version import Version
from rich.filesize import decimal

from wheelyard.index.manifest import Record
from wheelyard.index.pages import GENERATOR, channels
from wheelyard.plan.accelerators import ACCELERATORS
from wheelyard.plan.model import Compatibility
from wheelyard.plan.versions import Python, allows_torch, numbers

_SAFE = re.compile(r"[\w.+!-]+")
_version = functools.cache(Version)
UNKNOWN_URL = "THIS_PAGE"


@dataclass(frozen=True)
class Offer:
    project: str
    version: str
    target: str
    torch: str | None
    torch_is_on_pypi: bool
    files: tuple[tuple[Record, tuple[str, ...]], ...]
    """Each file comes with the Pythons that it serves."""

    def pip(self, index: str) -> str:
        # No other index has this label, so the pin holds against a newer release on PyPI.
        return f"pip install {self._wanted} --extra-index-url {self._channel(index)}"

    def uv(self, index: str) -> str:
        backend = "" if self.torch_is_on_pypi else f" --torch-backend {self.target}"
        return f"uv pip install {self._wanted} --index {self._channel(index)}{backend}"

    @property
    def pip_note(self) -> str | None:
        if self.torch_is_on_pypi:
            return None
        return (
            f"For pip, first install the {self.target} build of torch {self.torch}: PyPI lacks it."
        )

    @property
    def pythons(self) -> list[str]:
        return sorted({python for _, pythons in self.files for python in pythons}, key=Python.parse)

    @property
    def _wanted(self) -> str:
        return f'"{self.project}=={self.version}"' + (
            f' "torch=={self.torch}.*"' if self.torch else ""
        )

    def _channel(self, index: str) -> str:
        return f"{quote(index.rstrip('/'), safe=':/%')}/{self.target}/"


def offers(records: Iterable[Record], tables: Compatibility) -> list[Offer]:
    """Returns the newest release of each project, for each target and torch."""
    found = []
    for target, listed in channels(records).items():
        if not _SAFE.fullmatch(target):
            continue
        by_version: dict[tuple[str, str], list[Record]] = defaultdict(list)
        for record in listed:
            if record.version and record.yanked is None and record.name.endswith(".whl"):
                by_version[record.project, record.version].append(record)
        newest = {}
        for project, version in sorted(by_version, key=lambda key: _preference(key[1])):
            files = by_version[project, version]
            for torch in _torches(files[0].torch, files[0].torch_minor, target, tables):
                newest[project, torch] = files
        found += [_offer(target, torch, files, tables) for (_, torch), files in newest.items()]
    return sorted(found, key=lambda each: (each.project, each.target, numbers(each.torch or "0")))


def _preference(text: str) -> tuple[bool, Version]:
    return not _version(text).is_prerelease, _version(text)


def _torches(
    conditions: str | None, minor: str | None, target: str, tables: Compatibility
) -> list[str | None]:
    if minor or conditions is None:
        return [minor]
    known: list[str | None] = [
        version
        for version, row in tables.torch.items()
        if row.targets
        and (_suits_any_torch(target) or target in row.targets)
        and allows_torch(conditions, version)
    ]
    return known or [None]


def _suits_any_torch(target: str) -> bool:
    """A wheel that needs no GPU works beside every build of torch."""
    return target in ACCELERATORS and not ACCELERATORS[target].is_gpu


def _offer(target: str, torch: str | None, files: list[Record], tables: Compatibility) -> Offer:
    row = tables.torch.get(torch or "")
    known = {
        python for each in ([row] if row else tables.torch.values()) for python in each.python or ()
    }
    served = tuple(
        (each, tuple(sorted(set(_pythons(each, known)), key=Python.parse))) for each in files
    )
    on_pypi = not torch or _suits_any_torch(target) or bool(row and row.pypi == target)
    return Offer(files[0].project, files[0].version or "", target, torch, on_pypi, served)


def _pythons(record: Record, known: set[str]) -> Iterator[str]:
    allowed = SpecifierSet()
    with suppress(InvalidSpecifier):
        allowed = SpecifierSet(record.requires_python or "")
    for tag in parse_tag("-".join(record.name.removesuffix(".whl").split("-")[-3:])):
        own = re.fullmatch(r"cp3(\d\d?)", tag.interpreter)
        if own and tag.abi != "abi3":
            yield f"3.{own[1]}{'t' * tag.abi.endswith('t')}"
            continue
        for python in map(Python.parse, known):
            fits_abi3 = not own or (python.version[1] >= int(own[1]) and not python.free_threaded)
            if fits_abi3 and f"3.{python.version[1]}.99" in allowed:
                yield str(python)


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
