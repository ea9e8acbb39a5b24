"""A secret reaches only what needs it, and a package only where its `publish` says."""

import base64
import json
import os
import re
import select
import socket
import socketserver
import sys
import threading
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import pytest
from packaging.version import Version

from github_stand_in import TOKEN
from indexes import ANY
from projects import Project, run, write_files
from pure_projects import IGNORED, package_files, unpacked
from wheels import make_wheel
from wheelyard import process
from wheelyard.errors import PublishError, SettingsError
from wheelyard.git import Git
from wheelyard.release.destinations import open_clients
from wheelyard.release.plans import trial_plan
from wheelyard.tasks import ns
from wheelyard.testing.server import serving
from worlds import folder_content, running_pypiserver

SECRETS = {
    "GITHUB_TOKEN": TOKEN,
    "WHEELYARD_TOKEN_PRIVATE": "marked-for-private",
    "WHEELYARD_TOKEN_TESTPYPI": "marked-for-testpypi",
    "TWINE_PASSWORD": "marked-for-another-tool",
    "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "marked-for-trusted-publishing",
    "AWS_SECRET_ACCESS_KEY": "marked-for-a-cloud",
    "MY_UPLOAD_URL": "https://me:marked-for-private@example.invalid",
    "GIT_CONFIG_VALUE_0": "Authorization: marked-for-git",
    "WHEELYARD_REMOTE_CACHE": "file:/nowhere/marked-for-the-object-cache",
    "HF_TOKEN": "marked-for-builds-and-tests",
}
MARK = re.compile(rf"marked-[a-z-]+|{TOKEN}")
# Every Python that has this on its path notes each process that it starts.
WATCH = """
import json, os, sys
def note(event, details):
    if event == "subprocess.Popen":
        command = [os.fsdecode(each) for each in details[1]]
        env = os.environ if details[3] is None else details[3]
        with open(LOG, "a") as log:
            log.write(json.dumps([command, dict(env)]) + "\\n")
sys.addaudithook(note)
"""
NOTE_SELF = """
import json, os
with open(LOG, "a") as log:
    log.write(json.dumps([[NAME], dict(os.environ)]) + "\\n")
"""


@contextmanager
def tapped(url):
    """Yields another address for the server, and all that clients send to that address."""
    sent = bytearray()

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as server:
                peers = {self.request: server, server: self.request}
                while data := (source := select.select([*peers], [], [])[0][0]).recv(2**16):
                    sent.extend(data if source is self.request else b"")
                    peers[source].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{relay.server_address[1]}", sent
        relay.shutdown()


def marks(content):
    text = content.decode("latin-1") if isinstance(content, bytes | bytearray) else content
    basic = (base64.b64decode(each).decode() for each in re.findall(r"Basic ([\w+/=]{20,})", text))
    return {*MARK.findall(" ".join([text, *basic]))}


def allowed_in(command):
    """Returns the secrets that are meant for this process."""
    text, passed_on = " ".join(command), {"marked-for-builds-and-tests"}
    if command[1:3] == ["self", "version"]:  # nox asks uv that before it has loaded the noxfile
        return marks(" ".join(SECRETS.values()))
    if "twine" in command:
        return {"marked-for-testpypi" if "/testpypi" in text else "marked-for-private"}
    if command[0] == "git":
        return {TOKEN, "marked-for-git"} if {"push", "ls-remote", "fetch"} & {*command} else set()
    if "_in_process.py" in text or command == ["setup.py"]:
        return passed_on | {"marked-for-the-object-cache"}
    return passed_on if re.search(r"/uv |-m build|import_packages|^sh |^dep$", text) else set()


def every_command(project, wheels):
    cell, cli = "3.12-cpu", ["wheelyard"]
    yield from ([*cli, *each] for each in (["init", "--yes"], ["schema"], ["cache"]))
    project.git("add", "--all")
    project.git("commit", "-qm", "workflows")
    yield from (["invoke", *each] for each in (["plan"], ["bump", "minor"], ["jobs"]))
    yield from (["invoke", "job", "packages"], ["nox", "-s", "build", f"test-{cell}"])
    yield from (["invoke", *each] for each in (["report"], ["compare", cell], ["tag"], ["status"]))
    yield from (["invoke", "release", "--yes", *each] for each in (["--testpypi"], []))
    yield from (["invoke", *each] for each in (["index"], ["yank", "1.1", "--reason=Wrong"]))
    yield from (["invoke", "nightly", "--yes"], ["invoke", "lock"])
    yield from ([*cli, *each, *wheels] for each in (["audit"], ["diff"], ["merge", "-o", "dist"]))


