"""The ID that nvcc puts in the names of what is local to a source file.

Its own is made from the file's absolute path and, in a file with no external symbol, from the time
and the process ID.
"""

import re
from pathlib import Path

# Most names give the length of the ID, or of the identifier that holds it.
_MEASURED = re.compile(
    r"(?:(?<=__nv_static_)(\d+)_|(\d\d|1\d\d))(?=(?:_GLOBAL__N_|_INTERNAL)?_[0-9a-f]{8}_\d+_)"
)
_LAST = re.compile(r"_[0-9a-f]{8}_\d+_\w+?_(?:cu|cpp|cc)_(?:[0-9a-f]{8}(?:_\d+)?|\w{1,8})\b")


def module_id(source: str, digest: str) -> str:
    """Returns an ID in the shape of nvcc's own."""
    name = re.sub(r"[^A-Za-z0-9]", "_", Path(source).name)
    return f"_{digest[:8]}_{len(name)}_{name}_{digest[8:16]}"


def without_module_ids(text: str) -> str:
    """Returns what is the same in `text` for any ID."""
    pieces, done = [], 0
    while found := _MEASURED.search(text, done):
        pieces.append(text[done : found.start()])
        done = found.end() + int(found[1] or found[2])
    text = _LAST.sub("", "".join([*pieces, text[done:]]))
    # A kernel's stub holds the kernel's name, so its own length varies too.
    return re.sub(r"\d+(?=__device_stub_)", "", text)
