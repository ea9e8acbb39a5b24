"""Decides what the project lacks, and adds it after what its files already hold."""

import re
import shlex
import sys
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from wheelyard.commands.init.proposal import Wishes, propose
from wheelyard.commands.init.survey import Survey
from wheelyard.commands.init.workflows import (
    SET_UP,
    SHARED,
    default_branch,
    own_source,
    render_workflows,
)
from wheelyard.console import confirm, printable
from wheelyard.errors import CheckError, SettingsError
from wheelyard.files import read_bytes, rewrite_together
from wheelyard.git import Git
from wheelyard.plan.destinations import DEFAULT_FOLDER
from wheelyard.plan.matrix import Plan, load_plan, make_plan
from wheelyard.plan.platforms import Host
from wheelyard.plan.settings import has_settings, parse_settings
from wheelyard.source.checkout import repository_of
from wheelyard.source.versions import shown

_NOXFILE = "from wheelyard.sessions import register{}\n\nregister()\n"
_TASKS = "from wheelyard.tasks import ns  # noqa: F401\n"
_BESIDE_TASKS = "from wheelyard.tasks import beside  # noqa: E402\n\nns = beside(globals())\n"
_OTHER_TASKS = "wheelyard_tasks"
_IGNORED = (".nox", "__pycache__", "dist", DEFAULT_FOLDER)


@dataclass
class _Additions:
    root: Path
    texts: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    """All the files that wheelyard has a part in, also from an earlier run."""

    def content(self, name: str) -> bytes:
        return read_bytes(self.root / name) if (self.root / name).exists() else b""

    def read(self, name: str) -> str:
        return self.content(name).decode("utf-8-sig", "replace")

    def write(self) -> None:
        contents = {self.root / name: self.content(name) for name in self.texts}
        for path, text in zip(contents, self.texts.values(), strict=True):
            old = contents[path]
            gap = "\n" * bool(old) + "\n" * (bool(old) and not old.endswith(b"\n"))
            contents[path] += (
                (gap + text).replace("\n", "\r\n" if b"\r\n" in old else "\n").encode()
            )
        rewrite_together(contents)


def adopt(
    root: Path, wishes: Wishes, source: str | None, *, yes: bool, nightly: bool = False
) -> None:
    survey, additions = Survey.of(root), _Additions(root)
    plan = _add_settings(additions, survey, wishes)
    tasks = _add_entry_points(additions)
    _add_ignore_rules(additions)
    _add_workflows(additions, survey, source, tasks, nightly)
    if not additions.texts:
        print(f"{printable(survey.name)} has all that wheelyard needs. Nothing was changed.")
        return
    print(printable(_findings(root, survey)), additions.texts.get("pyproject.toml", ""), sep="\n\n")
    for name in additions.texts:
        print(f"  {'add to' if (root / name).exists() else 'create'} {name}")
    if not yes and sys.stdin.isatty() and not confirm("Write these?", default=True):
        raise CheckError("Nothing was changed.")
    additions.write()
    commit = _commit_command(additions)
    print(*(f"\n{note}" for note in additions.notes), sep="\n")
    print(f"\nTry one wheel with `nox -s build-{plan.sessions[-1]}`. To release all, run:")
    print(f"  {commit}\n  invoke {tasks}release")


def _commit_command(additions: _Additions) -> str:
    """It names each file, since `git add .` would publish whatever else lies in the folder."""
    names, git, start = additions.names, Git(additions.root), "git add"
    if not repository_of(additions.root):
        start = "git init && git add"
        additions.notes.append(
            "A release is of a commit, so add your own files too. `git status` will list them."
        )
    else:
        open_names = {*git.files("--others", "--modified", "--", *names), *additions.texts}
        names = [each for each in names if each in open_names]
        if hidden := git.files("--others", "--ignored", "--exclude-standard", "--", *names):
            additions.notes.append(f"git ignores {', '.join(hidden)}, hence the -f below.")
            start += " -f"
    return f'{start} {shlex.join(names)} && git commit -m "Build with wheelyard"'


