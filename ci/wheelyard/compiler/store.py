"""The object cache, with ccache as its storage.

ccache never sees the real command. It is shown a stand-in source file that holds our key, and a
stand-in compiler that hands over an object already built, with the files that went into it. In
depend mode it then returns that object whenever the key and the content of those files match.
That leaves sizes, eviction and concurrency to ccache, and the meaning of nvcc's flags to us.
"""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from wheelyard import process
from wheelyard.compiler.config import LauncherConfig
from wheelyard.compiler.depfile import read_depfile, write_depfile

STAND_IN_COMPILER = """\
#!/bin/sh
[ -f built.o ] && cp built.o stored.o && cp built.d stored.d && cat built.log >&2
"""
REMOTE_CACHE = "WHEELYARD_REMOTE_CACHE"
# ccache reads inputs through links in this folder, so that their paths are the same in any build.
_ROOTS = "roots"


@dataclass(frozen=True)
class Built:
    inputs: list[str]
    messages: str


@dataclass(frozen=True)
class ObjectStore:
    config: LauncherConfig
    scratch: Path
    key: str

    def __post_init__(self) -> None:
        (self.scratch / "key.c").write_text(self.key)
        (self.scratch / _ROOTS).mkdir()
        for name, folder in self.config.roots.items():
            (self.scratch / _ROOTS / name).symlink_to(folder)

    def fetch(self, output: str) -> Built | None:
        finished = self._ccache()
        if finished.status:
            return None
        shutil.move(self.scratch / "stored.o", output)
        inputs = [
            self.config.real(name, _ROOTS) for name in read_depfile(self.scratch / "stored.d")
        ]
        return Built(inputs, finished.output)

    def keep(self, output: str, built: Built) -> None:
        """A store that fails makes later builds slower, not wrong."""
        shutil.copyfile(output, self.scratch / "built.o")
        inputs = [self.config.stable(name, _ROOTS) for name in built.inputs]
        write_depfile(self.scratch / "built.d", "stored.o", inputs)
        (self.scratch / "built.log").write_text(self.config.stable(built.messages), "utf-8")
        self._ccache()

    def _ccache(self) -> process.Finished:
        command = [self.config.tools["ccache"], f"{self.config.work}/stand-in-compiler"]
        command += ["-c", "key.c", "-o", "stored.o", "-MD", "-MF", "stored.d"]
        env = {
            "PATH": os.environ.get("PATH", os.defpath),
            "CCACHE_CONFIGPATH": os.devnull,
            "CCACHE_DIR": self.config.objects,
            "CCACHE_TEMPDIR": f"{self.config.work}/scratch/ccache",
            "CCACHE_MAXSIZE": f"{max(1, self.config.objects_limit // 1000)}k",
            "CCACHE_COMPILERTYPE": "gcc",
            "CCACHE_COMPILERCHECK": "none",
            "CCACHE_DEPEND": "1",
            "CCACHE_NOHASHDIR": "1",
            # The launcher makes these checks itself, against the time that the compiler ran.
            "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime,time_macros",
        }
        return process.attempt(command, cwd=self.scratch, env=env | remote_storage(os.environ))


def remote_storage(environ: Mapping[str, str]) -> dict[str, str]:
    """ccache treats a store that does not answer as one that lacks the object."""
    if not (url := environ.get(REMOTE_CACHE, "").strip()):
        return {}
    # A pull request's code must not decide what a release links.
    is_untrusted = environ.get("GITHUB_EVENT_NAME", "").startswith("pull_request")
    return {"CCACHE_REMOTE_STORAGE": url + "|read-only=true" * is_untrusted}