def test_planted_secrets_reach_no_process_request_or_file_but_their_own(pure, github, tmp_path):
    log, sent = tmp_path / "watch/started", {}
    with ExitStack() as stack:
        github.url, sent["github"] = stack.enter_context(tapped(github.url))
        settings = (
            f'destinations.github = {{ repository = "acme/tiny", url = "{github.url}/api" }}\n'
        )
        for name in ("private", "testpypi"):
            server = running_pypiserver(tmp_path / name, f"marked-for-{name}")
            url, sent[name] = stack.enter_context(tapped(stack.enter_context(server)))
            urls = f'url = "{url}/?/{name}", index-url = "{url}/simple"'
            settings += f'destinations.{name} = {{ kind = "pypi", {urls} }}\n'
        project = planted(Project(pure.root), settings, log)
        pure.with_remote()
        env = os.environ | SECRETS | {"PYTHONPATH": str(log.parent), "GIT_CONFIG_COUNT": "1"}
        env["GIT_CONFIG_KEY_0"] = "http.https://example.invalid/.extraheader"
        wheels = [make_wheel(tmp_path, version=f"1+{each}", tag=ANY) for each in ("cpu", "xpu")]
        ran = set()
        for command in every_command(project, wheels):
            assert not marks(run(*command, cwd=project.root, env=env).stdout), command
            ran.add(command[1])
    of_cli = re.findall(r"(?m)^    (\w+) ", run("wheelyard", "--help").stdout)
    assert {*ns.tasks, *of_cli} == ran - {"-s"}

    seen = set()
    for command, variables in map(json.loads, log.read_text().splitlines()):
        assert not marks(" ".join(command)), command
        assert marks(json.dumps(variables)) <= allowed_in(command), command
        seen |= {(command[0], mark) for mark in marks(json.dumps(variables))}
    assert {
        ("git", TOKEN),
        ("git", "marked-for-git"),
        ("setup.py", "marked-for-the-object-cache"),
        *((name, "marked-for-builds-and-tests") for name in ("setup.py", "dep", "sh")),
    } <= seen
    assert {name: marks(each) for name, each in sent.items()} == {
        "github": {TOKEN},
        "private": {"marked-for-private"},
        "testpypi": {"marked-for-testpypi"},
    }
    # The private package went neither to the trial, nor with the release or the nightly.
    assert [name for name, each in sent.items() if b"inner-1" in each] == ["private"]

    for repository in (project.root, tmp_path / "remote.git"):
        assert not marks(objects_of(repository))
    with_marks = {
        path for path in tmp_path.rglob("*") if path.is_file() and marks(content_of(path))
    }
    # The build of the working tree has the hidden edit, as `python -m build` would.
    built = {path for path in with_marks if project.root / ".nox/wheelyard/compare" in path.parents}
    assert with_marks - built == {log, project.root / ".env", project.root / "tiny/config.py"}
    assert len([*(tmp_path / "testpypi/packages").iterdir()]) == 2


def planted(project, destinations, log):
    """Returns a project with a compiled package, a private one, and two secrets in its checkout."""
    head = f"LOG = {str(log)!r}\n"
    dependency = head + "NAME = 'dep'\n" + NOTE_SELF + "import setuptools\n"
    dependency += "setuptools.setup(name='dep', version='1', py_modules=[])"
    write_files(log.parent, {"sitecustomize.py": head + WATCH, "dep/setup.py": dependency})
    project.configure("cpu", torch=False).without_torch(
        before=head + "NAME = 'setup.py'\n" + NOTE_SELF, setup='packages=["tiny"]'
    )
    settings = f"""[tool.wheelyard]
default-target = "cpu"
pass-env = ["HF_TOKEN"]
publish = ["github", "folder", "testpypi"]
test-command = "true"
test-requires = ["dep @ {(log.parent / "dep").as_uri()}"]
packages.inner = {{ path = "inner", publish = ["private"] }}
index.git = "origin"
destinations.folder.url = "https://example.invalid"
{destinations}"""
    text = (project.root / "pyproject.toml").read_text().replace("[tool.wheelyard]", settings)
    files = {
        "pyproject.toml": text,
        ".gitignore": f"{IGNORED}.env\n",
        "MANIFEST.in": "include .env",
    }
    project.write(files | package_files("inner", "inner") | {"tiny/config.py": ""}).commit()
    project.git("update-index", "--skip-worktree", "tiny/config.py")
    return project.write({".env": "marked-ignored", "tiny/config.py": "KEY = 'marked-hidden'"})


def objects_of(repository):
    return Git(repository)("cat-file", "--batch-all-objects", "--batch")


def content_of(path):
    is_archive = path.name.endswith((".whl", ".tar.gz"))
    return b"\n".join(unpacked(path).values()) if is_archive else path.read_bytes()


def test_a_process_gets_a_secret_only_if_it_is_given_it(monkeypatch):
    for name in ("CI_DEPLOY_PASSWORD", "SYSTEM_ACCESSTOKEN", "GH_PAT", "openai_api_key"):
        monkeypatch.setenv(name, "marked-inherited")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "marked-no-secret")
    command = [sys.executable, "-c", "import os; print(os.environ)"]
    for env in (None, os.environ):
        assert marks(process.run(command, "look", env=env)) == {"marked-no-secret"}
        assert marks(process.read(command, "look", env=env)) == {"marked-no-secret"}
    given = process.run(command, "look", env={"MAX_TOKEN": "marked-own"}, secrets={"A": "marked-a"})
    assert marks(given) == {"marked-own", "marked-a"}
    assert process.forward(["sh", "-c", 'test -z "$CI_DEPLOY_PASSWORD"']) == 0


