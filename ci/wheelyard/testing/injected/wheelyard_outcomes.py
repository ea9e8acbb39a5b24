"""A pytest plugin that appends each test's outcome to a file."""

from __future__ import annotations

import json
import os
from typing import Any


def pytest_runtest_logreport(report: Any) -> None:
    if report.when == "call" or not report.passed:
        _record(report)


def pytest_collectreport(report: Any) -> None:
    if not report.passed:  # a whole module
        _record(report)


def _record(report: Any) -> None:
    if "PYTEST_XDIST_WORKER" in os.environ:  # its controller hears of every test
        return
    reason = report.longrepr[2] if isinstance(report.longrepr, (tuple, list)) else ""
    with open(os.environ["WHEELYARD_OUTCOMES"], "a", encoding="utf-8") as outcomes:
        outcomes.write(json.dumps([report.nodeid, report.outcome, reason]) + "\n")
