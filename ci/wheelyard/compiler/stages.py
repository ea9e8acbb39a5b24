"""Stands in front of the programs that nvcc calls, so that no path or process ID reaches them.

nvcc has no -ffile-prefix-map. It also names a file's static symbols after the file's absolute
path and, in a file with no external symbol, after the time and the process ID.
"""

import functools
import os
import re
import sys
from pathlib import Path

from wheelyard import process
from wheelyard.compiler.bodies import with_bodies, without_bodies
from wheelyard.compiler.config import LauncherConfig, absolute
from wheelyard.compiler.preprocessed import LINE_MARKER

STAGES = ("cudafe++", "cicc", "ptxas", "fatbinary")
MODULE_ID = "WHEELYARD_MODULE_ID"
OWN_SLOT = "WHEELYARD_OWN_SLOT"
HIDE_BODIES = "WHEELYARD_HIDE_BODIES"


def module_id(source: str, digest: str) -> str:
    """In the shape of nvcc's own."""
    name = re.sub(r"[^A-Za-z0-9]", "_", Path(source).name)
    return f"_{digest[:8]}_{len(name)}_{name}_{digest[8:16]}"


def run_stage(config: LauncherConfig, stage: str, arguments: list[str]) -> int:
    """Architectures run side by side whenever a slot is free, which one may be only later."""
    if not (own := os.environ.get(OWN_SLOT)):
        return _run(config, stage, arguments)
    from wheelyard.compiler.budget import job_slot

    with job_slot(Path(config.locks), config.jobs, Path(own)):
        return _run(config, stage, arguments)


def _run(config: LauncherConfig, stage: str, arguments: list[str]) -> int:
    bodies: list[str] = []
    if identifier := os.environ.get(MODULE_ID):
        arguments, bodies = _stable_arguments(config, arguments, identifier)
    status = process.forward([config.tools[stage], *arguments])
    if status < 0:
        print(f"{stage} was killed", file=sys.stderr)
    if status or stage != "cudafe++" or not bodies:
        return status
    generated = Path(arguments[arguments.index("--gen_c_file_name") + 1])
    text = with_bodies(os.fsdecode(generated.read_bytes()), bodies)
    generated.write_bytes(os.fsencode(text or ""))
    return text is None


def _stable_arguments(
    config: LauncherConfig, arguments: list[str], identifier: str
) -> tuple[list[str], list[str]]:
    """With the bodies that it has hidden."""
    bodies: list[str] = []
    result = []
    for previous, word in zip(["", *arguments], arguments, strict=False):
        if word == "--gen_module_id_file":
            continue
        if previous == "--module_id_file_name":
            if "--gen_module_id_file" in arguments:
                Path(word).write_text(identifier)
        elif previous.startswith("--orig_src_") or word.startswith("--ident="):
            word = config.stable(word)
        elif word.endswith(".ii"):
            text = _with_stable_markers(config, Path(word))
            if os.environ.get(HIDE_BODIES):
                text, bodies = without_bodies(text)
            # A copy, because nvcc may be reading the original for its dependency list.
            word = str(Path(word).with_suffix(".stable.ii"))
            Path(word).write_bytes(os.fsencode(text[1:]))
        result.append(word)
    return result, bodies


def _with_stable_markers(config: LauncherConfig, path: Path) -> str:
    @functools.cache
    def stable(name: str) -> str:
        return name if name.startswith("<") else config.stable(absolute(name))

    def rewrite(marker: re.Match[str]) -> str:
        return marker[0].replace(marker["file"], stable(marker["file"]), 1)

    return LINE_MARKER.sub(rewrite, "\n" + os.fsdecode(path.read_bytes()))
