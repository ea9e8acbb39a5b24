"""Audits one wheel: it reads the wheel, applies the rules, and then applies the waivers."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wheelyard.audit.expectations import Expectations, matches
from wheelyard.audit.facts.model import Wheel
from wheelyard.audit.facts.reader import read_wheel
from wheelyard.audit.findings import Code, Finding, Severity
from wheelyard.audit.rules.archive import check_archive
from wheelyard.audit.rules.destinations import check_destinations
from wheelyard.audit.rules.gpu import check_gpu
from wheelyard.audit.rules.libraries import check_libraries
from wheelyard.audit.rules.metadata import check_metadata
from wheelyard.audit.rules.tags import check_platform, check_python
from wheelyard.audit.rules.torch import check_torch
from wheelyard.audit.rules.variants import check_variants, part_views
from wheelyard.console import printable
from wheelyard.errors import CheckError, DamagedError, LimitError
from wheelyard.wheel.metadata import WheelName


@dataclass(frozen=True)
class Audit:
    path: Path
    wanted: Expectations
    wheel: Wheel | None
    """This is None if the wheel could not be read."""
    findings: list[Finding]

    @property
    def errors(self) -> list[Finding]:
        return [each for each in self.findings if each.severity is Severity.ERROR]

    def passed_wheel(self) -> Wheel:
        """Returns the wheel's facts, or raises an error with all that is wrong with it."""
        if self.wheel and not self.errors:
            return self.wheel
        raise failure(self.path, self.errors)


def failure(path: Path, errors: Sequence[Finding], remedy: str = "") -> CheckError:
    lines = [f"{each.code} in {each.file}: {each.message}" for each in errors]
    remedies = dict.fromkeys(each.code.value for each in errors)
    problem = printable("\n".join([f"{path.name} fails its audit.", *lines]))
    return CheckError(problem, remedy or "\n".join(remedies))


def audit_wheel(
    path: Path, wanted: Expectations, *, binaries: bool = True, gpu: bool = True
) -> Audit:
    """Without `binaries`, all is read, but only the archive and the metadata are judged."""
    try:
        wheel = read_wheel(path, WheelName.parse(path.name), gpu=gpu)
    except CheckError as error:
        codes = {DamagedError: Code.ARCHIVE_DAMAGED, LimitError: Code.ARCHIVE_LIMIT}
        finding = Finding(codes.get(type(error), Code.NAME_INVALID), path.name, str(error))
        return Audit(path, wanted, None, [finding])
    findings = [*check_archive(wheel), *check_metadata(wheel)]
    if binaries:
        views = part_views(wheel, wanted)
        findings += [
            *check_platform(wheel),
            *check_python(wheel),
            *check_variants(wheel, views),
        ]
        for part, expected in views:
            findings += [
                *check_libraries(part, expected),
                *check_torch(part, expected),
                *check_gpu(part, expected),
            ]
    findings += check_destinations(wheel, wanted)
    return Audit(path, wanted, wheel, list(_waived(dict.fromkeys(findings), wanted)))


def _waived(findings: Iterable[Finding], wanted: Expectations) -> Iterator[Finding]:
    unused = list(wanted.waivers)
    for finding in findings:
        for waiver in wanted.waivers:
            if waiver.code == str(finding.code) and matches(finding.file, waiver.file):
                finding = replace(finding, severity=Severity.WAIVED, waiver=waiver.reason)
                unused = [each for each in unused if each is not waiver]
        yield finding
    for waiver in unused:
        problem = f"The waiver of {waiver.code} matches no finding"
        yield Finding(Code.WAIVER_UNUSED, waiver.file, problem, severity=Severity.NOTE)
