"""A cell's own compilers, for tests that compile as they run."""

import os
from collections.abc import Mapping
from pathlib import Path

from wheelyard.files import write_forwarder
from wheelyard.plan.cells import Cell
from wheelyard.toolchain.compilers import Compilers
from wheelyard.toolchain.cuda_home import make_cuda_home
from wheelyard.toolchain.cxx_runtime import write_link_scripts


def with_compilers(
    env: Mapping[str, str], cell: Cell, compilers: Compilers, folder: Path, venv: Path
) -> dict[str, str]:
    """What they link runs on manylinux's C++ runtime, so on any machine that the wheels do."""
    assert compilers.old_runtime
    env = {name: value for name, value in env.items() if name not in ("CC", "CXX")}
    for name, tool in (("cc", "gcc"), ("gcc", "gcc"), ("c++", "g++"), ("g++", "g++")):
        write_forwarder(folder / "bin" / name, compilers.tool(tool), f"-L{folder}")
    write_link_scripts(folder, compilers.prefix, compilers.old_runtime)
    if toolkit := compilers.toolkit:
        home, wheels = folder / "cuda", sorted(venv.glob("lib/*/site-packages/nvidia/*"))
        make_cuda_home(home, toolkit, cell.platform, wheels, static_cudart=False)
        for place in (home, folder):
            write_forwarder(place / "bin/nvcc", home / "libexec/nvcc")
        env["CUDA_HOME"] = str(home)
        # torch cannot choose for itself without a GPU, and knows no `f` suffix.
        env.setdefault("TORCH_CUDA_ARCH_LIST", ";".join(map(str, cell.archs)).replace("f", ""))
    return env | {"PATH": os.pathsep.join([str(folder / "bin"), env["PATH"]])}
