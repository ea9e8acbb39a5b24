"""Adding one wheel to an index of 10,000, beside dumb-pypi."""

import json
import shutil
import tempfile
from pathlib import Path

from large_merge import TAG, write
from measuring import Cost, compare, measure, median
from wheelyard.index.manifest import Record
from wheelyard.index.store import FolderIndex, Renderer
from wheelyard.plan.settings import parse_settings

RUNS = 5
URL = "https://example.invalid/wheels"


def old_records(releases: int = 100) -> list[Record]:
    """There are five projects, with these releases for four targets and five Pythons."""
    return [
        Record(
            name=(
                name
                := f"project{project}-{version}-cp{python}-cp{python}-manylinux_2_28_x86_64.whl"
            ),
            project=f"project{project}",
            url=f"{URL}/{name.replace('+', '%2B')}",
            targets=(target,),
            version=version,
            sha256="0" * 64,
            size=10**8,
            requires_python=">=3.10",
        )
        for project in range(5)
        for release in range(releases)
        for target in ("cpu", "cu126", "cu128", "cu130")
        for version in [f"1.{release}+{target}"]
        for python in range(310, 315)
    ]


def own(folder: Path, records: list[Record]) -> Cost:
    shutil.rmtree(folder / "own", ignore_errors=True)
    FolderIndex(folder / "own", Renderer(None, parse_settings({}).compatibility)).update(
        lambda _: records, ""
    )
    arguments = ["index", "--wheels=new", "--out=own", f"--base-url={URL}", "--no-verify"]
    return measure("invoke", *arguments, cwd=folder, expect="1 of 1 wheels were new")


def peer(folder: Path) -> Cost:
    """It is told what is listed already, so that it rewrites only what changed."""
    arguments = [f"--packages-url={URL}", "--output-dir=peer", "--no-per-release-json"]
    measure("dumb-pypi", "--package-list-json=old.json", *arguments, cwd=folder)
    changes = ["--package-list-json=new.json", "--previous-package-list-json=old.json"]
    return measure("dumb-pypi", *changes, *arguments, cwd=folder)


def main() -> None:
    records = old_records()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "tasks.py").write_text("from wheelyard.tasks import ns\n")
        write(folder / "new", "cpu", {})
        names = [each.name for each in records]
        lines = [
            json.dumps({"filename": each, "hash": f"sha256={'0' * 64}"})
            for each in [*names, f"big-1+cpu-{TAG}.whl"]
        ]
        (folder / "old.json").write_text("\n".join(lines[:-1]))
        (folder / "new.json").write_text("\n".join(lines))
        compare(
            "One wheel into an index of 10,000",
            2,
            {
                "dumb-pypi": median(peer(folder) for _ in range(RUNS)),
                "invoke index": median(own(folder, records) for _ in range(RUNS)),
            },
        )


if __name__ == "__main__":
    main()
