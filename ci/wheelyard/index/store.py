"""Where an index lives: a folder, or a branch of a git repository."""

import itertools
import posixpath
import random
import shutil
import tempfile
import time
import weakref
from collections.abc import Callable, Collection, Iterator, Set
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from wheelyard.errors import PublishError
from wheelyard.files import remove_drafts, typed_path, write_whole
from wheelyard.git import Git
from wheelyard.index.adoption import is_foreign, lists_files, with_adopted
from wheelyard.index.hosting import locked, require_writable
from wheelyard.index.landing import landing_page
from wheelyard.index.manifest import MANIFEST, Record, encode_manifest, read_manifest
from wheelyard.index.pages import channel_pages, channels, keeping_channels
from wheelyard.index.probe import Probe
from wheelyard.plan.matrix import NIGHTLY, Plan
from wheelyard.plan.model import Compatibility
from wheelyard.plan.packages import inner_path
from wheelyard.process import ProcessError

Change = Callable[[list[Record]], list[Record]]

_LANDING_BESIDE = "wheelyard.html"
_PUSHES = 8


def _foreign_page(path: Path) -> str:
    page = path.read_text("latin-1") if path.exists() else ""
    return page if is_foreign(page) else ""


def _keep(page: Path) -> Path:
    """Copies a page that is about to be replaced, but never over an earlier copy."""
    suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    names = (page.with_name(f"index.before-wheelyard{each}.html") for each in suffixes)
    content = page.read_bytes()
    kept = next(each for each in names if not each.exists() or each.read_bytes() == content)
    write_whole(kept, content)
    return kept


def _emptied_pages(root: Path, wanted: Set[Path]) -> Iterator[Path]:
    """Our own pages of channels and projects that have no file left."""
    for pattern in ("*", "*/*", "*/torch*/*"):
        for path in sorted({*root.glob(f"{pattern}/index.html")} - wanted):
            folders = [root / each for each in path.relative_to(root).parents[:-1]]
            is_of_inner_index = any((each / MANIFEST).exists() for each in folders)
            if not is_of_inner_index and not _foreign_page(path):
                yield path


@dataclass(frozen=True)
class Renderer:
    """Renders an index into a folder."""

    url: str | None
    tables: Compatibility

    def outdated(self, root: Path, change: Change) -> tuple[dict[Path, bytes | None], list[str]]:
        """Returns the manifest first, from which the pages can be made again. None removes one."""
        records, notes = with_adopted(root, read_manifest(root))
        records = keeping_channels(records, change(records))
        files = {MANIFEST: encode_manifest(records)}
        of_channels = {f"{channel}/index.html" for channel in channels(records)}
        for name, page in channel_pages(records):
            # A page of files under a channel's own name is for --find-links, and not ours to drop.
            if name not in of_channels or not lists_files(_foreign_page(root / name)):
                files[name] = page.encode()
        landing = _LANDING_BESIDE if _foreign_page(root / "index.html") else "index.html"
        files[landing] = landing_page(records, self.url, self.tables).encode()
        if landing == _LANDING_BESIDE and not (root / landing).exists():
            notes.append(f"index.html is someone else's page, so the landing page is {landing}.")
        paths = {root / name: content for name, content in files.items()}
        stale = {
            path: new
            for path, new in paths.items()
            if not path.exists() or path.read_bytes() != new
        }
        return stale | dict.fromkeys(_emptied_pages(root, paths.keys())), notes

    def write(self, root: Path, change: Change) -> list[str]:
        files, notes = self.outdated(root, change)
        for path, content in files.items():
            if content is None:
                path.unlink()
                continue
            if path.suffix == ".html" and _foreign_page(path):
                notes.append(f"The old page is kept as {_keep(path).relative_to(root)}.")
            remove_drafts(path.parent)
            write_whole(path, content)
        return notes


@dataclass(frozen=True)
class FolderIndex:
    root: Path
    renderer: Renderer

    def __str__(self) -> str:
        return str(self.root)

    @property
    def folder(self) -> Path | None:
        """This is where it lies on this machine."""
        return self.root

    def records(self) -> list[Record]:
        return with_adopted(self.root, read_manifest(self.root))[0]

    def served_as(self, names: Collection[str]) -> dict[str, str | None]:
        """Returns what `with_records` must know of the links to these names that have no hash."""
        urls = {each.url for each in self.records() if each.name in names and not each.sha256}
        return Probe(self.root).hashes(urls)

    def check_access(self) -> None:
        require_writable(self.root)

    def is_current(self, change: Change) -> bool:
        """Says whether `update` would find nothing to do."""
        with locked(self.root):
            return not self.renderer.outdated(self.root, change)[0]

    def update(self, change: Change, reason: str) -> list[str]:
        """Returns what the user should know."""
        with locked(self.root):
            return self.renderer.write(self.root, change)


