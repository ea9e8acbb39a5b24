"""Sees which modules the tests compile, by standing in front of the compilers.

Only calls from ninja count. That is how `torch.utils.cpp_extension.load` builds, and it leaves out
what `torch.compile` and Triton generate, which no wheel could hold.
"""

import os
import re
import shlex
import shutil
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from wheelyard.compiler.command import linked_output, parse_flags
from wheelyard.files import write_script

STEP = "WHEELYARD_STEP"
RUN_FOLDER = "run"
"""The tests lie in this folder, whose name pytest may put before their names."""
_COMPILERS = ("c++", "g++", "clang++", "cc", "gcc", "clang")
_NINJA = '#!/bin/sh\nWHEELYARD_UNDER_NINJA=1 exec {real} "$@"\n'
_COMPILER = """\
#!/bin/sh
[ -z "$WHEELYARD_UNDER_NINJA" ] ||
  printf '%s\\0' "${{PYTEST_CURRENT_TEST:-$WHEELYARD_STEP}}" "$@" >> {calls}/$$ || exit
exec {real} "$@"
"""


@dataclass(frozen=True)
class Watch:
    folder: Path

    def around(self, env: Mapping[str, str]) -> dict[str, str]:
        """Returns `env` with its compilers watched. nvcc is seen through its host compiler."""
        for name in ("bin", "calls", "modules"):
            (self.folder / name).mkdir(parents=True)
        # Modules that an earlier run compiled would hide the misses.
        env = {**env, "TORCH_EXTENSIONS_DIR": str(self.folder / "modules")}
        env.setdefault("CCACHE_PATH", env["PATH"])  # or it takes a shim for the real compiler
        for name in (*_COMPILERS, "ninja"):
            if real := shutil.which(name, path=env["PATH"]):
                self._shim(self.folder / "bin" / name, [real])
        for variable in ("CC", "CXX"):
            words = shlex.split(env.get(variable, ""))
            # One that is found on PATH under a usual name is watched already.
            if words and words[-1] not in _COMPILERS:
                env[variable] = str(
                    self._shim(self.folder / variable / Path(words[-1]).name, words)
                )
        return env | {"PATH": os.pathsep.join([str(self.folder / "bin"), env["PATH"]])}

    def _shim(self, path: Path, real: list[str]) -> Path:
        text = _NINJA if path.name == "ninja" else _COMPILER
        calls = shlex.quote(str(self.folder / "calls"))
        write_script(path, text.format(real=shlex.join(real), calls=calls))
        return path

    def misses(self, *earlier: "Watch") -> dict[str, list[str]]:
        """Returns each module, with the tests during which it was compiled."""
        found = defaultdict(set)
        for call in (each for watch in (self, *earlier) for each in watch.folder.glob("calls/*")):
            test, *arguments = call.read_bytes().decode(errors="replace").split("\0")[:-1]
            if module := _module(arguments):
                found[module].add(
                    re.sub(r" \((setup|call|teardown)\)$", "", test).removeprefix(f"{RUN_FOLDER}/")
                )
        return {module: sorted(found[module]) for module in sorted(found)}


def _module(arguments: list[str]) -> str | None:
    """torch names it to each compilation, so one that fails before its link is seen too."""
    flags = list(parse_flags(arguments))
    for flag in flags:
        name, _, value = (flag.value or "").partition("=")
        if flag.name == "-D" and name == "TORCH_EXTENSION_NAME":
            return value
    output = linked_output(flags) if "-shared" in arguments else None
    return Path(output).name.partition(".")[0] if output else None
