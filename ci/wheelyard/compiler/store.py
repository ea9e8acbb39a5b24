"""The object cache, with ccache as its storage.

ccache never sees the real command. It is shown a stand-in source file that holds our key, and a
stand-in compiler that hands over what is to be stored. That leaves sizes, eviction, concurrency and
remote storage to ccache, and all that decides a hit to us.
"""

import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from wheelyard import process
from wheelyard.compiler.config import LauncherConfig

STAND_IN_COMPILER = """\
#!/bin/sh
[ -f given ] && mv given stored.o && echo 'stored.o: key.c' > stored.d && cat given.log >&2
"""
REMOTE_CACHE = "WHEELYARD_REMOTE_CACHE"


@dataclass(frozen=True)
class Stored:
    content: bytes
    messages: str = ""


@dataclass(frozen=True)
class ObjectStore:
    config: LauncherConfig
    scratch: Path

    def fetch(self, key: str) -> Stored | None:
        if self.config.comparing == "afresh":
            return None
        folder = self._folder(key)
        finished = self._ccache(folder, {})
        if finished.status:
            return None
        return Stored((folder / "stored.o").read_bytes(), finished.output)

    def keep(self, key: str, stored: Stored) -> None:
        """Replaces what the key had. A store that fails makes later builds slower, not wrong."""
        folder = self._folder(key)
        (folder / "given").write_bytes(stored.content)
        (folder / "given.log").write_text(self.config.stable(stored.messages), "utf-8")
        self._ccache(folder, {"CCACHE_RECACHE": "1"})

    def _folder(self, key: str) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        (folder / "key.c").write_text(key)
        return folder

    def _ccache(self, folder: Path, options: dict[str, str]) -> process.Finished:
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
            "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime",  # of the key's file
        }
        return process.attempt(command, cwd=folder, env=env | options | remote_storage(os.environ))


def remote_storage(environ: Mapping[str, str]) -> dict[str, str]:
    """ccache treats a store that does not answer as one that lacks the object."""
    if not (url := environ.get(REMOTE_CACHE, "").strip()):
        return {}
    # A pull request's code must not decide what a release links.
    is_untrusted = environ.get("GITHUB_EVENT_NAME", "").startswith("pull_request")
    return {"CCACHE_REMOTE_STORAGE": url + "|read-only=true" * is_untrusted}