@dataclass(frozen=True)
class GitIndex:
    """It keeps one clone of the branch, and fetches again only if the branch has moved."""

    project: Path
    remote: str
    """This is a URL, a path, or the name of one of the project's remotes."""
    branch: str
    path: str
    renderer: Renderer
    folder: None = None

    def __str__(self) -> str:
        return f"the branch {self.branch} of {self.remote.rpartition('@')[2]}"

    def records(self) -> list[Record]:
        return self._clone().records()

    def served_as(self, names: Collection[str]) -> dict[str, str | None]:
        return self._clone().served_as(names)

    def is_current(self, change: Change) -> bool:
        return not self.renderer.outdated(self._clone().root, change)[0]

    def update(self, change: Change, reason: str) -> list[str]:
        for attempt in range(_PUSHES):
            root, git = self._clone().root, self._git
            base = git.resolve("HEAD")
            try:
                notes = self.renderer.write(root, change)
                if not base:
                    (git.folder / ".nojekyll").touch()
                git("add", "--all", "--force")
                if git("status", "--porcelain"):
                    git("commit", "--quiet", f"--message={reason}")
                    git("push", "--quiet", "origin", f"HEAD:refs/heads/{self.branch}")
                return notes
            except BaseException as error:
                self._empty()
                if not isinstance(error, ProcessError) or self._head() == base:
                    raise  # since it was not another writer
            time.sleep(random.uniform(0, attempt))
        raise PublishError(f"Others keep changing {self}.", "Run the same command again.")

    def check_access(self) -> None:
        """Checks that a commit could be made and pushed."""
        self._clone()
        git, base = self._git, self._git.resolve("HEAD")
        git("commit", "--quiet", "--allow-empty", "--message=trial")
        git("push", "--quiet", "--dry-run", "--force", "origin", f"HEAD:refs/heads/{self.branch}")
        if base:
            git("reset", "--quiet", "--soft", base)

    def _head(self) -> str | None:
        listing = self._git("ls-remote", "origin", f"refs/heads/{self.branch}")
        return listing.partition("\t")[0] or None

    def _clone(self) -> FolderIndex:
        git, head = self._git, self._head()
        if head != git.resolve("HEAD"):
            self._empty()
            if head:
                git("fetch", "--quiet", "--depth=1", "origin", f"refs/heads/{self.branch}")
                git("checkout", "--quiet", "--detach", "FETCH_HEAD")
        return FolderIndex(git.folder / self.path, self.renderer)

    def _empty(self) -> None:
        shutil.rmtree(self._git.folder)
        self._git.folder.mkdir(mode=0o700)
        self._git("init", "--quiet", "--template=")

    @cached_property
    def _git(self) -> Git:
        """It has the project's identity and credentials, which CI keeps in its git settings."""
        own = Git(self.project)
        url = own.ask("remote", "get-url", "--push", "--", self.remote) or self.remote
        url = str(path) if (path := typed_path(url, self.project)).exists() else url
        # The user's own apply anyway, except those that depend on the folder. Lists would double.
        identity = own.settings_like(r"^(user|gpg)\.|^core\.sshcommand$")
        access = own.settings_like(r"^(credential|http|url)\.", "--local")
        if self.remote not in (own.ask("remote") or "").split("\n"):
            # A header that names no host is meant for the project's own remotes.
            access = tuple(each for each in access if each[0] != "http.extraheader")
        git = Git(
            Path(tempfile.mkdtemp()),
            (*identity, ("core.autocrlf", "false")),
            (*access, ("remote.origin.url", url)),
        )
        weakref.finalize(self, shutil.rmtree, git.folder, ignore_errors=True)
        git("init", "--quiet", "--template=")
        return git


Index = FolderIndex | GitIndex


def open_index(plan: Plan) -> Index:
    """Returns the index that the settings describe."""
    settings = plan.settings.index
    beside = (each.settings.url for each in plan.destinations if each.folder_in(plan.root))
    url = settings.url or (None if settings.git or settings.path else next(beside, None))
    # Nightlies have an index of their own, so that no stable channel or page ever lists one.
    within = NIGHTLY if plan.nightly else ""
    renderer = Renderer(
        f"{url.rstrip('/')}/{within}" if url and within else url, plan.settings.compatibility
    )
    if settings.git:
        path = inner_path("index.path", (settings.path or "").lstrip("/"), "the branch")
        return GitIndex(
            plan.root, settings.git, settings.branch, posixpath.join(path, within), renderer
        )
    return FolderIndex(plan.index_folder / within, renderer)
