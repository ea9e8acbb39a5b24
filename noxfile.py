import sys
from pathlib import Path

import nox
from uv import find_uv_bin

from wheelyard.errors import exit_on_error
from wheelyard.plan.matrix import load_plan
from wheelyard.sessions import register

register()

nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff, clang-format, mypy and the import-layer check"""
    session.install("-e", "./ci[lint]")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    native = [path for top in ("csrc", "tests/native") for path in Path(top).rglob("*.*")]
    session.run("clang-format", "--dry-run", "--Werror", *native, log=False)
    session.run("mypy")
    session.run("lint-imports", "--no-cache")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests, real CPU and CUDA builds included"""
    session.install("-e", "./ci[test]")
    session.run("pytest", *session.posargs)


@nox.session(name="tests-quick", default=False)
def tests_quick(session: nox.Session) -> None:
    """Run the tests that need no torch or compiler, in under a minute"""
    session.install("-e", "./ci[test]")
    session.run("pytest", "-m", "quick and not long", *session.posargs)


@nox.session(name="tests-long", default=False)
def tests_long(session: nox.Session) -> None:
    """Run the slow tests: further targets, cibuildwheel, aarch64 under qemu, and Redis"""
    session.install("-e", "./ci[test]")
    session.run("pytest", "-m", "long", *session.posargs)


@nox.session(python=False, default=False)
def dev(session: nox.Session) -> None:
    """Install the kernels in place: `-- 3.12-cpu` (the default) or `-- 3.12-cu130`"""
    from wheelyard.commands.develop import develop

    with exit_on_error():
        name = session.posargs[0] if session.posargs else "3.12-cpu"
        develop(load_plan(Path.cwd()), name, extra=["numpy", "pytest"])


@nox.session(python=False, default=False)
def generate(session: nox.Session) -> None:
    """Write the settings' reference and schema, and this repository's workflows"""
    session.run(sys.executable, "ci/generate.py")


@nox.session(python=False, default=False)
def projects(session: nox.Session) -> None:
    """Build published extensions from their sdists, with only settings added"""
    session.run(sys.executable, "benchmarks/projects.py", *session.posargs)


@nox.session(default=False)
def bench(session: nox.Session) -> None:
    """Time wheelyard beside its peers: all benchmarks, or one such as `-- large_audit`"""
    session.install("-e", "./ci[bench]")
    large = ("large_audit", "large_merge", "large_finish", "large_index")
    for name in session.posargs[:1] or (
        "start_up",
        "first_run",
        *large,
        "scaling",
        "builds",
        "results",
    ):
        session.run("python", f"benchmarks/{name}.py", *session.posargs[1:])


@nox.session(name="bench-operators", python=False, default=False)
def bench_operators(session: nox.Session) -> None:
    """Build the cpu wheel, install it beside torch 2.13, and time its operators"""
    folder = Path(".nox/bench-operators")
    uv = find_uv_bin()
    session.run(sys.executable, "-m", "nox", "-s", "build-3.12-cpu")
    wheel = max(
        Path("dist").glob("wheelyard_kernels-*+cpu-*.whl"), key=lambda each: each.stat().st_mtime
    )
    session.run(uv, "venv", "--quiet", "--allow-existing", f"--python={sys.executable}", folder)
    install = [
        "pip",
        "install",
        "--quiet",
        f"--python={folder}",
        "--reinstall-package=wheelyard-kernels",
    ]
    session.run(uv, *install, wheel, "torch==2.13.0", "numpy", "setuptools")
    session.run(str(folder / "bin/python"), "benchmarks/operators.py", *session.posargs)
