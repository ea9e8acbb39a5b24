import sys

import pytest

from projects import MODULE, environment_of, extracted, run, write_files
from wheels import make_wheel
from wheelyard.variants.merge import merge_wheels

ABI3 = "cp310-abi3-manylinux_2_28_x86_64"


@pytest.fixture(scope="session")
def module(gxx, cell_build):
    """A real module whose `answer()` tells its builds apart."""
    include = environment_of(cell_build("cu121")).include

    def module(answer, *flags, more=""):
        source = f"{MODULE}\nint answer() {{ return {answer}; }}\n{more}"
        return gxx(
            source, f"-I{include}", "-DPy_LIMITED_API=0x030A0000", "-O3", *flags
        ).read_bytes()

    return module


@pytest.fixture
def build(module, tmp_path):
    def build(label, answer, *flags, files=None, more="", tag=ABI3, **options):
        own = {"tiny/__init__.py": "", "tiny/ext.abi3.so": module(answer, *flags, more=more)}
        options.setdefault("version", f"1.0+{label}" if label else "1.0")
        return make_wheel(tmp_path / f"in{answer}", own | (files or {}), tag=tag, **options)

    return build


@pytest.fixture
def merge(tmp_path):
    return lambda *wheels: merge_wheels(wheels, tmp_path / "out")


@pytest.fixture
def imported(tmp_path):
    """Imports the module beside a stand-in for torch that only describes itself."""

    def imported(wheel, torch=None, cuda=None, **env):
        site = extracted(wheel, tmp_path / f"site-{torch}-{cuda}")
        stand_in = f"""
            import types
            __version__, version = {torch!r}, types.SimpleNamespace(cuda={cuda!r}, hip=None)
            compiled_with_cxx11_abi = lambda: True
        """
        write_files(site, {"torch.py": stand_in} if torch else {})
        use = "from tiny import ext; import tiny.ext as e; print(ext.answer(), e.__variant__)"
        return run(sys.executable, "-S", "-c", use, cwd=site, env=env, check=False).stdout.strip()

    return imported
