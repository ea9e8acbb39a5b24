"""Makes torch describe the cell's target to a build script, rather than the build machine.

It also lets an extension that does without ninja use all cores. This runs in every
Python that a cell can have, from 3.8 on.
"""

from __future__ import annotations

import importlib.abc
import importlib.util
import itertools
import os
import re
import sys
import traceback
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

_ARCH = re.compile(r"(\d+)\.(\d)([af]?)(\+PTX)?")
_ARCH_FLAG = re.compile(r"(^|\s)--?(gencode|generate-code|arch|gpu-architecture)\b")


def _patch_torch(torch: Any) -> None:
    archs = _ARCH.findall(os.environ["WHEELYARD_ARCHS"])
    # As if one GPU of each declared architecture were present.
    gpus = list(dict.fromkeys((int(major), int(minor)) for major, minor, _, _ in archs))

    def capability(device: Any = None) -> tuple[int, int]:
        index = str(device).rpartition(":")[2]  # of 1, "cuda:1" or torch.device("cuda:1")
        return gpus[int(index) if index.isdigit() else 0]

    def properties(device: Any = None) -> SimpleNamespace:
        major, minor = capability(device)
        name = on_amd[gpus.index((major, minor))] if on_amd else f"sm_{major}{minor}"
        return SimpleNamespace(major=major, minor=minor, name=name, gcnArchName=name)

    on_amd = re.findall(r"gfx[\w-]+", os.environ["WHEELYARD_ARCHS"])
    gpus += [(int(name[3:-2]), int(name[-2])) for name in on_amd if "-" not in name]
    torch.cuda.is_available = lambda: bool(gpus)
    torch.cuda.device_count = lambda: len(gpus)
    if gpus:
        torch.cuda.current_device = lambda: 0
        torch.cuda.get_device_capability = capability
        torch.cuda.get_device_properties = properties
    else:
        torch.version.cuda = None
        torch.cuda._is_compiled = torch.backends.cuda.is_built = lambda: False


def _patch_cpp_extension(module: Any) -> None:
    original = module._get_cuda_arch_flags

    # torch rejects architectures newer than itself, and takes -march for a GPU flag.
    def arch_flags(flags: list[str] | None = None) -> Any:
        if any(_ARCH_FLAG.search(str(flag)) for flag in flags or ()):
            return []
        names = os.environ.get("TORCH_CUDA_ARCH_LIST", "").replace(";", " ").split()
        matches = [match for match in map(_ARCH.fullmatch, names) if match]
        if not names or len(matches) < len(names):
            return original(flags)
        result = []
        for match in matches:
            sm = "".join(match.group(1, 2, 3))
            kinds = ("sm", "compute") if match[4] else ("sm",)
            result += [f"-gencode=arch=compute_{sm},code={kind}_{sm}" for kind in kinds]
        return sorted(set(result))

    module._get_cuda_arch_flags = arch_flags
    if int(os.environ.get("WHEELYARD_JOBS", "1")) > 1:
        _patch_build_extension(module.BuildExtension)


def _patch_build_extension(command: Any) -> None:
    original = command.build_extensions

    def build_extensions(self: Any) -> None:
        if not self.use_ninja and not self.parallel:
            _compile_in_parallel(self.compiler)
        original(self)

    command.build_extensions = build_extensions


def _compile_in_parallel(compiler: Any) -> None:
    """The commands are made one by one, as ever. Only the waiting for them is put off.

    That is done only while no code of the project's runs between two commands, or within one.
    Such code could change a variable, the folder or a file that a command has yet to read.
    """
    from concurrent.futures import Future, ThreadPoolExecutor
    from distutils.errors import CompileError

    runner = "call" if hasattr(compiler, "call") else "spawn"
    compile_all = compiler.compile
    started: list[Future[Any]] = []

    def wait() -> None:
        while started:
            if error := started.pop(0).exception():
                raise CompileError(str(error)) from error  # as the caller of `run` would have

    def compile_and_wait(*arguments: Any, **options: Any) -> Any:
        own, run = sys._getframe(), getattr(compiler, runner)
        hooks = [getattr(run, "__globals__", {})]

        def start(words: list[str], **given: Any) -> None:
            callers = traceback.walk_stack(sys._getframe(1))
            frames = itertools.takewhile(
                lambda each: each is not own, (each for each, _ in callers)
            )
            if "-c" in words and all(
                map(_is_the_tools_own, [*(f.f_globals for f in frames), *hooks])
            ):
                started.append(pool.submit(run, list(words), **given))
            else:
                wait()
                run(words, **given)

        with ThreadPoolExecutor(int(os.environ["WHEELYARD_JOBS"])) as pool:
            setattr(compiler, runner, start)
            try:
                objects = compile_all(*arguments, **options)
                wait()
                return objects
            finally:
                setattr(compiler, runner, run)
                while started:
                    started.pop().cancel()

    compiler.compile = compile_and_wait


def _is_the_tools_own(module: dict[str, Any]) -> bool:
    name = module.get("__name__", "")
    return name == "torch.utils.cpp_extension" or name.split(".")[0] in ("distutils", "setuptools")


class _PatchAfterImport(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        self.pending = {"torch": _patch_torch, "torch.utils.cpp_extension": _patch_cpp_extension}

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        patch = self.pending.pop(name, None)
        if patch is None:
            return None
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.pending[name] = patch  # a script may only be asking whether torch exists
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                patch(module)

            spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec


if "WHEELYARD_ARCHS" in os.environ:
    sys.meta_path.insert(0, _PatchAfterImport())
