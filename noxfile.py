import sys
from pathlib import Path

import nox

from wheelyard.errors import exit_on_error
from wheelyard.plan.matrix import load_plan
from wheelyard.sessions import register

register()

nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff, mypy and the import-layer check"""
    session.install("-e", "./ci[lint]")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports", "--no-cache")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests, real CPU and CUDA builds included"""
    session.install("-e", "./ci[test]")
    session.run("pytest", *session.posargs)


@nox.session(python=False, default=False)
def dev(session: nox.Session) -> None:
    """Install the kernels in place: `-- 3.12-cpu` (the default) or `-- 3.12-cu130`"""
    from wheelyard.builders.develop import develop

    with exit_on_error():
        name = session.posargs[0] if session.posargs else "3.12-cpu"
        develop(load_plan(Path.cwd()), name, extra=["numpy", "pytest"])


@nox.session(python=False, default=False)
def projects(session: nox.Session) -> None:
    """Build published extensions from their sdists, with only settings added"""
    session.run(sys.executable, "benchmarks/projects.py", *session.posargs)


@nox.session(default=False)
def bench(session: nox.Session) -> None:
    """Time wheelyard beside its peers: all benchmarks, or one such as `-- large_audit`"""
    session.install("-e", "./ci[bench]")
    for name in session.posargs[:1] or (
        "large_audit",
        "large_merge",
        "large_index",
        "five_pythons",
    ):
        session.run("python", f"benchmarks/{name}.py", *session.posargs[1:])
