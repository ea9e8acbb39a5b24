"""Fixtures that compile real libraries, each once."""

import functools

import pytest

from projects import (
    Project,
    cell_build_for,
    conda_programs,
    environment_of,
    run,
    sandbox,
    write_files,
)


@pytest.fixture(scope="session")
def cell_build(tmp_path_factory):
    @functools.cache
    def cell_build(target, torch=False):
        project = Project(tmp_path_factory.mktemp("cell_build")).configure(target, torch=torch)
        return cell_build_for(project.plan())

    return cell_build


@pytest.fixture(scope="session")
def gxx(cell_build, tmp_path_factory):
    """g++ 12 as it comes, with a glibc 2.28 sysroot and its own new libstdc++."""

    @functools.cache
    def gxx(source, *flags, name="out.so"):
        folder = tmp_path_factory.mktemp("gxx")
        write_files(folder, {"a.cpp": source})
        compiler = cell_build("cu121").compilers.tool("g++")
        run(compiler, "-shared", "-fPIC", "-std=c++17", "a.cpp", *flags, "-o", name, cwd=folder)
        return folder / name

    return gxx


@pytest.fixture(scope="session")
def torch_folder(cell_build):
    return lambda target: environment_of(cell_build(target, True)).site / "torch"


@pytest.fixture(scope="session")
def nvcc(cell_build):
    """A library of sources, each given with its own flags."""

    @functools.cache
    def nvcc(target, *sources, link="-cudart=static -nodlink"):
        files = {f"{number}.cu": text for number, (text, _) in enumerate(sources)}
        with sandbox(cell_build(target), files) as box:
            for name, (_, flags) in zip(files, sources, strict=True):
                box.run("nvcc", "-Xcompiler=-fPIC", *flags.split(), "-c", name, "-o", f"{name}.o")
            objects = [f"{name}.o" for name in files]
            box.run("nvcc", "-shared", *link.split(), *objects, "-o", "out.so")
            return (box.source / "out.so").read_bytes()

    return nvcc


@pytest.fixture(scope="session")
def llvm():
    return conda_programs(
        "clangxx 19.*", "clang-tools 19.*", "lld 19.*", "llvm-tools 19.*", "rocm-device-libs"
    )


@pytest.fixture(scope="session")
def hipcc(llvm, cell_build, tmp_path_factory):
    """clang's HIP mode, with the few declarations that it needs in place of ROCm's headers."""
    prelude = """
        #define __global__ __attribute__((global))
        struct dim3 { unsigned x, y, z; };
        extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, void*);
    """

    @functools.cache
    def hipcc(*sources):
        folder = tmp_path_factory.mktemp("hip")
        for number, (text, flags) in enumerate(sources):
            write_files(folder, {f"{number}.hip": prelude + text})
            command = [llvm / "clang++", "-x", "hip", "-nogpulib", "-nogpuinc", "-fPIC", "-c"]
            command += ["-fhip-new-launch-api", *flags.split(), f"{number}.hip"]
            run(*command, cwd=folder, env={"PATH": f"{llvm}:/usr/bin:/bin"})
        linker = cell_build("cu121").compilers.tool("gcc")
        run(linker, "-shared", *sorted(folder.glob("*.o")), "-o", "out.so", cwd=folder)
        return (folder / "out.so").read_bytes()

    return hipcc


@pytest.fixture
def pyd(llvm, tmp_path):
    def pyd(dll, symbol, machine="x86_64"):
        source = f"""
            void imported(void) __asm__("{symbol}");
            __declspec(dllexport) void PyInit_ext(void) {{ imported(); }}
        """
        write_files(tmp_path, {"a.c": source, "a.def": f"LIBRARY {dll}\nEXPORTS\n{symbol}\n"})
        kind = {"x86_64": "i386:x86-64", "aarch64": "arm64"}[machine]
        for command in (
            ["llvm-dlltool", "-m", kind, "-d", "a.def", "-l", "a.lib"],
            [
                "clang",
                "--no-default-config",
                f"--target={machine}-windows-msvc",
                "-c",
                "a.c",
                "-oa.obj",
            ],
            ["lld-link", "-dll", "-noentry", "-nodefaultlib", "a.obj", "a.lib", "-out:ext.pyd"],
        ):
            run(llvm / command[0], *command[1:], cwd=tmp_path)
        return {"ext.pyd": (tmp_path / "ext.pyd").read_bytes()}

    return pyd
