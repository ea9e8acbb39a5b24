"""The load check holds the names that a library registers with CUDA to its GPU code."""

import pytest

from projects import KERNEL

NAMED = """
namespace { __global__ void hidden(int* x) { *x = 1; } }
template <class T> static __global__ void typed(T* x) { *x = 2; }
__device__ int counter;
static __constant__ float table[4];
__device__ __managed__ int shared_with_host;
__global__ void use(float* x) { *x = table[counter] + shared_with_host; }
__global__ void never_launched() {}
void launch() { hidden<<<1, 1>>>(nullptr); typed<short><<<1, 1>>>(nullptr); }
int answer() { return 42; }
"""


def built_with(project, kernel, commands, libraries='"cudart"', objects='"kernel.o"', archs="8.0"):
    before = f"""
import subprocess, sys
if "bdist_wheel" in sys.argv:
    subprocess.check_call({commands!r}, shell=True)
"""
    project.configure("cu121", torch=False, extra=f'archs = ["{archs}"]')
    arguments = f'extra_objects=[{objects}], libraries=[{libraries}], extra_link_args=["-s"]'
    project.without_torch(arguments, before, answer="")
    return project.write({"kernel.cu": kernel, "MANIFEST.in": "include kernel.cu"})


NVCC = "nvcc -arch=sm_80 -Xcompiler -fPIC -c kernel.cu -o kernel.o"
RUNTIMES = ['"cudart"', '"cudart_static", "rt"']


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_every_kind_of_name_is_found(project, runtime):
    loaded = built_with(project, NAMED, NVCC, runtime).build().loaded
    assert (loaded.registered, loaded.not_watched) == (7, [])


def test_names_are_found_in_separately_linked_code(project):
    link = "nvcc -arch=sm_80 -Xcompiler -fPIC -dlink kernel.o -o link.o"
    commands = f"{NVCC} -rdc=true && {link}"
    objects = '"kernel.o", "link.o"'
    loaded = built_with(project, NAMED, commands, objects=objects).build().loaded
    assert loaded.registered == 2  # nvlink keeps only the kernels that are launched


def renamed(old, new):
    """Changes the name in the host code, whose strings come before the GPU code."""
    edit = f"p=Path('kernel.o'); b=p.read_bytes(); at=b.index(b'{old}'+bytes(1), b.index(b'MARK'))"
    write = f"p.write_bytes(b[:at]+b'{new}'+b[at+{len(old)}:])"
    return f'{NVCC} -O3 && python -c "from pathlib import Path; {edit}; {write}"'


@pytest.mark.parametrize(
    ("runtime", "old", "new", "shown"),
    [
        (RUNTIMES[0], "_Z5twicePf", "_Z5twicePd", "twice(double*)"),
        (RUNTIMES[1], "counter", "counted", "counted"),
    ],
)
def test_a_name_that_the_gpu_code_lacks_fails_the_cell(project, runtime, old, new, shown):
    kernel = f'const char* mark() {{ return "MARK"; }}\n__device__ int counter;\n{KERNEL}'
    error = built_with(project, kernel, renamed(old, new), runtime).failure()
    assert "registers 1 kernels or variables that its GPU code lacks" in error
    assert shown in error
