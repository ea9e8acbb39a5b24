"""Makes a wheel's record for the index from its audit."""

import hashlib
from collections.abc import Sequence

from wheelyard.audit.report import gpu_table
from wheelyard.audit.wheel import Audit
from wheelyard.index.manifest import Record
from wheelyard.plan.targets import label_torch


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
    gpus = gpu_table(wheel, audit.wanted)
    return Record(
        name=wheel.name.text,
        project=wheel.name.project,
        url=url,
        targets=tuple(sorted(targets)),
        version=str(wheel.name.version),
        sha256=sha256,
        size=wheel.size,
        torch=None if wheel.torch is None else str(wheel.torch),
        torch_minor=label_torch(wheel.name.version.local or ""),
        requires_python=wheel.metadata.fields.get("requires_python"),
        metadata_sha256=hashlib.sha256(wheel.texts["METADATA"]).hexdigest()
        if has_metadata
        else None,
        gpus=tuple(each["gpu"] for each in gpus if each["runs"] == "everything"),
        checks=checks,
    )
