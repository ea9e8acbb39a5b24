"""What a build runs when it calls gcc, g++ or nvcc: `launcher WORK TOOL ARGUMENTS...`."""

import os
import re
import shlex
import shutil
import sys
import tempfile
import time
from pathlib import Path

from wheelyard import process
from wheelyard.compiler.command import (
    HOST_COMPILER,
    INCLUDE_DIR,
    Compile,
    Flag,
    for_host,
    is_precompiling,
    is_source,
    linked_output,
    parse_compile,
    parse_flags,
)
from wheelyard.compiler.config import NESTED, Event, LauncherConfig, absolute
from wheelyard.compiler.depfile import write_depfile
from wheelyard.compiler.links import keep_link

_LEVEL = re.compile(r"-O\d?|--optimize")
_NATIVE = re.compile(r"-m(arch|cpu)=native\b")


def main(work: str, tool: str, *arguments: str) -> int:
    config = LauncherConfig.load(Path(work)).within(Path.cwd())
    flags = _flags(config, tool, list(arguments))
    is_probe = "CMakeFiles" in Path.cwd().parts  # where CMake tries compilers and flags out
    is_cacheable = NESTED not in os.environ and not is_probe
    if is_cacheable and (command := parse_compile(tool, flags)):
        return _compile(config, command)
    return _pass_on(config, tool, flags)


def _flags(config: LauncherConfig, tool: str, arguments: list[str]) -> list[Flag]:
    if tool == "nvcc":
        before = shlex.split(os.environ.pop("NVCC_PREPEND_FLAGS", ""))
        arguments = before + arguments + shlex.split(os.environ.pop("NVCC_APPEND_FLAGS", ""))
    flags = [flag for flag in parse_flags(arguments) if not _names_launcher(config, flag)]
    flags = _for_cpu_level(config, tool, flags)
    includes_torch = any(
        flag.name in INCLUDE_DIR and config.root_of(flag.value or "") == "torch" for flag in flags
    )
    sets_abi = any((flag.value or "").startswith("_GLIBCXX_USE_CXX11_ABI") for flag in flags)
    if includes_torch and not sets_abi:
        flags += parse_flags([f"-D_GLIBCXX_USE_CXX11_ABI={int(bool(config.cxx11_abi))}"])
    if any(map(is_source, flags)) or is_precompiling(flags):
        flags += parse_flags(for_host(tool, f"-idirafter{config.package_headers}"))
        flags = _by_function(config, tool, flags) if config.comparing == "by function" else flags
    return flags


def _by_function(config: LauncherConfig, tool: str, flags: list[Flag]) -> list[Flag]:
    """Both sides of a comparison get these flags. hipcc would pass them to the GPU's compiler."""
    from wheelyard.compiler.host_code import GCC_FLAGS

    if tool == "hipcc":
        return flags
    # nvcc's own level is for the host alone, and would come after any other.
    kept = [flag for flag in flags if tool != "nvcc" or not _LEVEL.fullmatch(flag.name)]
    return [*kept, *parse_flags(for_host(tool, *GCC_FLAGS))]


def _for_cpu_level(config: LauncherConfig, tool: str, flags: list[Flag]) -> list[Flag]:
    """A wheel must not depend on the CPU that built it. An editable install may."""
    if config.real_paths:
        return flags
    words = [
        word
        if flag.name == "-D"
        else _NATIVE.sub(config.baseline_flag, word).replace("-mtune=native", "-mtune=generic")
        for flag in flags
        for word in flag.words
    ]
    names = [word.partition("=")[2] for word in words if word.startswith("-DTORCH_EXTENSION_NAME=")]
    is_chosen = not names or not config.cpu_modules or names[-1] in config.cpu_modules
    # nvcc's objects, which take the time, then serve every level.
    return list(parse_flags(words + config.cpu_flags * (is_chosen and tool in ("gcc", "g++"))))


def _names_launcher(config: LauncherConfig, flag: Flag) -> bool:
    if flag.name not in HOST_COMPILER or not flag.value:
        return False
    return (shutil.which(flag.value) or flag.value).startswith(f"{config.work}/bin")


def _compile(config: LauncherConfig, command: Compile) -> int:
    from wheelyard.compiler.compilation import compile_file
    from wheelyard.compiler.host_code import host_code
    from wheelyard.files import sha256_of

    started = time.monotonic()
    with tempfile.TemporaryDirectory(dir=f"{config.work}/scratch") as scratch:
        result = compile_file(config, command, Path(scratch))
    messages = config.real(result.messages)
    if not config.real_paths:
        # The build folder will be gone; the same path works in the checkout.
        messages = messages.replace(f"{config.roots['src']}/", "")
    sys.stderr.buffer.write(messages.encode(errors="replace"))
    source, output = absolute(command.source), Path(command.output)
    is_made = result.outcome != "failed" and output.is_file()
    Event(
        source=source.removeprefix(f"{config.roots['src']}/"),
        outcome=result.outcome,
        note=result.note,
        seconds=time.monotonic() - started,
        uses_torch=any(config.root_of(name) == "torch" for name in result.inputs),
        directory=os.getcwd(),
        arguments=[config.tools[command.tool], *command.words(), source],
        digest=sha256_of(output) if is_made else "",
        code=host_code(output) if is_made and config.comparing == "by function" else {},
    ).record(Path(config.work))
    if result.outcome == "failed":
        return 1
    if command.depfile:
        write_depfile(Path(command.depfile), command.dep_target, result.inputs)
    return 0


def _pass_on(config: LauncherConfig, tool: str, flags: list[Flag]) -> int:
    words = [word for flag in flags for word in flag.words]
    output = linked_output(flags) if tool != "nvcc" else None
    if output:
        words = [*config.link_before, *words, *config.link_after]
    if tool == "nvcc" and not any(flag.name in HOST_COMPILER for flag in flags):
        words += ["-ccbin", f"{config.work}/bin/g++"]  # so that its links come through here
    words += config.hip_flags * (tool == "hipcc")
    command, env = [config.tools[tool], *words], os.environ | {NESTED: "1"}
    if NESTED in os.environ or not (output or any(map(is_source, flags)) or is_precompiling(flags)):
        status = process.forward(command, env=env)
    else:
        from wheelyard.compiler.budget import job_slot

        with job_slot(Path(config.locks), config.jobs):
            status = process.forward(command, env=env)
    if status == 0 and output and os.path.isfile(output):
        keep_link(config, command, output, env)
    return status


if __name__ == "__main__":
    status = main(*sys.argv[1:])
    sys.stderr.flush()
    os._exit(status)  # without freeing, one by one, all that was read of torch
