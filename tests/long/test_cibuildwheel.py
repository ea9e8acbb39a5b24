"""The real cibuildwheel, with a stand-in for the engine and for the manylinux image."""

import json
import os
import shutil
import sys

import pytest

from projects import REPOSITORY, conda_programs, kernels_checkout, members, run
from wheelyard.toolchain.cxx_runtime import write_link_scripts

pytestmark = pytest.mark.skipif(
    os.geteuid() or not shutil.which("debootstrap"), reason="needs root and debootstrap"
)
# cibuildwheel's own audit would download virtualenv from GitHub.
CONTAINED = {"CIBW_CONTAINER_ENGINE": "docker; disable_host_mount: true", "CIBW_AUDIT_COMMAND": ""}
NETWORK_FILES = ("/etc/hosts", "/etc/resolv.conf", "/etc/ssl/certs/ca-certificates.crt")


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.fixture(scope="module")
def engine(cell_build, tmp_path_factory):
    """Debian, with Pythons and a gcc that links for glibc 2.28 where manylinux has its own."""
    home, cpu = tmp_path_factory.mktemp("engine"), cell_build("cpu")
    image, compilers = home / "image", cpu.compilers
    run("debootstrap", "--variant=minbase", "--include=ca-certificates,git", "bookworm", image)
    for name in NETWORK_FILES:
        shutil.copy(name, f"{image}{name}")
    for folder in ("opt/python", "opt/link"):
        (image / folder).mkdir()
    write_link_scripts(image / "opt/link", compilers.prefix, compilers.old_runtime)
    for program in compilers.prefix.glob("bin/x86_64-conda-linux-gnu-*"):
        name = program.name.removeprefix("x86_64-conda-linux-gnu-")
        flags = "-L/opt/link" if name in ("gcc", "g++", "cc", "c++") else ""
        script(image / "usr/local/bin" / name, f'exec {program} {flags} "$@"')
    for minor in (9, 12, 13):
        abi = f"python_abi 3.{minor}.* *_cp3{minor}"
        prefix = conda_programs(f"python 3.{minor}.*", abi, "python-build", "pip").parent
        (image / f"opt/python/cp3{minor}-cp3{minor}").symlink_to(prefix)
    run(sys.executable, "-m", "pip", "install", f"--target={image}/opt/auditwheel", "auditwheel")
    auditwheel = "PYTHONPATH=/opt/auditwheel /opt/python/cp312-cp312/bin/python -m auditwheel"
    script(image / "usr/local/bin/auditwheel", f'{auditwheel} "$@"')
    (image / "usr/local/bin/patchelf").symlink_to(compilers.tool("patchelf"))
    shared = ["/dev", "/proc", str(compilers.prefix.parent)]
    env = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": "/root"}
    config = {"volumes": [[each, each] for each in shared], "env": env}
    env["SSL_CERT_FILE"] = NETWORK_FILES[-1]
    (home / "image.json").write_text(json.dumps(config))
    stand_in = REPOSITORY / "tests/engine_stand_in.py"
    script(home / "docker", f'ENGINE_HOME={home} exec {sys.executable} {stand_in} "$@"')
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{home}:{os.environ['PATH']}")
        yield home
    shutil.rmtree(image)


def test_the_kernels_are_built_labelled_and_audited(engine, tmp_path):
    checkout = kernels_checkout(tmp_path)
    checkout.command("nox", "-s", "build-3.12-cpu", "--", "--builder", "cibuildwheel")
    (wheel,) = checkout.root.glob("dist/*")
    assert wheel.name.endswith("+cpu-cp310-abi3-manylinux_2_28_x86_64.whl")
    assert len([name for name in members(wheel) if "/_cpu." in name and ".so" in name]) == 5
    assert "manylinux_2_28_x86_64" in (engine / "images-asked-for").read_text()
    run("wheelyard", "audit", wheel)
    assert "tests passed" in checkout.command("nox", "-s", "test-3.12-cpu").stdout


def test_a_plain_cibuildwheel_builds_this_repository(engine, tmp_path):
    checkout = kernels_checkout(tmp_path)
    checkout.command("cibuildwheel", env=os.environ | CONTAINED)
    (wheel,) = checkout.root.glob("wheelhouse/*")
    assert "wheelyard_kernels/_cpu.abi3.so" in members(wheel)


def test_pythons_share_objects_in_the_container(engine, project, tmp_path):
    extra = 'builder = "cibuildwheel"\nimage = "example/builder:1"'
    project.configure("cpu", torch=False, pythons=("3.12", "3.13"), extra=extra)
    project.without_torch(answer=f"int answer() {{ return {hash(tmp_path) % 10**9}; }}").commit()
    project.command("invoke", "lock")
    first, second = project.attempt()
    assert (first.error, second.error) == (None, None)
    assert "-cp312-" in first.wheel.path.name
    assert "-cp313-" in second.wheel.path.name
    assert "answer.cpp: compiled" in first.log.read_text()
    assert "answer.cpp: cached" in second.log.read_text()
    assert (engine / "images-asked-for").read_text().endswith("example/builder:1\n")


def test_a_python_that_fails_leaves_the_earlier_wheel(engine, project):
    project.configure(
        "cpu", torch=False, pythons=("3.12", "3.13"), extra='builder = "cibuildwheel"'
    )
    answer = "#include <Python.h>\nint answer() { static_assert(PY_MINOR_VERSION < 13); return 1; }"
    needs_history = "assert not os.path.exists('.git') or not os.system('git log')"
    first, second = project.without_torch(answer=answer, before=needs_history).commit().attempt()
    assert first.error is None
    assert list(project.root.glob("dist/*")) == [first.wheel.path]
    assert "static assertion failed" in str(second.error)
