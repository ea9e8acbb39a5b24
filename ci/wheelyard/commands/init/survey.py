"""What a project's files say of it. Its setup.py is read, never run."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from wheelyard.errors import SettingsError
from wheelyard.git import Git
from wheelyard.plan.settings import read_toml
from wheelyard.source.checkout import repository_of, source_files
from wheelyard.source.versioning.backends import Project
from wheelyard.source.versioning.sites import Site, TextFile
from wheelyard.source.versioning.tracing import Tracer
from wheelyard.source.versioning.values import Script, plain
from wheelyard.wheel.metadata import without_labels

_BUILD_FILES = ("setup.py", "CMakeLists.txt", "meson.build")
_NATIVE = (".c", ".cc", ".cpp", ".cxx", ".cu")
# Only these are guessed from an import, since any other name could be a stranger's package.
_BUILD_HELPERS = ("cython", "numpy", "packaging", "psutil", "pybind11", "requests", "wheel")
_OLD_NAMES = (
    ("metadata", "name", "name"),
    ("options", "python_requires", "requires-python"),
    ("options", "install_requires", "dependencies"),
)
_GITHUB = re.compile(r"(?:\w+://)?(?:[^@/]+@)?github\.com[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?")


@dataclass(frozen=True)
class Survey:
    name: str
    version: Site | None
    version_problem: str | None
    pythons: SpecifierSet
    torch: SpecifierSet | None
    """None if the build does not use torch."""
    builds_cuda: bool
    builds_cpu: bool
    is_pure: bool
    undeclared: list[str]
    """Packages that setup.py imports, and [build-system] does not require."""
    force_build: list[str]
    """Variables that keep it from downloading a wheel instead of compiling."""
    has_tests: bool
    github: str | None

    @classmethod
    def of(cls, root: Path) -> Self:
        settings = read_toml(root / "pyproject.toml") if (root / "pyproject.toml").exists() else {}
        if not (root / "setup.py").exists() and not settings.keys() & {"build-system", "project"}:
            raise SettingsError(
                f"{root} has no setup.py, and no pyproject.toml that describes a package.",
                "Run this in the folder that `pip install .` would build.",
            )
        project, files = Project(Tracer.of(root)), source_files(root)
        script = Script(project.tracer.read("setup.py") or TextFile(root / "setup.py", "")).tree
        stated, imported = _stated(project, script, settings), _imports(script)
        build_requires = list(_requirements(settings.get("build-system", {}).get("requires", [])))
        # With the project's own modules that setup.py imports, where the build may really be.
        helpers = [
            name
            for name in files
            if name.removesuffix(".py").removesuffix("/__init__").replace("/", ".") in imported
        ]
        scripts = [name for name in (*_BUILD_FILES, *helpers) if name in files]
        text = "\n".join(
            (root / name).read_text(errors="replace") for name in scripts if (root / name).is_file()
        )
        has_cuda = any(name.endswith(".cu") for name in files) or "CUDAExtension(" in text
        # Sources alone may be there to be compiled when they are used.
        can_compile = scripts or "ext-modules" in settings.get("tool", {}).get("setuptools", {})
        is_pure = not can_compile or not (has_cuda or any(name.endswith(_NATIVE) for name in files))
        has_cuda = has_cuda and not is_pure
        on_torch = [
            each
            for each in (*_requirements(stated.get("dependencies", [])), *build_requires)
            if each.name == "torch"
        ]
        uses_torch = re.search(r"(import|from) torch\b|find_package\(\s*Torch", text) or any(
            each.name == "torch" for each in build_requires
        )
        declared = {canonicalize_name(each.name) for each in build_requires}
        version, problem = _version(project)
        origin = Git(root).ask("remote", "get-url", "origin") if repository_of(root) else None
        github = _GITHUB.fullmatch(origin or "")
        return cls(
            name=str(stated.get("name", root.name)),
            version=version,
            version_problem=problem,
            pythons=_specifiers(stated.get("requires-python", "")),
            torch=without_labels(each.specifier for each in on_torch if not each.marker)
            if uses_torch
            else None,
            builds_cuda=has_cuda,
            builds_cpu=not has_cuda or _has_cpu_branch(script),
            is_pure=is_pure,
            undeclared=sorted(
                {name.partition(".")[0].lower() for name in imported}.intersection(_BUILD_HELPERS)
                - declared
            ),
            force_build=sorted(set(re.findall(r"""["'](\w+_FORCE_BUILD)["']""", text))),
            has_tests=any(re.fullmatch(r"tests?/(.*/)?test_\w+\.py", name) for name in files),
            github=github[1] if github else None,
        )


def _stated(project: Project, script: ast.Module, settings: dict[str, Any]) -> dict[str, Any]:
    """Returns what setup.cfg, setup.py and [project] say, under the names of the last."""
    stated: dict[str, Any] = {}
    if "requirements.txt" in ast.unparse(script) and (
        listed := project.tracer.read("requirements.txt")
    ):
        stated["dependencies"] = re.sub(r"\s#.*", "", listed.text)
    for section, old, new in _OLD_NAMES:
        if value := plain(project.setup_keyword(old)) or project.setup_cfg.get(section, old):
            stated[new] = value
    return stated | dict(settings.get("project", {}))


def _requirements(lines: str | list[str]) -> Iterator[Requirement]:
    for line in lines.splitlines() if isinstance(lines, str) else lines:
        with suppress(InvalidRequirement):
            requirement = Requirement(str(line))
            requirement.name = canonicalize_name(requirement.name)
            yield requirement


def _specifiers(text: object) -> SpecifierSet:
    try:
        return SpecifierSet(str(text))
    except InvalidSpecifier:
        raise SettingsError(
            f"The project requires Python {text!r}, which is no range.", 'Write one like ">=3.10".'
        ) from None


def _imports(script: ast.Module) -> set[str]:
    names = [
        each.name
        for node in ast.walk(script)
        if isinstance(node, ast.Import)
        for each in node.names
    ]
    for node in ast.walk(script):
        if isinstance(node, ast.ImportFrom) and node.module:
            names += [node.module, *(f"{node.module}.{each.name}" for each in node.names)]
    return set(names)


def _has_cpu_branch(script: ast.Module) -> bool:
    """Whether it can do without CUDA, and finds that out by itself."""
    nodes = [node for node in ast.walk(script) if isinstance(node, (ast.Name, ast.Attribute))]
    used = {node.id if isinstance(node, ast.Name) else node.attr for node in nodes}
    return "CppExtension" in used and not used.isdisjoint(("is_available", "CUDA_HOME", "which"))


def _version(project: Project) -> tuple[Site | None, str | None]:
    try:
        return project.version(), None
    except SettingsError as error:
        return None, str(error)
