"""Finds what PyPI and GitHub would refuse, although installers take it."""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from packaging.metadata import Metadata as ValidMetadata
from packaging.metadata import RawMetadata
from packaging.version import Version

from wheelyard.audit.expectations import Expectations
from wheelyard.audit.facts.model import Wheel
from wheelyard.audit.findings import Code, Finding
from wheelyard.plan.destinations import AUDITED
from wheelyard.wheel.metadata import Metadata

_PYPI_PLATFORM = re.compile(r"any|win(32|_\w+)|(many|musl)linux\w+|(macosx|ios|android)_\w+")
_MAX_SUMMARY = 512


def check_destinations(wheel: Wheel, wanted: Expectations) -> Iterator[Finding]:
    for name, limit in wanted.destinations.items():
        if wheel.size > limit:
            problem = f"It has {wheel.size:,} bytes, and {name} takes {limit:,} at most"
            yield Finding(Code.SIZE_LIMIT, wheel.name.text, problem)
    if any(AUDITED[name].has_pypi_rules for name in wanted.destinations):
        for reason in pypi_refusals(wheel):
            yield Finding(Code.PYPI_REFUSES, wheel.name.text, f"PyPI refuses {reason}")


def pypi_refusals(wheel: Wheel) -> Iterator[str]:
    """Yields every reason but size. Each completes "PyPI refuses ..."."""
    name = wheel.name
    if name.version.local:
        yield f"the label +{name.version.local}"
    if name.text.partition("-")[0] != name.project.replace("-", "_"):
        yield "a file name that is not normalized"
    for platform in name.platforms:
        if not _PYPI_PLATFORM.fullmatch(platform):
            yield f"the platform {platform}"
    names = {member.name for member in wheel.members}
    yield from metadata_refusals(
        wheel.metadata, lambda licence: wheel.info_path(f"licenses/{licence}") in names
    )


def metadata_refusals(metadata: Metadata, has_licence: Callable[[str], bool]) -> Iterator[str]:
    """Yields what PyPI refuses in the metadata of a wheel or an sdist."""
    from trove_classifiers import classifiers

    fields = metadata.fields
    for requirement in metadata.requirements:
        if requirement.url:
            yield f"a URL as the requirement {requirement.name}"
    for classifier in fields.get("classifiers", []):
        if classifier not in classifiers:
            yield f"the classifier {classifier!r}"
    if len(fields.get("summary", "")) > _MAX_SUMMARY:
        yield f"a summary of more than {_MAX_SUMMARY} characters"
    yield from (f"the unknown or repeated field {name}" for name in metadata.unparsed_fields)
    yield from _invalid_fields(fields.copy(), has_licence)
    kind = fields.get("description_content_type", "text/x-rst").lower()
    if kind.startswith("text/x-rst") and (text := fields.get("description", "").strip()):
        from readme_renderer import rst

        page = None
        with suppress(RecursionError):
            page = rst.render(text, stream=io.StringIO())
        if page is None:
            yield "a description that is not valid reStructuredText"


def _invalid_fields(fields: RawMetadata, has_licence: Callable[[str], bool]) -> Iterator[str]:
    licences = fields.pop("license_files", [])  # setuptools wrote these before they were standard
    try:
        version = ValidMetadata.from_raw(fields).metadata_version
    except ExceptionGroup as group:
        yield from (f"its metadata ({error})" for error in group.exceptions)
        return
    for licence in licences if Version(version) >= Version("2.4") else ():
        if not has_licence(licence):
            yield f"a License-File that the archive lacks ({licence})"
