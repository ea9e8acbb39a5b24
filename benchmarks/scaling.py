"""The audit, the merge and the index at their usual size, and at ten times that."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import large_index
from large_merge import large_inputs, write
from measuring import Cost, measure
from published import FOLDER
from wheelyard.wheel.writer import Content


def costs(folder: Path, scale: int) -> Iterator[tuple[str, Cost]]:
    files: dict[str, Content] = {
        f"big/p{number // 50}/m{number}.py": b"x = %d" % number for number in range(5000 * scale)
    }
    many = [write(folder / "many", label, dict(files)) for label in ("cu128", "cu129")]
    for title, inputs in (
        (f"{len(files):,} files", many),
        ("large libraries", large_inputs(folder, scale)),
    ):
        title += f", {inputs[0].stat().st_size / 1e6:,.0f} MB"
        yield (
            f"audit of {title}",
            measure("wheelyard", "audit", "--no-project", inputs[0], expect=inputs[0].name),
        )
        yield f"merge of {title}", measure("wheelyard", "merge", *inputs, "-o", folder / "out")
    (folder / "tasks.py").write_text("from wheelyard.tasks import ns\n")
    write(folder / "new", "cpu", {})
    records = large_index.old_records(100 * scale)
    yield f"index of {len(records):,}", large_index.own(folder, records)


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    for scale in (1, 10):
        with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
            for title, cost in costs(Path(folder), scale):
                print(
                    f"{title:40}{cost.wall:7.1f} s{cost.cpu:7.1f} CPU s{cost.megabytes:6.0f} MB",
                    flush=True,
                )


if __name__ == "__main__":
    main()
