"""A pytest plugin that keeps one shard of the tests, and appends what happens to a file."""

from __future__ import annotations

import hashlib
import json
import os
from typing import Any

import pytest

_NO_TESTS = 5
_NUMBER, _COUNT = map(int, os.environ["WHEELYARD_SHARD"].split("/"))
_FILE = os.environ["WHEELYARD_OUTCOMES"]


def pytest_configure(config: Any) -> None:
    if "PYTEST_CURRENT_TEST" in os.environ:  # a test runs pytest, and those are not the suite's
        config.pluginmanager.unregister(name=__name__)
    config.wheelyard_start = os.path.getsize(_FILE) if os.path.exists(_FILE) else 0


def pytest_collectstart(collector: Any) -> None:
    os.environ["WHEELYARD_STEP"] = collector.nodeid  # for modules that compile when imported


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: Any, items: list[Any]) -> None:
    """Deals the tests out in sorted order, which no plugin that shuffles tests can change."""
    if _COUNT == 1 or not items:
        return
    ordered = sorted(items, key=lambda item: item.nodeid)
    names = json.dumps([item.nodeid for item in ordered])
    _write("collected", hashlib.sha256(names.encode()).hexdigest())
    own = set(ordered[_NUMBER - 1 :: _COUNT])
    config.hook.pytest_deselected(items=[item for item in items if item not in own])
    items[:] = [item for item in items if item in own]


def pytest_sessionfinish(session: Any, exitstatus: int) -> None:
    """There may be more shards than tests."""
    if exitstatus == _NO_TESTS and os.path.exists(_FILE):
        with open(_FILE, encoding="utf-8") as outcomes:
            outcomes.seek(session.config.wheelyard_start)  # past the command's earlier runs
            if any(json.loads(line)[0] == "collected" for line in outcomes):
                session.exitstatus = 0


def pytest_runtest_logreport(report: Any) -> None:
    if report.when == "call" or not report.passed:
        _record(report)


def pytest_collectreport(report: Any) -> None:
    if not report.passed and _NUMBER == 1:  # a whole module, which every shard sees
        _record(report)


def _record(report: Any) -> None:
    # A worker's controller hears of every test.
    if "PYTEST_XDIST_WORKER" not in os.environ:
        is_skip = isinstance(report.longrepr, (tuple, list))
        _write(report.outcome, report.longrepr[2] if is_skip else "")


def _write(*row: str) -> None:
    with open(_FILE, "a", encoding="utf-8") as outcomes:
        outcomes.write(json.dumps(row) + "\n")
