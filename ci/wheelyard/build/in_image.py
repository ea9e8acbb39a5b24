"""`in_image EXCHANGE PYTHON OUT`: builds one cell within cibuildwheel's container.

Every step is the local builder's. Only the compilers, the toolkit and the Python are the image's.
"""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import msgspec

from wheelyard import process
from wheelyard.build.exchange import ORDER, SERVING, Order, Result
from wheelyard.build.label import Sealer
from wheelyard.build.outcome import Outcome
from wheelyard.build.schedule import build_package
from wheelyard.plan.builders import IN_IMAGE
from wheelyard.plan.matrix import load_plan
from wheelyard.source.snapshot import Snapshot
from wheelyard.toolchain.cache import Entry
from wheelyard.toolchain.python import use_common_flags

_CHECKOUT = Path("/project")
_ABI_TAG = "import sys; print('cp%d%d%s' % (*sys.version_info[:2], sys.abiflags))"


def main(exchange: Path, python: Path, out: Path) -> int:
    order = msgspec.json.decode((exchange / ORDER).read_bytes(), type=Order)
    plan = load_plan(_CHECKOUT / order.project, builder=IN_IMAGE, platform=order.platform)
    plan = replace(plan, comparing=order.comparing)
    name = order.cells[process.read([python, "-c", _ABI_TAG], f"run {python}").strip()]
    prefix = python.parents[1].resolve()  # as its own flags spell it
    use_common_flags(prefix)
    cells = {str(cell): cell for cell in plan.cells}
    package = next(each for each in plan.packages if each.path == order.package)
    earlier = []
    if name in order.served:
        server, file = order.served[name]
        earlier.append(Outcome.started(plan, package, cells[server]))
        earlier[0].wheel = Sealer(plan, cells[server]).audit(exchange / SERVING / file)
        shutil.copy(exchange / SERVING / file, exchange)
    (outcome,) = build_package(
        plan,
        Snapshot(_CHECKOUT, plan.root, plan.root, order.source),
        package,
        [cells[name]],
        plain=order.plain,
        out=exchange,
        python=Entry(prefix, "the image's Python", 0),
        earlier=earlier,
    )
    wheel = outcome.wheel.path.name if outcome.wheel else None
    error = str(outcome.error) if outcome.error else None
    result = Result(
        seconds=outcome.seconds,
        wheel=wheel,
        loaded=outcome.loaded,
        events=outcome.events,
        error=error,
    )
    (exchange / f"{name}.json").write_bytes(msgspec.json.encode(result))
    shutil.move(outcome.log, exchange / f"{name}.log")
    if wheel:
        shutil.copy(exchange / wheel, out)
    return not wheel


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
