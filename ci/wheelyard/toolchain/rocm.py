"""An installed ROCm, as a workspace presents it."""

from collections.abc import Sequence
from pathlib import Path

from wheelyard import process
from wheelyard.toolchain.gpu import GpuToolchain, ToolkitHome, link_all


class Rocm(GpuToolchain):
    def make_home(
        self, home: Path, toolkit: Path, gcc: Path, wheels: Sequence[Path]
    ) -> ToolkitHome:
        link_all(home / "bin", toolkit.glob("bin/*"))
        link_all(home, (path for path in toolkit.iterdir() if path.name != "bin"))
        return ToolkitHome(
            compiler=toolkit / "bin/hipcc",
            compile_flags=_headers_of(gcc),
            system_libraries=toolkit / "lib",
        )


def _headers_of(gcc: Path) -> list[str]:
    """Without these flags, hipcc's clang would take this machine's C and C++ headers."""
    library, sysroot = (
        process.read([gcc, flag], "ask gcc").strip()
        for flag in ("-print-libgcc-file-name", "-print-sysroot")
    )
    flags = [f"--gcc-install-dir={Path(library).parent}"]
    return flags + [f"--sysroot={sysroot}"] * bool(sysroot)
