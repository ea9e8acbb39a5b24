"""`import_packages RESULT TORCH NAME...`: imports each name, and says which GPU there is."""

from __future__ import annotations

import importlib
import json
import re
import sys

_NEEDS_DRIVER = re.compile(r"lib(cuda|nvidia-ml)\.so\S*: cannot open|(CUDA|NVIDIA) driver")


def main(result: str, with_torch: str, *names: str) -> None:
    gpu, needs_driver = None, []
    if with_torch:
        import torch

        gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    for name in names:
        try:
            importlib.import_module(name)
        except Exception as error:
            if gpu or not _NEEDS_DRIVER.search(str(error)):
                raise
            needs_driver.append(name)
    with open(result, "w", encoding="utf-8") as file:
        json.dump({"gpu": gpu, "needs_driver": needs_driver}, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
