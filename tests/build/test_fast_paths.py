"""Work that is done in parallel, or in one pass, gives what the slow way would."""

import os
import random
import zipfile

import pytest

from projects import KERNEL, cell_build_for, sandbox
from wheels import make_wheel
from wheelyard.audit.facts.reader import read_wheel
from wheelyard.wheel.archive import Archive
from wheelyard.wheel.metadata import WheelName
from wheelyard.wheel.writer import BLOCK, write_wheel

ZEROS = ".zero 20000000\n.data\n.zero 20000000\n"


@pytest.mark.parametrize("size", [0, 1, BLOCK, BLOCK + 1, 5 * BLOCK])
def test_compression_gives_the_same_bytes_on_any_number_of_cores(tmp_path, monkeypatch, size):
    content = (random.Random(size).randbytes(20_000) * 600)[:size]
    for cores in (1, 7):
        monkeypatch.setattr(os, "cpu_count", lambda cores=cores: cores)
        write_wheel(tmp_path / f"{cores}.whl", {"a": content, "a.dist-info/METADATA": b""})
    assert (tmp_path / "1.whl").read_bytes() == (tmp_path / "7.whl").read_bytes()
    with zipfile.ZipFile(tmp_path / "1.whl") as wheel:
        assert wheel.read("a") == content
        assert wheel.getinfo("a").compress_size < 20_100 + size / 20


def test_a_large_library_is_inflated_once_and_a_lookalike_is_no_gpu_code(
    project, tmp_path, monkeypatch
):
    files = {
        "kernel.cu": KERNEL,
        "other.cu": "__global__ void never_loaded() {}",
        "data.s": '.section .rodata\n.balign 8\n.incbin "other.fatbin"\n' + ZEROS,
    }
    with sandbox(cell_build_for(project.configure("cu121", torch=False).plan()), files) as box:
        box.run("nvcc", "-arch=sm_90", "-fatbin", "other.cu")
        box.run("nvcc", "-arch=sm_80", "-shared", "-Xcompiler=-fPIC", "-c", "kernel.cu")
        box.run("g++", "-shared", "kernel.o", "data.s", "-o", "big.so")
        path = make_wheel(tmp_path, {"big.so": (box.source / "big.so").read_bytes()})
    inflated, original = [], Archive.blocks

    def counted(archive, member):
        for block in original(archive, member):
            inflated.append(len(block))
            yield block

    monkeypatch.setattr(Archive, "blocks", counted)
    binary = read_wheel(path, WheelName.parse(path.name)).binaries["big.so"]
    assert {name for code in binary.gpu_code for name in code.kernels} == {"_Z5twicePf"}
    assert sum(inflated) < 44_000_000


def test_an_extension_without_ninja_compiles_its_files_at_once(project, tmp_path, monkeypatch):
    """Each compiler waits until another has started."""
    monkeypatch.setattr("wheelyard.build.workspace.machine_budget", lambda _: 2)
    meet = tmp_path / "meet"
    meet.write_text(f"""#!/bin/sh
case "$*" in *cc1plus*)
  touch {tmp_path}/started-$$
  timeout 30 sh -c 'until [ $(ls {tmp_path} | grep -c started-) -gt 1 ]; do sleep 0.1; done' || exit
esac
exec "$@"
""")
    meet.chmod(0o755)
    before = """
        class BuildExtension(BuildExtension.with_options(use_ninja=False)):
            def build_extension(self, extension):
                super().build_extension(extension)
                assert not self.compiler.has_function("absent", includes=["absent.h"])
    """
    project.configure("cpu").with_torch(
        "CppExtension", f'extra_compile_args=["-wrapper", "{meet}"]', before
    )
    assert [each.outcome for each in project.build().events] == ["compiled", "compiled", "failed"]


def test_a_command_that_the_project_wraps_is_not_put_off(project, monkeypatch):
    """The wrapper changes a variable and a file around each command."""
    monkeypatch.setattr("wheelyard.build.workspace.machine_budget", lambda _: 2)
    before = """
        class BuildExtension(BuildExtension.with_options(use_ninja=False)):
            def build_extensions(self):
                original = self.compiler._compile
                def wrapped(target, source, *rest):
                    os.makedirs("made", exist_ok=True)
                    open("made/v.h", "w").write("#define V 42")
                    os.environ["CPATH"] = "made"
                    original(target, source, *rest)
                    assert os.path.exists(target)
                    del os.environ["CPATH"]
                    os.remove("made/v.h")
                self.compiler._compile = wrapped
                super().build_extensions()
    """
    project.configure("cpu").with_torch("CppExtension", before=before)
    project.write({"answer.cpp": "#include <v.h>\nint answer() { return V; }"})
    assert [each.outcome for each in project.build().events] == ["compiled", "compiled"]
