"""Published extensions, downloaded as sdists and given nothing but wheelyard's settings."""

import hashlib
import shutil
import tempfile
import tomllib
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from wheelyard import process
from wheelyard.wheel.archive import unpack_sdist

FOLDER = Path(".nox/published").resolve()
PYTHONS = ["3.8", "3.9", "3.10", "3.11", "3.12"]

_SETTINGS = """
[tool.wheelyard]
python = {pythons}
env = {{ {env} }}

[tool.wheelyard.targets.cu121]
torch = ["2.4.1"]
archs = ["8.0", "9.0"]
"""


@dataclass(frozen=True)
class Published:
    name: str
    version: str
    env: str = ""

    def adopt(self) -> Path:
        """A fresh copy of the project, ready for `nox`."""
        project = FOLDER / self.name
        shutil.rmtree(project, ignore_errors=True)
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
            unpack_sdist(self._download(Path(folder)), project)
        with (project / "pyproject.toml").open("a") as settings:
            settings.write(_SETTINGS.format(pythons=PYTHONS, env=self.env))
        (project / "noxfile.py").write_text("from wheelyard.sessions import register\nregister()\n")
        (project / "tasks.py").write_text("from wheelyard.tasks import ns\n")
        return project

    def _download(self, folder: Path) -> Path:
        # uv finds the file on whatever index this machine uses. Given the metadata, it does so
        # without running the project's setup.py.
        (folder / "uv.toml").write_text(
            f'[[dependency-metadata]]\nname = "{self.name}"\nversion = "{self.version}"\n'
        )
        (folder / "wanted.in").write_text(f"{self.name}=={self.version}")
        command = [find_uv_bin(), "pip", "compile", "--no-deps", "wanted.in", "-o", "pylock.toml"]
        process.run(command, f"find the sdist of {self.name}", cwd=folder)
        (package,) = tomllib.loads((folder / "pylock.toml").read_text())["packages"]
        path, _ = urllib.request.urlretrieve(package["sdist"]["url"], folder / "sdist.tar.gz")
        digest = hashlib.sha256(Path(path).read_bytes()).hexdigest()
        if digest != package["sdist"]["hashes"]["sha256"]:
            raise SystemExit(f"The download of {self.name} does not have the index's hash.")
        return Path(path)


NERFACC = Published("nerfacc", "0.5.3")
PROJECTS = (
    NERFACC,
    Published("torchsort", "0.1.10"),
    # Without this, the project tries to download a wheel instead of compiling.
    Published("causal-conv1d", "1.7.0", 'CAUSAL_CONV1D_FORCE_BUILD = "TRUE"'),
)
