"""The `wheelyard` command, for work that needs no project."""

import argparse
from collections.abc import Sequence

from wheelyard import __version__
from wheelyard.errors import exit_on_error


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="wheelyard", description=__doc__)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    cache = commands.add_parser("cache", help="show or prune the shared cache")
    cache.add_argument("action", choices=["show", "prune"], nargs="?", default="show")
    cache.add_argument("--to", metavar="SIZE", help="prune to this size, such as 10GB or 0")
    cache.set_defaults(run=_cache)
    options = parser.parse_args(arguments)
    with exit_on_error():
        options.run(options)


def _cache(options: argparse.Namespace) -> None:
    from wheelyard.builders.overview import print_cache
    from wheelyard.toolchain.cache import Cache, parse_size

    cache = Cache.from_environment()
    if options.action == "prune":
        for title in cache.prune(parse_size(options.to) if options.to else cache.limit):
            print(f"Removed {title}")
    print_cache(cache)
