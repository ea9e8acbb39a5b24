"""Finds a package's name and version where its build backend does."""

import ast
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from wheelyard.errors import SettingsError
from wheelyard.source.versioning.documents import Document
from wheelyard.source.versioning.formats import literals, traced_version, version_in
from wheelyard.source.versioning.library import filled
from wheelyard.source.versioning.sites import (
    Site,
    Span,
    TextFile,
    UnknownVersionError,
    VersionFromGitError,
)
from wheelyard.source.versioning.tracing import IMPORT_FOLDERS, Tracer
from wheelyard.source.versioning.values import (
    UNKNOWN,
    Function,
    Names,
    Script,
    Text,
    Values,
    either,
    known,
    text,
)

# The backends' own defaults.
_HATCH_PATTERN = r"""(?i)^(__version__|VERSION) *= *(['"])v?(?P<version>.+?)\2"""
_PDM_PATTERN = r"""^(?:__version__|VERSION)\s*=\s*["'](.+?)["']\s*(?:#.*)?$"""
_SCIKIT_PATTERN = r"""(?i)^(__version__|VERSION)(?: ?\: ?str)? *= *(['"])v?(?P<value>.+?)\2"""
_FLIT_FILES = ("__init__.py", "version.py", "_version.py", "__version__.py")


@dataclass(frozen=True)
class Project:
    """A folder that `pip install` would build."""

    tracer: Tracer

    @property
    def folder(self) -> Path:
        return self.tracer.folder

    @cached_property
    def pyproject(self) -> Document:
        return self.document("pyproject.toml")

    @cached_property
    def setup_cfg(self) -> Document:
        return self.document("setup.cfg")

    def document(self, name: str) -> Document:
        return Document(self.tracer.read(name) or TextFile(self.folder / name, ""))

    @cached_property
    def _setups(self) -> list[Names]:
        # It may be written for a newer Python than this one, and need not hold the version.
        if (script := self.tracer.read("setup.py")) and not Script(script).problem:
            self.tracer.module(script, "__main__")
        return list(self.tracer.setups)

    def setup_keyword(self, name: str) -> Values:
        """Returns nothing if setup.py does not pass it."""
        given = [one for each in self._setups for one in each.bound.get(name, ())]
        return either(given) if given else ()

    @cached_property
    def name(self) -> str | None:
        """This is normalized, and None if only the build knows it."""
        name = (
            self.pyproject.get("project", "name")
            or self.pyproject.get("tool", "poetry", "name")
            or known(self.setup_keyword("name"))
            or self.setup_cfg.get("metadata", "name")
        )
        return canonicalize_name(name) if isinstance(name, str) else None

    @cached_property
    def package_folders(self) -> dict[str, str]:
        """Returns `package_dir`: the folder of each import package, and of all under ""."""
        stated = self.pyproject.get("tool", "setuptools", "package-dir")
        folders = dict(stated) if isinstance(stated, dict) else {}
        for line in re.split(r"[\n,]", self.setup_cfg.get("options", "package_dir") or ""):
            name, _, folder = line.partition("=")
            folders.setdefault(name.strip(), folder.strip())
        for table in self.setup_keyword("package_dir"):
            if isinstance(table, Names):
                folders |= {name: known(each) for name, each in table.bound.items()}
        match self.pyproject.get("tool", "setuptools", "packages", "find", "where"):
            case [str(folder), *_] if not folders.get(""):
                folders[""] = folder
        return {name: each for name, each in folders.items() if each and isinstance(each, str)}

    @property
    def import_folders(self) -> list[Path]:
        names = dict.fromkeys((self.package_folders.get("", ""), *IMPORT_FOLDERS))
        return [self.folder / each for each in names]

    def version(self) -> Site:
        """Raises UnknownVersionError or VersionFromGitError if no file has it."""
        if self.pyproject.get("project", "version") is not None:
            return self.pyproject.site("project", "version")
        backend = str(self.pyproject.get("build-system", "build-backend") or "setuptools")
        if self.pyproject.get("build-system", "backend-path"):  # the project's own wraps another
            backend = str(self.pyproject.get("build-system", "requires")).replace("-", "_")
        readers = {
            "scikit_build_core.setuptools": self._of_setuptools,
            "scikit_build_core": self._of_scikit_build,
            "hatchling": self._of_hatch,
            "flit": self._of_flit,
            "pdm": self._of_pdm,
            "poetry": self._of_poetry,
            "mesonpy": self._of_meson,
            "meson_python": self._of_meson,
            "setuptools": self._of_setuptools,
        }
        for name, reader in readers.items():
            if name in backend:
                return reader()
        raise UnknownVersionError(
            f"{self.pyproject.file} has no version, and the rules of its backend are not known."
        )

    def _of_setuptools(self) -> Site:
        match self.pyproject.get("tool", "setuptools", "dynamic", "version"):
            case {"attr": str(name)}:
                return self._attribute(name)
            case {"file": str(name) | [str(name)]}:
                return version_in(self.tracer, self._file(name))
        values = self.setup_keyword("version")
        if not self.tracer.take_step():
            raise UnknownVersionError(f"{self._file('setup.py')} does too much to be followed.")
        if values not in ((), (None,)):
            return traced_version(self.tracer, values, f"The version in {self._file('setup.py')}")
        match [each.strip() for each in self._setup_cfg_version.partition(":")]:
            case ["attr", _, name]:
                return self._attribute(name)
            case ["file", _, name]:
                return version_in(self.tracer, self._file(name))
            case [stated, *_] if stated:
                return self.setup_cfg.site("metadata", "version")
        requires = str(self.pyproject.get("build-system", "requires")).replace("_", "-")
        if (
            self.pyproject.get("tool", "setuptools_scm") is not None
            or self.setup_keyword("use_scm_version")
            or "setuptools-scm[simple]" in requires
        ):
            if pretended := self.tracer.environ.bound.get("SETUPTOOLS_SCM_PRETEND_VERSION"):
                return traced_version(self.tracer, pretended, "SETUPTOOLS_SCM_PRETEND_VERSION")
            raise VersionFromGitError("setuptools-scm")
        if (setup := self.tracer.read("setup.py")) and (problem := Script(setup).problem):
            raise UnknownVersionError(problem)
        raise UnknownVersionError(
            f"No version can be seen in the pyproject.toml, setup.py or setup.cfg of {self.folder}."
        )

    @property
    def _setup_cfg_version(self) -> str:
        return str(self.setup_cfg.get("metadata", "version") or "")

    def _attribute(self, dotted: str) -> Site:
        """setuptools takes the first assignment if that is a literal, and else runs the module."""
        module, _, name = dotted.strip().rpartition(".")
        top, _, within = module.partition(".")
        if top and top in self.package_folders:
            file = self.tracer.find_module(within, [self.folder / self.package_folders[top]])
        else:
            file = self.tracer.find_module(module, self.import_folders)
        if not file:
            raise UnknownVersionError(f"The version is {dotted}, but git has no such module.")
        script = Script(file)
        first = next((node for own, node in script.assignments() if own == name), None)
        if isinstance(first, ast.Constant):
            values: Values = (script.literal(first),)
        else:
            values = self._variable(file, name)
        return traced_version(self.tracer, values, f"{name} in {file}")

    def _variable(self, file: TextFile, name: str) -> Values:
        return self.tracer.lookup(self.tracer.module(file), name) or (UNKNOWN,)

    def _of_hatch(self) -> Site:
        match table := self.pyproject.get("tool", "hatch", "version"):
            case {"source": "code", "path": str(path)}:
                name, file = str(table.get("expression") or "__version__"), self._file(path)
                values = self._variable(file, name.removesuffix("()"))
                return traced_version(self.tracer, values, f"{name} in {file}")
            case {"source": "vcs" | "versioningit" | "uv-dynamic-versioning" as source}:
                raise VersionFromGitError(f"hatch's source {source}")
            case {"path": str(path)} if table.get("source", "regex") == "regex":
                pattern = table.get("pattern") or _HATCH_PATTERN
                return Site.at(self._group(self._search(path, pattern), path, "version"))
        raise UnknownVersionError("[tool.hatch.version] names no file.")

    def _of_flit(self) -> Site:
        name = str(
            self.pyproject.get("tool", "flit", "module", "name")
            or self.pyproject.get("tool", "flit", "metadata", "module")
            or self.pyproject.get("project", "name")
        ).replace("-", "_")
        if not (module := self.tracer.find_module(name)):
            raise UnknownVersionError(f"flit takes the version from {name}, which is not there.")
        files = [module]
        if module.path.name == "__init__.py":
            files = list(
                filter(
                    None, (self.tracer.read(module.path.with_name(each)) for each in _FLIT_FILES)
                )
            )
        written = [each for file in files for each in literals(Script(file), "__version__")]
        values = tuple(written[:1]) or self._variable(module, "__version__")
        return traced_version(self.tracer, values, f"__version__ in {module}")

    def _of_pdm(self) -> Site:
        match table := self.pyproject.get("tool", "pdm", "version"):
            case {"source": "scm"}:
                raise VersionFromGitError("pdm-backend")
            case {"source": "call", "getter": str(getter)}:
                return self._attribute(getter.removesuffix("()").replace(":", "."))
            case {"path": str(path)}:
                found = self._search(path, table.get("pattern") or _PDM_PATTERN)
                return Site.at(self._group(found, path, 1))
        raise UnknownVersionError("[tool.pdm.version] names no file.")

    def _of_poetry(self) -> Site:
        if self.pyproject.get("tool", "poetry-dynamic-versioning", "enable"):
            raise VersionFromGitError("poetry-dynamic-versioning")
        return version_in(self.tracer, self.pyproject.file)

    def _of_meson(self) -> Site:
        return version_in(self.tracer, self._file("meson.build"))

    def _of_scikit_build(self) -> Site:
        entries = self.pyproject.get("tool", "dynamic-metadata")
        table = self.pyproject.get("tool", "scikit-build", "metadata", "version")
        for entry in entries if isinstance(entries, list) else ():
            match entry:
                case {"field": "version"} | {
                    "provider": "scikit_build_core.metadata.setuptools_scm"
                }:
                    table = entry
        match table:
            case {"provider": str(provider)} if provider.endswith("setuptools_scm"):
                raise VersionFromGitError("setuptools-scm")
            case {"provider": str(provider), "input": str(path)} if provider.endswith(".regex"):
                return self._of_regex_provider(table, path)
            case {"provider": str(provider), "provider-path": str(folder)}:
                file = self._file(f"{folder}/{provider}.py")
                for each in self._variable(file, "dynamic_metadata"):
                    if isinstance(each, Function):
                        values = self.tracer.call(each, [text("version")], Names())
                        return traced_version(self.tracer, values, f"The version in {file}")
        raise UnknownVersionError("No provider of scikit-build-core names a file with the version.")

    def _of_regex_provider(self, table: dict[str, Any], path: str) -> Site:
        found = self._search(path, table.get("regex", _SCIKIT_PATTERN))

        def group(field: re.Match[str]) -> Values:
            name = int(field[1]) + 1 if field[1].isdecimal() else field[1]
            return (Text((self._group(found, path, name),)),)

        values = filled(Text((str(table.get("result", "{value}")),)), r"\{(\w+)\}", group)
        return traced_version(self.tracer, values, f"The version in {path}")

    def _file(self, name: str) -> TextFile:
        if file := self.tracer.read(name):
            return file
        raise UnknownVersionError(f"The build takes the version from {name}, which git lacks.")

    def _search(self, path: str, pattern: object) -> re.Match[str]:
        try:
            found = re.search(
                _HATCH_PATTERN if pattern is True else str(pattern),
                self._file(path).text,
                re.MULTILINE,
            )
        except re.error as error:
            raise SettingsError(
                f"The version's pattern, {pattern}, is not valid: {error}"
            ) from None
        if not found:
            raise UnknownVersionError(f"The build's pattern for the version finds none in {path}.")
        return found

    def _group(self, found: re.Match[str], path: str, group: str | int) -> Span:
        try:
            start, end = found.span(group)
        except IndexError:
            raise SettingsError(f"The version's pattern has no group {group!r}.") from None
        return Span(self._file(path), max(start, 0), max(end, 0))
