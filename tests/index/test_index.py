"""`invoke index`, judged by what pip and uv make of it."""

import hashlib
import itertools
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pytest

from indexes import ANY, RENDERER, resolved
from projects import Project, run, write_files
from wheels import make_wheel
from wheelyard.commands.index import index_folder
from wheelyard.errors import WheelyardError
from wheelyard.index.adoption import read_links
from wheelyard.index.manifest import MANIFEST, Record, read_manifest, with_records
from wheelyard.index.store import FolderIndex, GitIndex
from wheelyard.testing.server import serving
from worlds import folder_content


@pytest.fixture
def wheels(tmp_path):
    def wheels(*versions, folder="wheels", **options):
        return [
            make_wheel(tmp_path / folder, version=each, tag=ANY, **options) for each in versions
        ]

    return wheels


@pytest.fixture
def index(tmp_path):
    def index(base_url=None, folder="wheels", default=None, verify=True, **picked):
        index_folder(
            tmp_path, tmp_path / folder, tmp_path / "out", base_url, picked, default, verify=verify
        )
        return listing(tmp_path / "out")

    return index


def listing(root):
    """The versions on each project's page."""
    pages = {
        str(page.parent.relative_to(root)): read_links(page.read_text())
        for page in root.glob("*/**/index.html")
    }
    found = {
        name: [each.name.split("-")[1] for each in links if ".whl" in each.name]
        for name, links in pages.items()
    }
    return {name: versions for name, versions in found.items() if versions}


def refusal(action, *arguments, **options):
    with pytest.raises(WheelyardError) as raised:
        action(*arguments, **options)
    return str(raised.value)


def test_an_unlabelled_wheel_is_the_default_targets(wheels, index):
    wheels("0.3.130")
    assert "--default-target" in refusal(index)
    assert index(default="cu129") == {"cu129/tiny": ["0.3.130"]}


def test_each_label_has_its_own_channel(wheels, index):
    wheels("1+rocm640", "1+rocm700", "1+cu128", "1+musa43", "1+rocm6.4", "1+cu130torch2.9", "1+xpu")
    wheels("1rc1+cpu", "1.dev5+cpu", "1.post5+cpu", "1+cu12torch2.4cxx11abitrue")
    wheels("2+cpu", project="Second_One")
    assert index() == {
        **{
            f"{each}/tiny": [f"1+{each}"]
            for each in ("rocm640", "rocm700", "cu128", "musa43", "rocm6.4", "xpu")
        },
        "cu130/tiny": ["1+cu130torch2.9"],
        "cu130/torch2.9/tiny": ["1+cu130torch2.9"],
        "cu12/tiny": ["1+cu12torch2.4cxx11abitrue"],
        "cu12/torch2.4/tiny": ["1+cu12torch2.4cxx11abitrue"],
        "cpu/tiny": ["1.dev5+cpu", "1.post5+cpu", "1rc1+cpu"],
        "cpu/second-one": ["2+cpu"],
    }


