"""From a wheel to its line in the index."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress

from wheelyard.audit.auditing import Audit
from wheelyard.audit.declared import Declared
from wheelyard.audit.summary import gpu_table
from wheelyard.errors import SettingsError
from wheelyard.index.manifest import Record
from wheelyard.plan.targets import Target

_TARGET = re.compile(r"cpu|cu\d\d\.\d\d?(?!\d)|(?:cu|musa)\d+|rocm\d+(?:\.\d\d?(?!\d)){0,2}")
_TORCH = re.compile(r"torch(\d\.\d+)")


def label_targets(label: str) -> list[str]:
    """Labels that other tools wrote count too. One that names no target is its own channel."""
    return list(dict.fromkeys(map(_spelled, _TARGET.findall(label)))) or [label]


def _spelled(target: str) -> str:
    with suppress(SettingsError):
        return str(Target.parse(target))
    return target


def label_torch(label: str) -> str | None:
    found = _TORCH.findall(label)
    return found[0] if len(found) == 1 else None


def make_record(
    audit: Audit,
    sha256: str,
    url: str,
    targets: Sequence[str],
    *,
    has_metadata: bool,
    checks: str | None = None,
) -> Record:
    wheel = audit.passed_wheel()
    declared = Declared(wheel)
    gpus = gpu_table(wheel, audit.wanted)
    return Record(
        name=wheel.name.text,
        project=wheel.name.project,
        url=url,
        targets=tuple(sorted(targets)),
        version=str(wheel.name.version),
        sha256=sha256,
        size=wheel.size,
        torch=None if declared.torch is None else str(declared.torch),
        torch_minor=label_torch(wheel.name.version.local or ""),
        requires_python=declared.fields.get("requires_python"),
        metadata_sha256=hashlib.sha256(wheel.texts["METADATA"]).hexdigest()
        if has_metadata
        else None,
        gpus=tuple(each["gpu"] for each in gpus if each["runs"] == "everything"),
        checks=checks,
    )