NOWHERE = "http://127.0.0.1:1"
PRIVATE = f'destinations.own = {{ kind = "pypi", url = "{NOWHERE}", index-url = "{NOWHERE}" }}\n'
ON_GITHUB = 'destinations.github.repository = "acme/tiny"\n'
ENTERPRISE = (
    'destinations.own = { kind = "github", repository = "a/b", url = "http://127.0.0.1:1" }\n'
)


@pytest.mark.parametrize(
    ("settings", "variables", "owners"),
    [
        (PRIVATE, {}, ["own"]),
        (PRIVATE, {"TWINE_REPOSITORY_URL": "http://127.0.0.1:1/"}, ["own"]),
        (PRIVATE, {"TWINE_REPOSITORY_URL": "http://127.0.0.1:2"}, []),
        (PRIVATE + "destinations.pypi = {}", {}, []),
        ("destinations.pypi = {}", {"TWINE_REPOSITORY": "company"}, []),
        (ENTERPRISE, {}, ["own"]),
        (ENTERPRISE + ON_GITHUB, {}, ["github"]),
        (ENTERPRISE + ON_GITHUB, {"GITHUB_API_URL": "http://127.0.0.1:1"}, ["own"]),
    ],
)
def test_whose_the_usual_variables_are(pure, monkeypatch, settings, variables, owners):
    for name, value in (variables | {"TWINE_PASSWORD": "a", "GITHUB_TOKEN": "b"}).items():
        monkeypatch.setenv(name, value)
    destinations = open_clients(pure.start(settings).plan(), Version("1.0"))
    assert [to.name for to, each in destinations.items() if each.token] == owners


def test_a_trial_has_neither_the_password_nor_the_packages_of_another_place(pure, monkeypatch):
    monkeypatch.setenv("TWINE_PASSWORD", "for PyPI")
    monkeypatch.delenv("ACTIONS_ID_TOKEN_REQUEST_URL", raising=False)
    monkeypatch.delenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN", raising=False)
    settings = 'destinations.pypi = {}\npackages.inner = { path = "inner", publish = [] }'
    plan = trial_plan(pure.start(settings).plan())
    assert [[*map(str, each.destinations)] for each in plan.packages] == [["testpypi"], []]
    with pytest.raises(PublishError, match=r"Set WHEELYARD_TOKEN_TESTPYPI\."):
        open_clients(plan, Version("1.0"))[plan.destinations[0]].check_access()


@pytest.mark.parametrize("settings", ["", PRIVATE, "destinations.pypi = {}\npublish = []"])
def test_there_is_no_trial_of_what_does_not_go_to_pypi(pure, settings):
    with pytest.raises(SettingsError, match="what a release would send to PyPI, and that is noth"):
        trial_plan(pure.start(settings).plan())


def test_a_nightly_that_pins_a_private_package_is_refused(pure):
    settings = (
        PRIVATE + 'destinations.folder = {}\npackages.inner = { path = "inner", publish = ["own"] }'
    )
    pure.start(settings, package_files("inner", "inner"), requires=["inner==1.0"])
    assert "which would be published nowhere" in pure.nightly(1, status=1)
    assert (pure.git("tag"), folder_content(pure.root / "releases")) == ("", {})


def test_indexing_leaves_out_a_package_that_is_not_published(pure):
    pure.start('packages.inner = { path = "inner", publish = [] }')
    for name in ("tiny", "inner"):
        make_wheel(pure.root / "dist", project=name, tag=ANY)
    assert "Left out 1 wheel: the publish setting of inner" in pure.invoke("index")
    assert [each.project for each in pure.records()] == ["tiny"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('pass-env = ["GITHUB_TOKEN"]', "which only an upload gets"),
        (
            'destinations.a-b.kind = "folder"\ndestinations.a_b.kind = "folder"',
            "would both get the token in WHEELYARD_TOKEN_A_B",
        ),
    ],
)
def test_settings_that_would_send_a_token_astray(pure, settings, message):
    assert message in pure.start(settings).invoke("plan", status=2)


def test_a_header_for_the_projects_remote_does_not_reach_another_index(pure, tmp_path):
    with serving(tmp_path) as server, tapped(server) as (url, sent):
        pure.start(f'index.git = "{url}/pages.git"').git(
            "config", "http.extraheader", "A: marked-a"
        )
        pure.invoke("status", status=1)
        assert (b"GET /pages.git" in sent, marks(sent)) == (True, set())
        pure.git("remote", "add", "pages", f"{url}/pages.git")
        pure.start('index.git = "pages"').invoke("status", status=1)
        assert marks(sent) == {"marked-a"}
