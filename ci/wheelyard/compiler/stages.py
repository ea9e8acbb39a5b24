"""Stands in front of the programs that nvcc calls, so that no path or process ID reaches them.

nvcc has no -ffile-prefix-map. It also names a file's static symbols after the file's absolute
path and, in a file with no external symbol, after the time and the process ID.
"""

import functools
import os
import re
from pathlib import Path

from wheelyard.compiler.config import LauncherConfig, absolute
from wheelyard.compiler.preprocessed import LINE_MARKER

STAGES = ("cudafe++", "cicc", "fatbinary")
MODULE_ID = "WHEELYARD_MODULE_ID"


def module_id(source: str, digest: str) -> str:
    """In the shape of nvcc's own."""
    name = re.sub(r"[^A-Za-z0-9]", "_", Path(source).name)
    return f"_{digest[:8]}_{len(name)}_{name}_{digest[8:16]}"


def stable_arguments(config: LauncherConfig, arguments: list[str]) -> list[str]:
    identifier = os.environ.get(MODULE_ID)
    if not identifier:
        return arguments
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
            word = _with_stable_markers(config, Path(word))
        result.append(word)
    return result


def _with_stable_markers(config: LauncherConfig, path: Path) -> str:
    @functools.cache
    def stable(name: str) -> str:
        return name if name.startswith("<") else config.stable(absolute(name))

    def rewrite(marker: re.Match[str]) -> str:
        return marker[0].replace(marker["file"], stable(marker["file"]), 1)

    # A copy, because nvcc may be reading the original for its dependency list.
    copy = path.with_suffix(".stable.ii")
    text = LINE_MARKER.sub(rewrite, "\n" + os.fsdecode(path.read_bytes()))
    copy.write_bytes(os.fsencode(text[1:]))
    return str(copy)
