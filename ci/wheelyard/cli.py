"""The `wheelyard` command, for adopting a project and for work that needs none."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

from wheelyard import __version__
from wheelyard.errors import exit_on_error


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="wheelyard", description=__doc__)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    _add_init(commands.add_parser("init", help="adopt the project in this folder"))
    _add_audit(commands.add_parser("audit", help="check that wheels will install, load and run"))
    diff = commands.add_parser("diff", help="show what a wheel gained or lost against another")
    diff.add_argument("old", type=_path)
    diff.add_argument("new", type=_path)
    diff.add_argument("--json", action="store_true", help="print JSON")
    diff.set_defaults(run=_diff)
    merge = commands.add_parser("merge", help="make one wheel of several builds of a release")
    merge.add_argument("wheels", type=_path, nargs="+", metavar="WHEEL")
    merge.add_argument("-o", "--out", type=_path, required=True, metavar="DIR")
    merge.set_defaults(run=_merge)
    cache = commands.add_parser("cache", help="show or prune the shared cache")
    cache.add_argument("action", choices=["show", "prune"], nargs="?", default="show")
    cache.add_argument("--to", metavar="SIZE", help="prune to this size, such as 10GB or 0")
    cache.set_defaults(run=_cache)
    schema = commands.add_parser("schema", help="print a JSON Schema of the settings, for editors")
    schema.set_defaults(run=_schema)
    options = parser.parse_args(arguments)
    with exit_on_error():
        options.run(options)


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))  # which a shell leaves undone in --out=~/wheels


def _add_init(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--python", action="append", help="in place of the proposed ones, such as 3.11,3.12")
    add("--torch", action="append", help="in place of the two newest, such as 2.4.1")
    add("--archs", action="append", help="in place of torch's own, such as 8.0,9.0")
    add("--source", metavar="URL", help="where the workflows install wheelyard from")
    add("--nightly", action="store_true", help="also add a workflow that builds every night")
    add("-y", "--yes", action="store_true", help="do not ask")
    parser.set_defaults(run=_init)


def _init(options: argparse.Namespace) -> None:
    from wheelyard.commands.init.command import adopt
    from wheelyard.commands.init.proposal import Wishes

    wishes = Wishes(options.python or (), options.torch or (), options.archs or ())
    adopt(Path.cwd(), wishes, options.source, yes=options.yes, nightly=options.nightly)


def _schema(_: argparse.Namespace) -> None:
    from wheelyard.plan.reference import json_schema

    print(json_schema(), end="")


def _add_audit(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("wheels", type=_path, nargs="+", metavar="WHEEL")
    add("--json", action="store_true", help="print JSON")
    add("--archs", action="append", default=[], help="GPUs that must run it, such as 8.0,9.0a")
    add("--torch", help="resolve symbols against this release, such as 2.4.1, or this folder")
    add("--torch-index", metavar="INDEX", help="where to fetch it: pypi, pytorch or a URL")
    add("--static-cudart", action="store_true", help="refuse a shared CUDA runtime")
    add(
        "--destination",
        action="append",
        default=[],
        choices=["pypi", "github"],
        help="fail if this service would refuse it",
    )
    add("--no-project", action="store_true", help="ignore [tool.wheelyard] in this folder")
    parser.set_defaults(run=_audit)


def _audit(options: argparse.Namespace) -> None:
    from wheelyard.audit.command import Choices, run_audit

    choices = Choices(
        archs=options.archs,
        torch=options.torch,
        torch_index=options.torch_index,
        static_cudart=options.static_cudart,
        destinations=options.destination,
        project=None if options.no_project else Path.cwd(),
    )
    if not run_audit(options.wheels, choices, as_json=options.json):
        raise SystemExit(1)


def _diff(options: argparse.Namespace) -> None:
    import json

    from wheelyard.audit.command import require_files
    from wheelyard.audit.diff import diff_wheels, print_diff

    require_files([options.old, options.new])
    diff = diff_wheels(options.old, options.new)
    if options.json:
        print(json.dumps(diff, indent=2))
    else:
        print_diff(diff)


def _merge(options: argparse.Namespace) -> None:
    from wheelyard.audit.command import require_files
    from wheelyard.variants.merge import merge_wheels

    require_files(options.wheels)
    print(merge_wheels(options.wheels, options.out))


def _cache(options: argparse.Namespace) -> None:
    from wheelyard.commands.plan import print_cache
    from wheelyard.toolchain.cache import Cache, parse_size

    cache = Cache.from_environment()
    if options.action == "prune":
        for title in cache.prune(parse_size(options.to) if options.to else cache.limit):
            print(f"Removed {title}")
    print_cache(cache)
