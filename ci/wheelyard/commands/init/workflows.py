"""The GitHub workflows of a project, this repository's own among them."""

import importlib.metadata
import json
import re
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import jinja2

from wheelyard.git import Git
from wheelyard.source.checkout import repository_of

SET_UP = ".github/actions/wheelyard-set-up/action.yml"
SHARED = ".github/workflows/wheelyard.yml"


def render_workflows(
    *,
    source: str,
    branch: str,
    version_file: str | None,
    builder: str = "",
    tasks: str = "",
    nightly: bool = False,
) -> dict[str, str]:
    """Returns them by their paths. `tasks` goes before the name of each invoke task."""
    templates = jinja2.Environment(
        "<%", "%>", "<<", ">>", "<#", "#>",  # since GitHub has the usual marks
        loader=jinja2.PackageLoader(__package__),
        trim_blocks=True,
        keep_trailing_newline=True,
    )  # fmt: skip
    templates.globals.update(
        source=source, branch=branch, version_file=version_file, builder=builder, tasks=tasks
    )
    files = {
        SET_UP: templates.get_template("set-up.yml").render(),
        ".github/actions/wheelyard-gather/action.yml": templates.get_template(
            "gather.yml"
        ).render(),
        SHARED: templates.get_template("wheelyard.yml").render(),
    }
    publishing = templates.get_template("publishing.yml")
    return files | {
        f".github/workflows/{kind}.yml": publishing.render(kind=kind)
        for kind in ["release"] + ["nightly"] * nightly
    }


def own_source(project: Path) -> str | None:
    """Where a CI machine can get the wheelyard that is installed here, if that can be told."""
    origin = json.loads(
        importlib.metadata.distribution("wheelyard").read_text("direct_url.json") or "{}"
    )
    url, commit, within = (
        origin.get("url", ""),
        origin.get("vcs_info", {}).get("commit_id"),
        origin.get("subdirectory"),
    )
    if url.startswith("file:"):
        path = Path(url2pathname(urlsplit(url).path))
        if path.is_relative_to(project) and not commit:
            return f"./{path.relative_to(project).as_posix()}"
        if not path.is_dir() or not (clone := repository_of(path)):
            return None
        url, within = (
            Git(clone).ask("remote", "get-url", "origin") or "",
            within or path.relative_to(clone).as_posix(),
        )
        commit = commit or Git(clone).resolve("HEAD")
    url = re.sub(r"^(?:ssh://)?git@([^:/]+)[:/]", r"https://\1/", url)
    url = re.sub(r"(?<=://)[^/]*@", "", url)  # a token must not be committed
    if not url.startswith("https://"):
        return None
    return f"git+{url}@{commit}#subdirectory={within}" if commit else url


def default_branch(project: Path) -> str:
    if not repository_of(project):
        return "main"
    git = Git(project)
    usual = (name for name in ("main", "master") if git.resolve(f"refs/heads/{name}"))
    remote, own = (
        git.ask("symbolic-ref", "--short", each) for each in ("refs/remotes/origin/HEAD", "HEAD")
    )
    return remote.removeprefix("origin/") if remote else next(usual, own or "main")
