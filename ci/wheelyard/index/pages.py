"""Renders the simple index, with a channel for each target and one within it for each torch."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from html import escape

from msgspec.structs import replace

from wheelyard.index.manifest import EVERY_TARGET, Record
from wheelyard.plan.accelerators import CPU
from wheelyard.plan.versions import allows_torch

GENERATOR = '<meta name="generator" content="wheelyard">'
END = "</html>\n"
_ONLY_CHANNEL = CPU.prefix
_ABSOLUTE = re.compile(r"[a-z][a-z\d+.-]*:|/", re.IGNORECASE)


def is_relative(url: str) -> bool:
    return not _ABSOLUTE.match(url)


def channels(records: Iterable[Record]) -> dict[str, list[Record]]:
    """Groups files by folder, since installers take the highest label whatever the hardware."""
    by_target: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        for target in record.targets:
            by_target[target].append(record)
    everywhere = by_target.pop(EVERY_TARGET, [])
    result = {}
    for target, own in sorted(by_target.items()) or [(_ONLY_CHANNEL, [])] * bool(everywhere):
        result[target] = listed = own + [each for each in everywhere if target not in each.targets]
        for minor in sorted({each.torch_minor for each in own if each.torch_minor}):
            result[f"{target}/torch{minor}"] = [
                each
                for each in listed
                if each.torch_minor == minor
                or (not each.torch_minor and allows_torch(each.torch, minor))
            ]
    return result


def keeping_channels(old: list[Record], new: list[Record]) -> list[Record]:
    """Returns `new`, with the channel that wheels for every target had while they were alone."""
    before, after = ({name for each in both for name in each.targets} for both in (old, new))
    if before != {EVERY_TARGET} or after <= before or _ONLY_CHANNEL in after:
        return new
    return [
        replace(each, targets=(*each.targets, _ONLY_CHANNEL))
        if EVERY_TARGET in each.targets
        else each
        for each in new
    ]


def channel_pages(records: Iterable[Record]) -> Iterator[tuple[str, str]]:
    """Yields paths and their text. A page comes before the one that links to it."""
    for channel, listed in channels(records).items():
        projects: dict[str, list[Record]] = defaultdict(list)
        for record in sorted(listed, key=lambda record: (record.project, record.name)):
            projects[record.project].append(record)
        to_root = "../" * (channel.count("/") + 2)
        for project, files in projects.items():
            links: Iterable[str] = dict.fromkeys(_link(each, to_root) for each in files)
            yield f"{channel}/{project}/index.html", _page(f"Links for {project}", links)
        links = (f'<a href="{escape(each)}/">{escape(each)}</a>' for each in projects)
        yield f"{channel}/index.html", _page(channel, links)


def _link(record: Record, to_root: str) -> str:
    href = to_root * is_relative(record.url) + record.url
    href += f"#sha256={record.sha256}" if record.sha256 else ""
    attributes = f'href="{escape(href)}"'
    if record.requires_python:
        attributes += f' data-requires-python="{escape(record.requires_python)}"'
    if record.metadata_sha256:
        attributes += f' data-core-metadata="sha256={escape(record.metadata_sha256)}"'
    if record.yanked is not None:
        attributes += f' data-yanked="{escape(record.yanked)}"'
    return f"<a {attributes}>{escape(record.name)}</a>"


def _page(title: str, links: Iterable[str]) -> str:
    head = f'<meta charset="utf-8">{GENERATOR}<meta name="pypi:repository-version" content="1.0">'
    body = "".join(f"{link}<br>\n" for link in links)
    head += f"<title>{escape(title)}</title>"
    return f"<!DOCTYPE html>\n<html><head>{head}</head>\n<body>\n{body}</body>{END}"
