"""A release's lines in the index."""

from collections.abc import Mapping
from pathlib import Path

from wheelyard.index.hosting import file_url
from wheelyard.index.manifest import EVERY_TARGET, Record
from wheelyard.index.records import make_record
from wheelyard.plan.cells import Cell
from wheelyard.plan.targets import label_targets
from wheelyard.release.shipment import Shipment
from wheelyard.testing.report import Report
from wheelyard.wheel.artifact import Artifact


def make_records(
    shipment: Shipment, reports: Mapping[Cell, Report | None], index_root: Path | None
) -> list[Record]:
    return [
        make_record(
            shipment.audits[parcel.file.path],
            parcel.file.sha256,
            file_url(base, parcel.file.name),
            label_targets(parcel.file.version.local)
            if parcel.file.version.local
            else [EVERY_TARGET],
            has_metadata=True,
            checks=checks_of(parcel.file, reports),
        )
        for parcel in shipment.parcels
        if parcel.is_indexed and (base := parcel.destination.base_url(index_root))
    ]


def checks_of(wheel: Artifact, reports: Mapping[Cell, Report | None]) -> str:
    """Built, audited, imported and tested on a GPU are different claims."""
    pythons: dict[str, dict[str, None]] = {}
    for cell, report in reports.items():
        if report and wheel.name in report.wheels:
            pythons.setdefault(str(report), {})[str(cell.python)] = None
    start = (
        "Built and audited."
        if wheel.is_stamped
        else "Built elsewhere, from an unrecorded source; audited."
    )
    ran = [f"Python {', '.join(versions)}: {text}." for text, versions in pythons.items()]
    return " ".join([start, *(ran or ["Not installed or run."])])
