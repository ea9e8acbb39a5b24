"""Published extensions: their wheels, and their sdists with only wheelyard's settings added."""

import shutil
import tempfile
import tomllib
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from uv import find_uv_bin

from wheelyard import process
from wheelyard.files import sha256_of
from wheelyard.source.snapshot import unpack_sdist

FOLDER = Path(__file__).parents[1] / ".nox/published"
LINUX, WINDOWS = "x86_64-manylinux_2_28", "x86_64-pc-windows-msvc"
PYTHONS = ("3.8", "3.9", "3.10", "3.11", "3.12")

_SETTINGS = """
[tool.wheelyard]
python = {pythons}
env = {{ {env} }}

[tool.wheelyard.targets.cu121]
torch = ["2.4.1"]
archs = {archs}
"""


@dataclass(frozen=True)
class Published:
    name: str
    version: str
    env: str = ""
    pythons: tuple[str, ...] = PYTHONS
    archs: tuple[str, ...] = ("8.0", "9.0")

    def adopt(self) -> Path:
        """Returns a fresh copy of the project, ready for `nox`."""
        project = FOLDER / self.name
        shutil.rmtree(project, ignore_errors=True)
        unpack_sdist(download(self.name, self.version, FOLDER), project)
        with (project / "pyproject.toml").open("a") as settings:
            settings.write(
                _SETTINGS.format(pythons=[*self.pythons], env=self.env, archs=[*self.archs])
            )
        (project / "noxfile.py").write_text("from wheelyard.sessions import register\nregister()\n")
        (project / "tasks.py").write_text("from wheelyard.tasks import ns\n")
        return project


def download(name: str, version: str, folder: Path, platform: str | None = None) -> Path:
    """Fetches the wheel for CPython 3.12 on `platform`, or with None the sdist."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as work:
        # uv finds the file on whatever index this machine uses. Given the metadata, it does so
        # without running the project's setup.py.
        Path(work, "uv.toml").write_text(
            f'[[dependency-metadata]]\nname = "{name}"\nversion = "{version}"\n'
        )
        Path(work, "wanted.in").write_text(f"{name}=={version}")
        command = [find_uv_bin(), "pip", "compile", "--no-deps", "wanted.in", "-o", "pylock.toml"]
        command += ["--python-version=3.12", f"--python-platform={platform}"] if platform else []
        process.run(command, f"find {name} {version}", cwd=Path(work))
        (package,) = tomllib.loads(Path(work, "pylock.toml").read_text())["packages"]
    file = package["wheels"][0] if platform else package["sdist"]
    path: Path = folder / file["url"].rpartition("/")[2]
    with FileLock(folder / f".{name}.lock"):
        if not path.exists() or sha256_of(path) != file["hashes"]["sha256"]:
            urllib.request.urlretrieve(file["url"], path)
            if sha256_of(path) != file["hashes"]["sha256"]:
                raise SystemExit(f"The download of {name} does not have the index's hash.")
    return path


NERFACC = Published("nerfacc", "0.5.3")
TORCHSORT = Published("torchsort", "0.1.10")
# Without this, the project tries to download a wheel instead of compiling.
CAUSAL_CONV1D = Published("causal-conv1d", "1.7.0", 'CAUSAL_CONV1D_FORCE_BUILD = "TRUE"')
SMALL = tuple(
    Published(name, version, pythons=PYTHONS[-3:], archs=("7.5", "8.0", "8.6", "9.0"))
    for name, version in (
        ("torch-linear-assignment", "0.0.6"),
        ("spatial-correlation-sampler", "0.5.0"),
    )
)
PROJECTS = (NERFACC, TORCHSORT, CAUSAL_CONV1D, *SMALL)
