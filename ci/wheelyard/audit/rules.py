"""What a cell's binaries must be, judged from their facts alone."""

import enum
import re
from collections.abc import Iterable, Mapping, Sequence

from wheelyard.audit.elf import Binary
from wheelyard.errors import CheckError
from wheelyard.plan.archs import CudaArch
from wheelyard.plan.compatibility import listed

_CUDA_LIBRARY = re.compile(
    r"lib(cu(da|dart|blas|blasLt|dnn|fft|file|pti|rand|solver|sparse|sparseLt|tensor)"
    r"|nv(rtc|JitLink|ToolsExt|shmem_host|idia-\w+)|nccl|(torch|c10)_cuda)\b"
)
# A mangled name gives each namespace with its length in front.
_TORCH_CXX_SYMBOL = re.compile(r"_Z.*?N[KRO]*(2at|3c10|5torch|6caffe2)[\dL]|_?THP[A-Z]")
_TORCH_C_SYMBOL = re.compile(r"(aoti_)?torch_")


class TorchAbi(enum.Enum):
    NONE = enum.auto()
    STABLE = enum.auto()
    CXX = enum.auto()


def torch_abi(binaries: Iterable[Binary]) -> TorchAbi:
    needed = {symbol for binary in binaries for symbol in binary.needed}
    if any(map(_TORCH_CXX_SYMBOL.match, needed)):
        return TorchAbi.CXX
    return TorchAbi.STABLE if any(map(_TORCH_C_SYMBOL.match, needed)) else TorchAbi.NONE


def machine_archs(binaries: Iterable[Binary]) -> list[CudaArch]:
    return sorted({code.arch for each in binaries for code in each.gpu_code if not code.is_ptx})


def check_archs(binaries: Sequence[Binary], declared: Sequence[CudaArch]) -> None:
    code = [entry for binary in binaries for entry in binary.gpu_code]
    if not code:
        raise CheckError(
            "This is a CUDA cell, but its wheel holds no GPU code.",
            "If the build has a switch such as FORCE_CUDA, set it in env. If it looks for .cu "
            "files, check that MANIFEST.in puts them in the sdist.",
        )
    machine = machine_archs(binaries)
    ptx = sorted({entry.arch for entry in code if entry.is_ptx})
    missing = [
        arch
        for arch in declared
        if not any(built.covers(arch) for built in machine)
        or (arch.with_ptx and not any(_ptx_covers(built, arch) for built in ptx))
    ]
    if missing:
        raise CheckError(
            f"The wheel has no code for {listed(missing)}. "
            f"It has machine code for {listed(machine)}, and PTX for {listed(ptx)}.",
            "The build seems to choose its own architectures. Declare those in archs, or pass "
            "{archs} through env to the variable that it reads.",
        )


def _ptx_covers(built: CudaArch, wanted: CudaArch) -> bool:
    return built.sm == wanted.sm if built.suffix else built <= wanted


def check_no_cuda(binaries: Mapping[str, Binary]) -> None:
    for name, binary in binaries.items():
        found = [*filter(_CUDA_LIBRARY.match, binary.libraries)]
        if found or binary.gpu_code:
            raise CheckError(
                f"This is a cpu cell, but {name} uses CUDA: {', '.join(found) or 'GPU code'}.",
                "Turn CUDA off for this target in its env, or make the build leave it out when "
                "torch.version.cuda is None.",
            )


def check_static_cudart(binaries: Mapping[str, Binary]) -> None:
    for name, binary in binaries.items():
        for library in binary.libraries:
            if re.match(r"libcudart\b", library):
                raise CheckError(
                    f"static-cudart is set, but {name} needs {library}.",
                    "Link it with -lcudart rather than by file name, or drop the setting.",
                )
