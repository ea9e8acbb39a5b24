"""What wheelyard adds to the commands that do no work, in this repository."""

import tempfile
from pathlib import Path

from measuring import measure, median

RUNS = 11
BARE = {
    "noxfile.py": "import nox\n@nox.session\ndef one(session): pass\n",
    "tasks.py": "import invoke\n@invoke.task\ndef one(context): pass\n",
}


def main() -> None:
    with tempfile.TemporaryDirectory() as bare:
        for name, text in BARE.items():
            Path(bare, name).write_text(text)
        for own, other in (
            ("nox --list",) * 2,
            ("invoke --list",) * 2,
            ("wheelyard --help", "python -c pass"),
        ):
            ours, theirs = (
                median(measure(*command.split(), cwd=folder) for _ in range(RUNS)).wall * 1000
                for command, folder in ((own, Path(__file__).parents[1]), (other, Path(bare)))
            )
            print(f"{own}: {ours:.0f} ms, which is {ours - theirs:.0f} ms more")


if __name__ == "__main__":
    main()
