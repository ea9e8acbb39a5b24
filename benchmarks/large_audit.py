"""Time and memory to audit a 536 MB wheel, beside `auditwheel show`."""

from measuring import compare, measure, median
from published import FOLDER, LINUX, download

RUNS = 5


def main() -> None:
    wheel = download("sgl-kernel", "0.3.21", FOLDER, LINUX)
    commands = (("auditwheel", "show"), ("wheelyard", "audit"))
    compare(
        "Audit of 536 MB",
        3,
        {
            " ".join(command): median(
                measure(*command, wheel, expect="GLIBC_2.27") for _ in range(RUNS)
            )
            for command in commands
        },
    )


if __name__ == "__main__":
    main()
