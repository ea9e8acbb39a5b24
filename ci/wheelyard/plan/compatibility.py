"""Answers questions from the compatibility tables."""

from collections.abc import Iterable

from msgspec.structs import asdict
from packaging.version import Version

from wheelyard.errors import SettingsError
from wheelyard.plan.archs import CudaArch, GpuArch
from wheelyard.plan.model import Compatibility, CudaRow, TorchRow
from wheelyard.plan.settings import words
from wheelyard.plan.targets import Target
from wheelyard.plan.versions import Numbers, Python, Torch, dotted


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items)) or "none"


def torch_row(tables: Compatibility, torch: Torch | None) -> TorchRow:
    if torch is None:
        return TorchRow()
    minor = dotted(torch.minor)
    if minor not in tables.torch:
        raise SettingsError(
            f"torch {minor} is not in the compatibility table, which has {listed(tables.torch)}.",
            f'If it exists, add [tool.wheelyard.compatibility.torch."{minor}"].',
        )
    return tables.torch[minor]


def toolkit_row(tables: Compatibility, target: Target) -> CudaRow:
    """Returns the row of the target's toolkit. A column that its table lacks refuses nothing."""
    toolkit, version = target.accelerator.toolkit, dotted(target.version[:2])
    rows = getattr(tables, toolkit.name) if toolkit else {}
    if version in rows:
        return CudaRow(**asdict(rows[version]))
    if toolkit and toolkit.is_fetched:
        raise SettingsError(
            f"{target.accelerator.title} {version} is not in the compatibility table, which has "
            f"{listed(rows)}.",
            f'If it exists, add [tool.wheelyard.compatibility.{toolkit.name}."{version}"].',
        )
    return CudaRow()


def supports_python(row: TorchRow, python: Python) -> bool:
    return row.python is None or python in map(Python.parse, words(row.python))


def _supports_target(row: TorchRow, target: Target) -> bool:
    if row.targets is None or not target.accelerator.toolkit:
        return True
    return target in map(Target.parse, words(row.targets))


def check_target(tables: Compatibility, torch: Torch | None, target: Target) -> None:
    row = torch_row(tables, torch)
    if torch and not _supports_target(row, target):
        raise SettingsError(
            f"torch {torch} has no {target} build. It has cpu, {listed(row.targets or ())}.",
            f"{target} works with torch {listed(_torches_for(tables, target))}. To allow another "
            f'pair, set targets in [tool.wheelyard.compatibility.torch."{dotted(torch.minor)}"].',
        )


def python_refusal(
    tables: Compatibility, torch: Torch, target: Target, python: Python
) -> SettingsError:
    others = [
        minor
        for minor in _torches_for(tables, target)
        if supports_python(tables.torch[minor], python)
    ]
    return SettingsError(
        f"torch {torch} does not support Python {python}. "
        f"It supports {listed(torch_row(tables, torch).python or ())}.",
        f"Versions of torch that have both {target} and Python {python}: {listed(others)}.",
    )


def _torches_for(tables: Compatibility, target: Target) -> list[str]:
    return [
        minor
        for minor, row in tables.torch.items()
        if row.targets and _supports_target(row, target)
    ]


def default_archs(tables: Compatibility, torch: Torch | None, target: Target) -> list[str]:
    """Returns the architectures that this build of torch supports."""
    usual = toolkit_row(tables, target).archs
    return torch_row(tables, torch).archs.get(str(target), usual)


def driver_for_ptx(tables: Compatibility, ptx: Numbers) -> int | None:
    """Returns the oldest listed driver that can compile this version of PTX."""
    rows = tables.cuda.values()
    return min(
        (row.driver for row in rows if row.driver and row.ptx and Version(row.ptx).release >= ptx),
        default=None,
    )


def check_arch(tables: Compatibility, target: Target, arch: GpuArch) -> None:
    if not isinstance(arch, CudaArch):  # the tables have no limits for other compilers
        return
    if arch.suffix and arch.major < {"a": 9, "f": 10}[arch.suffix]:
        raise SettingsError(f"There is no architecture {arch}.", "Drop the suffix.")
    if not _compiles(toolkit_row(tables, target), arch):
        able = [version for version, row in tables.cuda.items() if _compiles(row, arch)]
        raise SettingsError(
            f"CUDA {dotted(target.version)} cannot compile for {arch}.",
            f"Drop it from the archs of {target}. Versions of CUDA that can: {listed(able)}.",
        )


def _compiles(row: CudaRow, arch: CudaArch) -> bool:
    gpu = arch.gpu
    return (
        (row.family_archs or arch.suffix != "f")
        and (row.oldest_arch is None or gpu >= CudaArch.parse(row.oldest_arch))
        and (row.newest_arch is None or gpu <= CudaArch.parse(row.newest_arch))
    )