def test_xpu_wheels_share_a_channel_with_one_within_it_for_each_torch(wheels, index, tmp_path):
    wheels("1+xputorch2.8", requires=["torch==2.8.*"])
    wheels("2+xpu", requires=["torch>=2.9"])
    assert index() == {
        "xpu/tiny": ["1+xputorch2.8", "2+xpu"],
        "xpu/torch2.8/tiny": ["1+xputorch2.8"],
    }
    assert "--torch-backend xpu" in (tmp_path / "out/index.html").read_text()


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_user_keeps_their_torch(wheels, index, tmp_path, installer):
    for torch in ("2.9", "2.10"):
        wheels(f"1+cu130torch{torch}", requires=[f"torch=={torch}.*"])
        wheels(f"{torch}.0", project="torch", folder="other")
    index()
    assert "tiny-1%2Bcu130torch2.9-" in (tmp_path / "out/cu130/tiny/index.html").read_text()
    with serving(tmp_path) as server:
        for torch, root in (("2.9", server), ("2.10", tmp_path.as_uri())):
            sources = [
                f"--index-url={root}/out/cu130/torch{torch}/",
                f"--find-links={tmp_path}/other",
            ]
            assert resolved(installer, *sources, "tiny") == [
                f"tiny-1+cu130torch{torch}",
                f"torch-{torch}.0",
            ]


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_yanked_version_is_installed_only_when_pinned(
    wheels, index, project, tmp_path, installer
):
    wheels("1+cpu", "2+cpu", headers="Requires-Python: >=3.9,<4\n")
    index()
    project.configure("cpu", torch=False)
    project.command("invoke", "yank", "2", "--reason=Wrong", f"--out={tmp_path}/out")
    index()
    assert (
        'data-requires-python="&gt;=3.9,&lt;4"'
        in (tmp_path / "out/cpu/tiny/index.html").read_text()
    )
    source = f"--index-url={tmp_path.as_uri()}/out/cpu"
    assert resolved(installer, source, "tiny") == ["tiny-1+cpu"]
    assert resolved(installer, source, "tiny==2+cpu") == ["tiny-2+cpu"]
    project.command("invoke", "yank", "2", "--undo", f"--out={tmp_path}/out")
    assert resolved(installer, source, "tiny") == ["tiny-2+cpu"]


def test_running_again_changes_nothing(wheels, index, tmp_path):
    (wheel,) = wheels("1+cpu")
    index()
    before = folder_content(tmp_path / "out")
    assert index() == {"cpu/tiny": ["1+cpu"]}
    wheels("1+cpu", headers="Summary: other bytes\n")
    assert f"lists {wheel.name} with other bytes" in refusal(index)
    assert folder_content(tmp_path / "out") == before


def test_a_wheel_that_is_truncated_or_was_never_uploaded_is_refused(wheels, index, tmp_path):
    (first,) = wheels("1+cpu")
    served = tmp_path / "server/v1"
    served.mkdir(parents=True)
    shutil.copy(first, served)
    with serving(served.parent) as server:
        index(f"{server}/{{tag}}")
        before = folder_content(tmp_path / "out")
        (second,) = wheels("2+cpu")
        assert "/v2/tiny-2%2Bcpu-py3-none-any.whl does not exist" in refusal(
            index, f"{server}/{{tag}}"
        )
    assert "does not exist" in refusal(index, "../server/{tag}")
    second.write_bytes(second.read_bytes()[:-9])
    assert "archive-damaged" in refusal(index, f"{server}/{{tag}}", verify=False)
    assert folder_content(tmp_path / "out") == before


def test_metadata_is_advertised_only_where_it_is_served(wheels, index, tmp_path, capsys):
    wheels("1+cpu", "2+cpu")
    metadata = "Metadata-Version: 2.1\nName: tiny\nVersion: 2+cpu\n"
    (tmp_path / f"wheels/tiny-2+cpu-{ANY}.whl.metadata").write_text(metadata)
    with serving(tmp_path / "wheels") as server:
        index(server)
        assert resolved("pip", f"--index-url={tmp_path.as_uri()}/out/cpu", "tiny") == ["tiny-2+cpu"]
    wheels("3+cpu")
    index(server)
    assert "was not checked" in capsys.readouterr().out
    hashes = [each.metadata_sha256 for each in read_manifest(tmp_path / "out")]
    assert hashes == [None, hashlib.sha256(metadata.encode()).hexdigest(), None]


@pytest.mark.parametrize("is_after", [False, True])
def test_a_folder_survives_an_interruption_at_every_write(
    wheels, index, tmp_path, monkeypatch, is_after
):
    wheels("1+cpu", "1+cu130torch2.9")
    index()
    expected, original = folder_content(tmp_path / "out"), os.replace
    for last in range(len(expected) - 1):  # the lock is not written whole
        shutil.rmtree(tmp_path / "out")
        writes = itertools.count(-last)

        def replace(*paths, writes=writes):
            is_last = next(writes) == 0
            if is_after or not is_last:
                original(*paths)
            if is_last:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
            patch.setattr(os, "replace", replace)
            index()
        for page in tmp_path.glob("out/**/index.html"):
            assert all(
                (page.parent / unquote(each.url)).exists() for each in read_links(page.read_text())
            )
        index()
        assert folder_content(tmp_path / "out") == expected


