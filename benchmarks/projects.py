"""Builds published extensions for Python 3.12 and cu121."""

import argparse
import subprocess
import sys

from published import PROJECTS


def main() -> int:
    known = {project.name: project for project in PROJECTS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=known, action="append", help="one project; repeatable")
    parser.add_argument("--compare", action="store_true", help="also compare with a plain build")
    options = parser.parse_args()
    command = ["invoke", "compare", "3.12-cu121"]
    if not options.compare:
        command = ["nox", "-s", "build-3.12-cu121"]
    failed = [
        name
        for name in options.only or known
        if subprocess.call([sys.executable, "-m", *command], cwd=known[name].adopt())
    ]
    print(f"Failed: {', '.join(failed)}" if failed else "All built.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
