"""The latest figure of each benchmark. Run by itself, it prints their table and draws the chart."""

from pathlib import Path

import msgspec

_FILE = Path(__file__).parents[1] / ".nox/bench.json"


class Row(msgspec.Struct):
    work: str
    peer: str
    unit: str
    theirs: float
    ours: float
    goal: float

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours

    def __str__(self) -> str:
        theirs, ours = (
            f"{each:,.{0 if each > 99 else 1 if each > 9 else 2}f}"
            for each in (self.theirs, self.ours)
        )
        cells = (
            self.work,
            self.peer,
            self.unit,
            theirs,
            ours,
            f"{self.ratio:.1f}",
            f"{self.goal:g}",
        )
        return f"| {' | '.join(cells)} |"


def _rows() -> dict[str, Row]:
    return msgspec.json.decode(_FILE.read_bytes(), type=dict[str, Row]) if _FILE.exists() else {}


def record(row: Row) -> None:
    print(row, flush=True)
    _FILE.write_bytes(msgspec.json.encode(_rows() | {f"{row.work} {row.peer}": row}))


def main() -> None:
    from matplotlib import pyplot

    rows = sorted(_rows().values(), key=lambda row: (row.unit, row.work))
    print(
        "| Work | Peer | In | Peer's | wheelyard's | Ratio | Goal |",
        "|---" * 7 + "|",
        *rows,
        sep="\n",
    )
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure, axes = pyplot.subplots(figsize=(9, 0.9 + 0.3 * len(rows)), layout="constrained")
    names = [f"{row.work} / {row.peer}".replace("`", "") for row in rows]
    bars = axes.barh(names, [row.ratio - 1 for row in rows], left=1, color="#86b6e0")
    axes.bar_label(bars, [f"{row.ratio:.1f}" for row in rows], padding=6)
    axes.scatter([row.goal for row in rows], names, marker="|", s=160, color="black", label="Goal")
    ticks = [1, 2, 5, 10, 20, 50, 100, 200]
    axes.set(xscale="log", xlabel="Times less than the peer")
    axes.set_xticks(ticks, list(map(str, ticks)))
    axes.invert_yaxis()
    axes.legend(loc="upper right", frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(
        _FILE.with_suffix(".svg"), metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
    )
    print(f"The chart is {_FILE.with_suffix('.svg')}.")


if __name__ == "__main__":
    main()