def test_two_writers_in_a_folder_lose_nothing(wheels, tmp_path):
    project = Project(tmp_path).write({"tasks.py": "from wheelyard.tasks import ns"})
    for number in range(4):
        wheels(f"{number}+cpu", folder=f"job{number}")
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda job: project.command("invoke", "index", f"--wheels=job{job}", "--out=out"),
                range(4),
            )
        )
    assert listing(tmp_path / "out") == {"cpu/tiny": ["0+cpu", "1+cpu", "2+cpu", "3+cpu"]}


def record(version, project="tiny"):
    name = f"{project}-{version}+cpu-{ANY}.whl"
    return Record(
        name=name,
        project=project,
        url=name,
        targets=("cpu",),
        version=f"{version}+cpu",
        sha256="0" * 64,
        size=1,
    )


@pytest.mark.parametrize("exists", [True, False])
def test_a_rejected_push_is_made_again_on_the_new_head(tmp_path, exists):
    run("git", "init", "-q", "--bare", tmp_path / "pages.git")
    index, tries = GitIndex(tmp_path, "pages.git", "gh-pages", "", RENDERER), []
    if exists:
        index.update(lambda _: [record("0")], "first")

    def while_another_pushes(old):
        if not tries:
            replace(index).update(lambda theirs: [*theirs, record("1")], "theirs")
        tries.append(len(old))
        return [*old, record("2")]

    index.update(while_another_pushes, "ours")
    assert tries == [exists, exists + 1]
    assert [each.version for each in index.records()] == ["0+cpu", "1+cpu", "2+cpu"][not exists :]


def test_a_page_of_appended_lines_is_adopted(wheels, index, tmp_path, capsys):
    def line(url, digest):
        return f'<a href="{url}-{ANY}.whl#sha256={digest * 64}">x</a><br>\r\n'

    page = tmp_path / "out/cu128/tiny/index.html"
    page.parent.mkdir(parents=True)
    one, two = "https://example.invalid/v1/tiny-1+cu128", "../../files/tiny-2"
    page.write_text(line(one, "a") + line(one, "a") + line(two, "b") + line(two, "c"))
    (tmp_path / "out/index.html").write_text("<h1>Ours</h1>")
    wheels("3+cu128")
    assert index() == {"cu128/tiny": ["1+cu128", "2", "2", "3+cu128"]}
    assert f"tiny-2-{ANY}.whl is listed with two hashes" in capsys.readouterr().out
    urls = [link.url.removesuffix(f"-{ANY}.whl") for link in read_links(page.read_text())]
    assert urls[:3] == [one.replace("+", "%2B"), two, two]
    assert "a" * 64 in page.with_name("index.before-wheelyard.html").read_text()
    assert (tmp_path / "out/index.html").read_text() == "<h1>Ours</h1>"
    assert "Install tiny" in (tmp_path / "out/wheelyard.html").read_text()
    with page.open("a") as old_script:
        old_script.write(line("tiny-4", "d"))
    expected = {"cu128/tiny": ["1+cu128", "2", "2", "3+cu128", "4"]}
    assert index() == expected
    (tmp_path / "out" / MANIFEST).unlink()
    assert index() == expected


def test_other_layouts_lose_no_link(wheels, index, tmp_path):
    link = f'<a href="tiny-1+cu124torch2.6-{ANY}.whl">x</a>'
    kept = dict.fromkeys(["tiny/index.html", "cu124/index.html", "docs/install/index.html"], link)
    write_files(tmp_path / "out", kept | {"cu124/torch2.6/tiny/index.html": link})
    wheels("2+cu124torch2.6")
    assert index()["cu124/torch2.6/tiny"] == ["1+cu124torch2.6", "2+cu124torch2.6"]
    assert {name: (tmp_path / "out" / name).read_text() for name in kept} == kept


