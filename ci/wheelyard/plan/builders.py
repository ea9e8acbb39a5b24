"""Which builder takes a cell, and why this machine may not be able to run it."""

from wheelyard.errors import SettingsError
from wheelyard.plan.compatibility import toolkit_row
from wheelyard.plan.model import Compatibility
from wheelyard.plan.platforms import QEMU, Host, Platform
from wheelyard.plan.targets import Target
from wheelyard.plan.versions import Python, dotted

LOCAL, CIBUILDWHEEL = "local", "cibuildwheel"
IN_IMAGE = "image"
"""This is the local builder within cibuildwheel's container, with that image's tools."""

_NOT_IN_CIBUILDWHEEL = (Python((3, 8)), Python((3, 13), free_threaded=True))


def local_refusal(
    tables: Compatibility, target: Target, platform: Platform, toolkit: str | None
) -> str | None:
    """Says why the local toolchain cannot serve, on any machine."""
    if platform.is_windows:
        return "the local toolchain is for Linux"
    row = target.accelerator
    if row.toolkit and not row.toolkit.is_fetched and not toolkit:
        return f"{row.title} cannot be fetched; name an installed one in toolkit"
    if not toolkit and not toolkit_row(tables, target).on_conda_forge:
        return f"conda-forge has no nvcc {dotted(target.version)}; name an installed one in toolkit"
    return None


def obstacle(
    builder: str,
    refusal: str | None,
    python: Python,
    target: Target,
    platform: Platform,
    host: Host,
) -> str | None:
    if not target.accelerator.is_buildable:
        return f"{target.accelerator.title} wheels are built elsewhere, and released with --wheels"
    if builder == IN_IMAGE:
        return None
    if builder == CIBUILDWHEEL and python in _NOT_IN_CIBUILDWHEEL:
        return f"cibuildwheel cannot build for Python {python}"
    if builder == LOCAL and refusal:
        return refusal
    if builder == LOCAL and host.emulates(platform) and not target.accelerator.is_gpu:
        return None if QEMU in host.programs else f"cross-compiling needs {QEMU} on PATH"
    if platform != host.platform:
        return f"it needs a {platform} machine, and this is {host.platform}"
    if builder == CIBUILDWHEEL and not platform.is_windows and not host.engine:
        return "cibuildwheel needs docker or podman" + (f", and {refusal}" if refusal else "")
    return None


def exists_on(target: Target, platform: Platform) -> bool:
    return platform in target.accelerator.platforms


def check_platform(target: Target, platform: Platform) -> None:
    if not exists_on(target, platform):
        raise SettingsError(
            f"torch has no {target} build for {platform}.", "Give that target its own platforms."
        )


def default_image(target: Target, platform: Platform) -> str | None:
    """Returns PyTorch's image, which has the toolkit and its gcc, or None for cibuildwheel's."""
    family = "manylinuxaarch64" if platform.machine == "aarch64" else "manylinux2_28"
    toolkit = target.accelerator.toolkit
    return f"pytorch/{family}-builder:{toolkit.name}{dotted(target.version)}" if toolkit else None
