"""What a release says of its files: in the index, in its notes, and in the terminal."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from rich.filesize import decimal

from wheelyard.console import printable
from wheelyard.errors import CheckError
from wheelyard.index.hosting import file_url
from wheelyard.index.landing import Offer, offers
from wheelyard.index.manifest import EVERY_TARGET, Record, records_of, with_records
from wheelyard.index.records import make_record
from wheelyard.index.store import Change
from wheelyard.plan.targets import label_targets
from wheelyard.release.staging import Delivery, Stage
from wheelyard.release.state import ReleaseState
from wheelyard.source.changelog import find_changelog, section
from wheelyard.testing.report import Results
from wheelyard.wheel.distribution import Distribution


def index_change(state: ReleaseState, stage: Stage) -> Change:
    """Returns the change that lists the files which are ready in the index."""
    records = [*_records(state, stage)]
    hashless = {each.name for each in state.published.records if not each.sha256}
    hashless &= {each.name for each in records}
    served = state.release.index.served_as(hashless) if hashless else {}
    return partial(with_records, new=records, served=served, related=state.inventory.projects)


def _records(state: ReleaseState, stage: Stage) -> Iterator[Record]:
    """Yields those of the wheels, and of a nightly's sdists, which are pruned by this list."""
    release, deliveries = state.release, stage.deliveries(state.inventory)
    audits = stage.audits(deliveries)
    for delivery in (each for each in deliveries if each.is_indexed):
        file, label = delivery.file, delivery.file.version.local
        base = release.clients[delivery.destination].base_url(release.index.folder)
        url, checks = file_url(base or "", file.name), _checks_of(file, state)
        if audit := audits[file]:
            targets = label_targets(label) if label else [EVERY_TARGET]
            yield make_record(audit, file.sha256, url, targets, has_metadata=True, checks=checks)
        elif release.plan.nightly:
            yield Record(
                name=file.name,
                project=file.project,
                url=url,
                targets=(),
                version=str(file.version),
                sha256=file.sha256,
                size=file.path.stat().st_size,
                checks=checks,
            )


def _checks_of(wheel: Distribution, state: ReleaseState) -> str:
    """Built, audited, imported and tested on a GPU are different claims."""
    pythons: dict[str, dict[str, None]] = {}
    for cell, results in state.results.items():
        if (report := results.passing) and wheel.name in report.wheels:
            pythons.setdefault(str(report), {})[str(cell.python)] = None
    start = (
        "Built and audited."
        if wheel.is_stamped
        else "Built elsewhere, from an unrecorded source; audited."
    )
    ran = [f"Python {', '.join(versions)}: {text}." for text, versions in pythons.items()]
    return " ".join([start, *(ran or ["Not installed or run."])])


def release_notes(state: ReleaseState, stage: Stage) -> str:
    """Everyone reads them, so they name no private package or repository."""
    text, release = "", state.release
    if changelog := find_changelog(release.plan):
        path = f"{release.commit}:./{changelog.relative_to(release.plan.root).as_posix()}"
        content = os.fsencode(release.repository.git.ask("show", path) or "")
        text = section(content.decode("utf-8-sig", "replace"), release.version)
    records = index_change(state, stage)([*state.published.records])
    public = [each for each in stage.deliveries(state.inventory) if each.destination.is_public]
    return f"{text}\n\n{_summary(state, records, release.index.renderer.url, public)}".strip()


def closing_summary(state: ReleaseState, stage: Stage) -> str:
    index = state.release.index
    url = index.renderer.url or (index.folder.resolve().as_uri() if index.folder else None)
    wheels = _summary(state, index.records(), url, stage.deliveries(state.inventory))
    table = misses_table(state.results.values())
    return f"## Released {state.release.version}\n\n{wheels}\n" + f"\n{table}\n" * bool(table)


def _summary(
    state: ReleaseState, every: list[Record], index_url: str | None, deliveries: Sequence[Delivery]
) -> str:
    """Returns Markdown. Without the index's address it has no commands."""
    release, projects = state.release, {each.file.project for each in deliveries}
    records = [
        each
        for each in records_of(every, release.version)
        if each.targets and each.project in projects
    ]
    tables = release.plan.settings.compatibility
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
            _as_text(each.checks or "not recorded"),
        )
        lines.append(f"| {' | '.join(cells)} |")
    for sent in deliveries:
        if sent.file.is_wheel and not sent.destination.kind.takes_labels:
            label, checks = sent.built.version.local, _checks_of(sent.built, state)
            build = f" is the {label} build" if label else ""
            lines.append(f"\nOn {sent.destination}: `{sent.file.name}`{build}. {checks}")
    return "\n".join(lines).strip()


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


def _as_text(text: str) -> str:
    return re.sub(r"([\\`*_<\[|@])", r"\\\1", " ".join(text.split()))


def misses_table(results: Iterable[Results]) -> str:
    """Returns Markdown, which is empty if the tests compiled nothing."""
    tests = defaultdict(set)
    for each in results:
        for module, own in each.jit_misses.items():
            tests[module, str(each.cell.target)].update(own)
    rows = (
        f"| {_code(module)} | {target} | {', '.join(map(_code, sorted(own)))} |"
        for (module, target), own in sorted(tests.items())
    )
    head = ["### JIT cache misses", "", "| Module | Target | Needed by |", "|---|---|---|"]
    return "\n".join([*head, *rows]) if tests else ""


def _code(name: str) -> str:
    return _as_text(printable(name)) if {*"`|\n"} & {*name} else f"`{printable(name)}`"


def check_misses(results: Iterable[Results]) -> None:
    strict = [each for each in results if each.cell.options.fail_on_jit_miss]
    if table := misses_table(strict):
        raise CheckError(
            f"The tests compiled modules that no wheel holds.\n\n{table}\n",
            "Add them to a wheel, or turn off fail-on-jit-miss.",
        )
