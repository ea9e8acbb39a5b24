"""Build scripts as people write them, built for real."""

import os
import shutil

import pytest

from projects import (
    KERNEL,
    MODULE,
    cell_build_for,
    cuobjdump_archs,
    dist_info_file,
    environment_of,
    extracted,
    members,
    run,
)
from wheelyard.plan.compatibility import listed

IF_GPU = "kind = CUDAExtension if torch.cuda.is_available() else CppExtension"
FIXED_ARCHS = 'extra_compile_args={"nvcc": ["-gencode=arch=compute_80,code=sm_80"]}'


def test_a_script_that_asks_for_a_gpu_gets_the_targets_answer(project):
    asks = f"{IF_GPU}\nassert torch.cuda.get_device_capability('cuda') == (8, 0)"
    outcome = project.configure("cu121").with_torch(before=asks).build()
    assert listed(outcome.wheel.archs) == "8.0"
    assert outcome.loaded.files == ["ext.cpython-312-x86_64-linux-gnu.so"]


def test_a_gpu_wheel_without_device_code_fails(project):
    assert "holds no GPU code" in project.configure("cu121", torch=False).without_torch().failure()


def test_the_cpu_target_hides_cuda(project, tmp_path, monkeypatch):
    (tmp_path / "nvcc").touch(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    asks = f"""{IF_GPU}
import shutil, torch.utils.cpp_extension as extension
assert not (torch.version.cuda or extension.CUDA_HOME or shutil.which("nvcc"))"""
    wheel = project.configure("cpu").with_torch(before=asks).build().wheel
    assert wheel.path.name == "tiny-1.0+cpu-cp312-cp312-manylinux_2_28_x86_64.whl"


def test_the_cpu_target_fails_if_it_links_cuda(project):
    project.configure("cpu").with_torch("CppExtension", 'libraries=["c10_cuda"]')
    assert "uses CUDA: libc10_cuda.so" in project.failure()


def test_fixed_architectures_may_cover_the_declared_ones(project):
    project.configure("cu121", extra='archs = ["8.0", "8.6"]').with_torch(arguments=FIXED_ARCHS)
    assert listed(project.build().wheel.archs) == "8.0"


def test_fixed_architectures_that_miss_a_declared_one_fail(project):
    project.configure("cu121", extra='archs = ["7.5", "8.0", "9.0"]')
    assert (
        "no code for 7.5, 9.0 in 1 of 1 kernel"
        in project.with_torch(arguments=FIXED_ARCHS).failure()
    )


def test_a_family_architecture_is_built_although_torch_rejects_it(project, tmp_path):
    # torch would also take -march for an architecture flag, and pass none at all.
    arguments = 'extra_compile_args={"nvcc": ["-Xcompiler", "-march=x86-64"]}'
    project.configure("cu130", extra='archs = ["12.0f", "9.0a", "8.0+PTX"]')
    wheel = project.with_torch(arguments=arguments).build().wheel
    assert listed(wheel.archs) == "8.0, 9.0a, 12.0f"
    (library,) = extracted(wheel.path, tmp_path / "wheel").glob("*.so")
    cell_build = cell_build_for(project.plan())
    assert len(cuobjdump_archs(cell_build, library)) == 3
    assert "sm_120f" in run(cell_build.compilers.toolkit / "bin/cuobjdump", "-sass", library).stdout


@pytest.mark.parametrize("line", ["torch", "Torch>=2.9"])
def test_the_cells_torch_is_used_whatever_the_build_requires(project, line):
    project.configure("cpu", requires=["setuptools>=77", line])
    project.without_torch(before="import torch\nversion = torch.__version__")
    assert project.build().wheel.path.name.startswith("tiny-2.4.1+cpu-")


def test_a_header_missing_from_the_sdist_is_named(project):
    project.configure("cpu", torch=False).write({"include/settings.h": "#define VALUE 42"})
    project.without_torch(
        'include_dirs=["include"]', answer='#include "settings.h"\nint answer() { return VALUE; }'
    )
    assert "Add `include include/settings.h` to MANIFEST.in" in project.failure()
    assert project.write({"MANIFEST.in": "include include/settings.h"}).build().wheel


def test_old_binaries_in_the_checkout_stay_out(project, tmp_path):
    setup = 'packages=["pkg"], package_data={"pkg": ["*.so"]}'
    project.configure("cpu", torch=False).without_torch(setup=setup).write({"pkg/__init__.py": ""})
    (old,) = extracted(project.build().wheel.path, tmp_path / "old").glob("*.so")
    shutil.copy(old, project.root / "pkg/old.so")
    project.write({"build/lib.linux-x86_64-cpython-312/stale.py": ""})
    names = [name for name in members(project.build().wheel.path) if ".dist-info" not in name]
    assert names == [old.name, "pkg/__init__.py"]


@pytest.mark.parametrize(("python", "tags"), [("3.8", "cp38-cp38"), ("3.14t", "cp314-cp314t")])
def test_a_python_that_is_not_installed_is_fetched(project, python, tags):
    project.configure("cpu", torch=False, pythons=[python], requires=["setuptools"]).without_torch()
    project.command("nox", "-s", f"build-{python}-cpu")
    assert os.listdir(project.root / "dist") == [f"tiny-1.0+cpu-{tags}-manylinux_2_28_x86_64.whl"]


def test_a_python_that_cannot_be_had_is_an_error(project):
    project.configure("cpu", torch=False, pythons=["3.99"]).without_torch()
    done = project.command("nox", "-s", "build-3.99-cpu", check=False)
    assert done.returncode == 1
    assert "Could not get Python 3.99 from conda-forge" in done.stdout


def test_the_projects_own_label_is_replaced(project):
    project.configure("cpu", torch=False).without_torch(before='version += "+cu121.own"')
    wheel = project.build().wheel.path
    assert wheel.name.startswith("tiny-1.0+cpu-")
    assert "\nVersion: 1.0+cpu\n" in dist_info_file(wheel, "METADATA")
    assert "tiny-1.0+cpu.dist-info/RECORD" in members(wheel)


@pytest.mark.parametrize(
    ("first", "message"),
    [
        ("pass", "nothing that this cell compiled"),
        ("super().run()", "was not compiled by this cell"),
    ],
)
def test_a_downloaded_wheel_is_not_passed_off_as_built(project, tmp_path, first, message):
    project.configure("cpu", torch=False)
    project.without_torch(answer="int answer() { return 1; }")
    prebuilt = project.build().wheel.path.rename(tmp_path / "prebuilt.whl")
    download = f"""
        import shutil
        from setuptools.command.bdist_wheel import bdist_wheel
        class Download(bdist_wheel):
            def run(self):
                {first}
                os.makedirs(self.dist_dir, exist_ok=True)
                shutil.copy("{prebuilt}", self.dist_dir + "/tiny-1.0-cp312-cp312-linux_x86_64.whl")
    """
    project.without_torch(before=download, setup='cmdclass={"bdist_wheel": Download}')
    assert message in project.failure()


def test_placeholders_and_late_requirements_reach_the_build(project):
    env = 'env = { FACTS = "{version} {archs} {cmake_archs} {target} {python} {cuda}" }'
    project.configure("cu121", torch=False, extra=f'archs = ["8.0", "8.6"]\n{env}').with_nvcc()
    script = (project.root / "setup.py").read_text()
    script = script.replace("py_modules", 'setup_requires=["six"], summary_here, py_modules')
    script = script.replace("summary_here", 'description=os.environ.get("FACTS")')
    project.write({"setup.py": script.replace("    subprocess.", "    import six; subprocess.")})
    metadata = dist_info_file(project.build().wheel.path, "METADATA")
    assert "Summary: 1.0 8.0;8.6 80-real;86-real cu121 3.12 12.1\n" in metadata


@pytest.mark.long
def test_another_backend_with_extra_toolchain_packages(project, tmp_path):
    project.configure(
        "cu121",
        torch=False,
        requires=["scikit-build-core"],
        backend="scikit_build_core.build",
        extra='toolchain-packages = ["cmake", "libdeflate"]\n'
        'config-settings = { "cmake.define.GREETING" = "hello" }',
    )
    with (project.root / "pyproject.toml").open("a") as file:
        file.write('[project]\nname = "tiny"\nversion = "1.0"\n')
    checksum = 'return libdeflate_crc32(0, "", 0) + 42;'
    cmake = """
        cmake_minimum_required(VERSION 3.26)
        project(tiny LANGUAGES CXX CUDA)
        if(NOT GREETING STREQUAL hello)
          message(FATAL_ERROR "config-settings were not passed")
        endif()
        find_package(Python COMPONENTS Interpreter Development.Module REQUIRED)
        find_package(CUDAToolkit REQUIRED)
        find_library(DEFLATE deflate REQUIRED)
        Python_add_library(ext MODULE WITH_SOABI module.cpp kernel.cu)
        target_link_libraries(ext PRIVATE ${DEFLATE})
        set_target_properties(ext PROPERTIES INSTALL_RPATH /opt/absolute)
        install(TARGETS ext DESTINATION .)
    """
    kernel = "#include <libdeflate.h>\n" + KERNEL.replace("return 42;", checksum)
    project.write({"CMakeLists.txt": cmake, "module.cpp": MODULE, "kernel.cu": kernel})
    wheel = project.build().wheel
    assert any(name.startswith("tiny.libs/libdeflate-") for name in members(wheel.path))
    python = environment_of(cell_build_for(project.plan())).python
    installed = extracted(wheel.path, tmp_path / "wheel")
    assert "/opt/absolute" not in run("objdump", "-p", *installed.glob("*.so")).stdout
    assert run(python, "-c", "import ext; print(ext.answer())", cwd=installed).stdout == "42\n"
    assert project.build().hits == 2


def test_a_python_that_the_project_rules_out_is_refused_before_compiling(project):
    project.configure("cpu", torch=False).without_torch(
        setup='python_requires=">=3.13"', answer="?"
    )
    assert "requires Python >=3.13, so nobody could install a wheel for 3.12" in project.failure()