def test_a_wrong_address_can_be_corrected(wheels, index, tmp_path):
    wheels("1+cpu")
    assert "holds a password" in refusal(index, "http://me:secret@127.0.0.1:1/")
    for base, verify, expected in (
        ("typo", False, "typo"),
        ("other", True, "typo"),
        ("../wheels", True, "../wheels"),
    ):
        index(base, verify=verify)
        assert read_manifest(tmp_path / "out")[0].url.startswith(f"{expected}/")


def test_a_yank_leaves_other_projects_alone(wheels, index, project, tmp_path):
    wheels("1+cpu")
    wheels("1+cpu", project="other")
    write_files(tmp_path, {"out/cpu/tiny/index.html": '<a href="tiny-1.tar.gz">x</a>'})
    index()
    yank = ["invoke", "yank", "1", "--reason=Wrong", f"--out={tmp_path}/out"]
    assert "--project" in project.configure("cpu", torch=False).command(*yank, check=False).stdout
    project.command(*yank, "--project=Tiny")
    assert [each.yanked for each in read_manifest(tmp_path / "out")] == [None, "Wrong", "Wrong"]


def test_a_channel_is_picked_by_any_spelling_and_needs_a_wheel(wheels, index, tmp_path):
    (tmp_path / "wheels").mkdir()
    assert "holds no wheel" in refusal(index)
    wheels("1+cu130", "1+cu128", "1+rocm7.0", "1+musa43")
    assert "No wheel is for cu121" in refusal(index, cu="121")
    project = Project(tmp_path).write({"tasks.py": "from wheelyard.tasks import ns"})
    project.command("invoke", "index", "--wheels", "wheels", "--out", "out", "--cuda", "13.0")
    assert list(listing(tmp_path / "out")) == ["cu130/tiny"]
    for_xpu = project.command("invoke", "index", "--wheels=wheels", "--target=xpu", check=False)
    assert "No wheel is for xpu" in for_xpu.stdout
    assert sorted(index(rocm="700", musa="43")) == ["cu130/tiny", "musa43/tiny", "rocm7.0/tiny"]


def test_adding_to_a_large_index_reads_no_old_wheel(wheels, index, tmp_path, monkeypatch):
    """Neither those that are only listed, nor those that still lie in the folder."""
    old = [record(f"1.{number}", f"project{number % 10}") for number in range(10_000)]
    FolderIndex(tmp_path / "out", RENDERER).update(lambda _: with_records([], old), "")
    wheels("1+cpu")
    index()
    (new,) = wheels("2+cpu")
    opened, original = set(), Path.open
    monkeypatch.setattr(
        Path,
        "open",
        lambda path, *more, **options: opened.add(path) or original(path, *more, **options),
    )
    assert sum(map(len, index().values())) == 10_002
    assert {path for path in opened if path.suffix == ".whl"} == {new}


def test_the_first_format_of_the_manifest_is_still_read(wheels, index, tmp_path):
    stored = {
        "name": f"tiny-1+cu121torch2.4-{ANY}.whl",
        "project": "tiny",
        "url": f"wheel-files/v1/tiny-1%2Bcu121torch2.4-{ANY}.whl",
        "targets": ["cu121"],
        "version": "1+cu121torch2.4",
        "sha256": "a",
        "size": 1,
        "torch": "==2.4.*",
        "torch_minor": "2.4",
        "requires_python": ">=3.9",
        "metadata_sha256": "b",
        "yanked": "Wrong",
        "gpus": ["8.0"],
        "checks": "Built and audited.",
    }
    wheels("2+cpu")
    path = (
        Project(tmp_path)
        .write({f"out/{MANIFEST}": json.dumps({"format": 1, "files": [stored]})})
        .root
        / "out"
        / MANIFEST
    )
    index()
    assert json.loads(path.read_text())["files"][0] == stored
    path.write_text('{"format": 2}')
    assert "Upgrade wheelyard" in refusal(index)
    path.write_text('{"format": 1, "files": [')
    assert "is damaged" in refusal(index)