def _findings(root: Path, survey: Survey) -> str:
    kinds = ["for the CPU"] * survey.builds_cpu + ["for CUDA"] * survey.builds_cuda
    builds = "has no native code" if survey.is_pure else f"builds {' and '.join(kinds)}"
    torch = "without torch" if survey.torch is None else f"with torch{survey.torch}"
    version = survey.version_problem
    if survey.version:
        version = f"Its version is {survey.version.version}, in {shown(survey.version.path, root)}."
    return f"{survey.name} {builds}, {torch}. {version}"


def _add_settings(additions: _Additions, survey: Survey, wishes: Wishes) -> Plan:
    """Nothing is written that would not load."""
    root = additions.root
    additions.names.append("pyproject.toml")
    if has_settings(root):
        if wishes != Wishes() and propose(survey, wishes) not in additions.read(
            "pyproject.toml"
        ).replace("\r", ""):
            raise SettingsError(
                "pyproject.toml already has [tool.wheelyard].", "Change the matrix there."
            )
        return load_plan(root)
    additions.texts["pyproject.toml"] = text = propose(survey, wishes)
    try:
        table = tomllib.loads(f"{additions.read('pyproject.toml')}\n{text}")["tool"]["wheelyard"]
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(
            f"pyproject.toml cannot take another table: {error}", f"Add this yourself:\n\n{text}"
        ) from None
    if survey.torch is not None and not (root / "pyproject.toml").exists():
        additions.notes.append(
            "With a pyproject.toml, every pip builds in isolation. To build from source with "
            "their own torch, users pass --no-build-isolation."
        )
    return make_plan(root, parse_settings(table), Host.detect())


def _add_entry_points(additions: _Additions) -> str:
    """Returns what goes before the names of wheelyard's tasks."""
    if "wheelyard.sessions" not in (noxfile := additions.read("noxfile.py")):
        additions.texts["noxfile.py"] = _NOXFILE.format("  # noqa: E402" * bool(noxfile))
    name, package = "tasks.py", "tasks/__init__.py"
    if re.search(r"\binvoke\b", additions.read(package)):
        name = package
    elif any(additions.root.glob("tasks/*.py")) or (
        additions.read(name).strip()
        and not re.search(r"\b(invoke|wheelyard)\b", additions.read(name))
    ):  # the project's own code has the name that invoke looks for
        name = f"{_OTHER_TASKS}.py"
    additions.names += ["noxfile.py", name]
    tasks = additions.read(name)
    if "wheelyard.tasks" not in tasks:
        additions.texts[name] = tasks = _BESIDE_TASKS if tasks.strip() else _TASKS
    return f"-c {_OTHER_TASKS} " if _OTHER_TASKS in name else "wheelyard." * ("beside(" in tasks)


def _add_ignore_rules(additions: _Additions) -> None:
    additions.names.append(".gitignore")
    rules = {line.strip().strip("/") for line in additions.read(".gitignore").splitlines()}
    if lacking := [name for name in _IGNORED if name not in rules]:
        additions.texts[".gitignore"] = "".join(
            f"{'/' * (name[0] not in '._')}{name}/\n" for name in lacking
        )


def _add_workflows(
    additions: _Additions, survey: Survey, source: str | None, tasks: str, nightly: bool
) -> None:
    root = additions.root
    if repository_of(root) not in (None, root):
        additions.notes.append(
            "No workflows were written: they expect the project at the top of its repository."
        )
        return
    if source and (root / SET_UP).exists() and source not in additions.read(SET_UP):
        raise SettingsError(f"{SET_UP} already exists.", "Change WHEELYARD there.")
    source = source or own_source(root)
    version_file = shown(survey.version.path, root) if survey.version else None
    files = render_workflows(
        source=source or "",
        branch=default_branch(root),
        version_file=version_file,
        tasks=tasks,
        nightly=nightly,
    )
    for name, text in files.items():
        old = additions.read(name)
        if old and SHARED in text and SHARED not in old:  # the project's own, of the same name
            name = name.replace("workflows/", "workflows/wheelyard-")
            if not (root / name).exists():
                additions.notes.append(
                    f"Remove the workflow that {name} replaces, or both will run."
                )
        additions.names.append(name)
        if not (root / name).exists():
            additions.texts[name] = text
    if SET_UP in additions.texts and not source:
        additions.notes.append(
            f"CI cannot reach this copy of wheelyard. Put a URL of it in {SET_UP}."
        )
