"""Code from a new gcc must need only the old libstdc++, and share its state."""

import re

import pytest
from packaging.version import Version

from projects import cell_build_for, sandbox

HOST = """
#include <iostream>
#include <sstream>
#include <stdexcept>
int library(std::string& text);
void fail();
int main() {
  std::ostringstream captured;
  auto* original = std::cout.rdbuf(captured.rdbuf());
  std::string text;
  int result = library(text);
  std::cout.rdbuf(original);
  try { fail(); } catch (const std::out_of_range&) { std::cout << "caught "; }
  std::cout << captured.str() << ' ' << result << text;
}
"""
LIBRARY = """
#include <filesystem>
#include <iostream>
#include <locale>
#include <memory>
#include <sstream>
#include <vector>
int library(std::string& text) {
  text.shrink_to_fit();  // with the old ABI, compares with the address of the one empty string
  text.reserve();
  text = "!";
  std::stringstream stream;
  stream << 1.5 << std::use_facet<std::numpunct<char>>(std::locale()).decimal_point();
  std::cout << stream.str();
  return *std::make_shared<int>(std::filesystem::exists("/"));
}
void fail() {
  try { std::vector<int>().at(1); } catch (...) {
    std::rethrow_exception(std::current_exception());
  }
}
"""


@pytest.mark.parametrize(("target", "abi"), [("cu121", 0), ("cu130", 0), ("cu130", 1)])
def test_streams_locales_strings_and_exceptions_cross_libraries(project, target, abi):
    cell_build = cell_build_for(project.configure(target, torch=False).plan())
    with sandbox(cell_build, {"host.cpp": HOST, "library.cpp": LIBRARY}) as box:
        flags = ["-std=c++17", "-O1", f"-D_GLIBCXX_USE_CXX11_ABI={abi}"]
        box.run("g++", *flags, "-shared", "-fPIC", "library.cpp", "-o", "liba.so")
        box.run("g++", *flags, "host.cpp", "-L.", "-la", "-Wl,-rpath,$ORIGIN", "-o", "host")
        headers = box.run("objdump", "-p", "liba.so").stdout
        for runtime in (cell_build.compilers.old_runtime, cell_build.compilers.prefix):
            box.workspace.variables["LD_LIBRARY_PATH"] = str(runtime / "lib")
            assert box.run("./host").stdout == "caught 1.5. 1!"
    assert "PATH" not in headers
    for family, newest in {"GLIBC": "2.28", "GLIBCXX": "3.4.24", "CXXABI": "1.3.11"}.items():
        assert max(map(Version, re.findall(rf"{family}_([\d.]+)", headers))) <= Version(newest)
