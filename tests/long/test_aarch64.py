"""Cross-compiled, and run under qemu beside torch's own aarch64 build."""

import re
import shutil

import pytest

from projects import kernels_checkout, members
from wheelyard.plan.platforms import QEMU


@pytest.mark.skipif(not shutil.which(QEMU), reason=f"{QEMU} is not on PATH")
def test_the_aarch64_wheel_computes_under_qemu(tmp_path):
    selfcheck = 'test-command = "python -m wheelyard_kernels"'
    checkout = kernels_checkout(tmp_path, {"test-command = .*": selfcheck})
    sessions = ("build-3.12-cpu", "test-3.12-cpu")
    checkout.command("nox", "-s", *sessions, "--", "--platform", "linux-aarch64")
    (wheel,) = checkout.root.glob("dist/wheelyard_kernels*")
    assert re.search(r"\+cpu-cp310-abi3-manylinux_2_2[0-8]_aarch64", wheel.name)
    assert any(name.endswith(".so") for name in members(wheel))
    (log,) = checkout.root.glob(".nox/wheelyard/logs/test-*")
    assert "Self-check on the CPU: " in log.read_text()
