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
from wheelyard.wheel.distribution import Distribution


def make_records(
    shipment: Shipment, reports: Mapping[Cell, Report | None], index_root: Path | None
) -> list[Record]:
    """Returns those of the wheels, and of a nightly's sdists, which are pruned by this list."""
    records = []
    for parcel in shipment.parcels:
        file, label = parcel.file, parcel.file.version.local
        if parcel.destination is not shipment.host(parcel.slot.package):
            continue
        url = file_url(parcel.destination.base_url(index_root) or "", file.name)
        checks = checks_of(file, reports)
        if file.is_wheel:
            audit = shipment.audits[file.name, file.sha256]
            targets = label_targets(label) if label else [EVERY_TARGET]
            records.append(
                make_record(audit, file.sha256, url, targets, has_metadata=True, checks=checks)
            )
        elif shipment.plan.nightly:
            records.append(
                Record(
                    name=file.name,
                    project=file.project,
                    url=url,
                    targets=(),
                    version=str(file.version),
                    sha256=file.sha256,
                    size=file.path.stat().st_size,
                    checks=checks,
                )
            )
    return records


def checks_of(wheel: Distribution, reports: Mapping[Cell, Report | None]) -> str:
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
