"""Nightlies, yanks and takeovers: who is offered which file."""

import hashlib
import shutil
from urllib.parse import unquote

import pytest

from indexes import ANY, resolved
from projects import write_files
from pure_projects import package_files
from wheels import make_wheel
from wheelyard.index.adoption import read_links
from wheelyard.testing.server import serving

NAME = f"tiny-1.0+cpu-{ANY}.whl"
HELPER = 'packages.helper.path = "helper"'


def wheel(folder, version, content="", **options):
    return make_wheel(folder, {"tiny/__init__.py": content}, version=version, tag=ANY, **options)


def links(page):
    return read_links((page / "index.html").read_text())


def test_a_nightly_never_enters_a_stable_channel(pure):
    pure.start().nightly(1)
    assert "holds no wheel for this index" in pure.invoke("index", status=2)
    wheel(pure.root / "dist", "1.0")
    wheel(pure.root / "dist", "1.1.dev202701021530")
    assert "Left out 2 wheels: nightlies have an index of their own" in pure.invoke("index")
    assert [each.version for each in pure.records()] == ["1.0"]
    pure.invoke("index", "--out=whl/nightly")
    assert len(pure.records("whl/nightly")) == 3
    shutil.rmtree(pure.root / "whl")
    shutil.rmtree(pure.root / "dist")
    assert "no stable channel takes" in pure.set_version("1.1.dev20270102").release(status=2)


def test_a_nightly_is_yanked_by_its_version_or_its_tag(pure):
    pure.start().nightly(1)
    pure.invoke("yank", "1.0.1.dev20270101", "--reason=Wrong")
    (link,) = links(pure.root / "releases/nightly/cpu/tiny")
    assert link.attributes["data-yanked"] == "Wrong"
    pure.invoke("yank", "nightly-v1.0.1-20270101", "--undo", "--out=releases")
    assert {each.yanked for each in pure.records("releases/nightly")} == {None}


def test_a_yank_holds_for_files_that_come_later(pure):
    wheel(pure.start(HELPER, package_files("helper", "helper")).root / "dist", "1.0+cpu")
    pure.invoke("index")
    pure.invoke("yank", "1.0", "--reason=Wrong")
    with (pure.root / "releases/cpu/tiny/index.html").open("a") as old_script:
        old_script.write('<a href="tiny-1.0.tar.gz">x</a>')
    for version, project in ("1.0+cu121", "tiny"), ("1.1+cpu", "tiny"), ("1.0+cpu", "other"):
        wheel(pure.root / "dist", version, project=project)
    pure.invoke("index")
    shutil.rmtree(pure.root / "dist")
    pure.release()
    offered = [each.name for each in pure.records() if each.yanked != "Wrong"]
    assert offered == [f"other-1.0+cpu-{ANY}.whl", f"tiny-1.1+cpu-{ANY}.whl"]
    assert len(pure.records()) == 7


def test_one_yanked_file_on_an_old_page_does_not_yank_its_version(pure):
    page = f'<a href="{NAME}" data-yanked="">x</a><a href="tiny-1.0.tar.gz">x</a>'
    wheel(pure.start().write({"releases/cpu/tiny/index.html": page}).root / "dist", "1.0+cu121")
    pure.invoke("index")
    assert [each.yanked for each in pure.records()] == ["", None, None]


@pytest.mark.parametrize("is_served", [False, True])
def test_a_link_without_a_hash_gets_one_only_for_the_same_bytes(pure, tmp_path, is_served):
    site, old = tmp_path / "site", wheel(tmp_path / "site/old", "1.0+cpu", "OLD = 1")
    wheel(pure.start().root / "dist", "1.0+cpu", "NEW = 1")
    with serving(site) as server:
        base = server if is_served else "../.."
        write_files(site, {"cpu/tiny/index.html": f'<a href="{base}/old/{NAME}">x</a>'})
        assert "with other bytes" in pure.invoke("index", "--out", site, status=1)
        shutil.copy(old, pure.root / "dist")
        pure.invoke("index", "--out", site)
        assert resolved("uv", f"--index-url={server}/cpu", "tiny") == ["tiny-1.0+cpu"]
    (link,) = links(site / "cpu/tiny")
    assert unquote(link.url) == f"{base}/old/{NAME}"
    assert link.sha256 == hashlib.sha256(old.read_bytes()).hexdigest()


def test_a_link_without_a_hash_that_is_dead_or_cannot_be_compared(pure, tmp_path):
    page, own = pure.start().root / "releases/cpu/tiny", wheel(pure.root / "dist", "1.0+cpu")
    with serving(tmp_path) as server:
        write_files(page, {"index.html": f'<a href="{server}/{NAME}">x</a>'})
    assert "without a hash, and" in pure.invoke("index", status=1)
    pure.invoke("index", "--base-url", server)
    assert [each.sha256 for each in links(page)] == [None]
    shutil.rmtree(pure.root / "releases")
    write_files(page, {"index.html": f'<a href="gone/{NAME}">x</a>'})
    pure.invoke("index")
    assert [(page / unquote(each.url)).read_bytes() for each in links(page)] == [own.read_bytes()]


OLD_PAGES = {
    "one name for two files": {
        "cu121/tiny": [f"../../121/tiny-0.9-{ANY}.whl"],
        "cu124/tiny": [f"../../124/tiny-0.9-{ANY}.whl"],
    },
    "one file for two versions of torch": {
        "cu124/torch2.5/tiny": [f"../../../tiny-0.9-{ANY}.whl"],
        "cu124/torch2.6/tiny": [f"../../../tiny-0.9-{ANY}.whl"],
    },
    "unusual addresses and names": {
        "cu124/tiny": [
            f"HTTPS://example.invalid/tiny-0.6-{ANY}.whl",
            f"https://example.invalid/tiny-0.7-{ANY}.whl?signature=a+b//c",
            "../../tiny-0.8.tar.bz2",
            f"../../other-0.1-{ANY}.whl",
        ]
    },
    "a name with a number in it": {"cu124/tiny-3d": ["../../tiny-3d-0.9.tar.gz"]},
    "a page for --find-links": {"cu124/torch2.6": [f"../../tiny-0.9-{ANY}.whl"]},
}


@pytest.mark.parametrize("layout", OLD_PAGES)
def test_taking_over_an_index_keeps_every_link(pure, layout):
    site = pure.start().root / "releases"
    for folder, urls in OLD_PAGES[layout].items():
        write_files(
            site / folder, {"index.html": "".join(f'<a href="{url}">x</a>' for url in urls)}
        )
    for project in ("tiny", "tiny_3d"):
        wheel(pure.root / "dist", "1.0+cu124torch2.6", project=project)
    for _ in range(2):
        pure.invoke("index")
        for folder, urls in OLD_PAGES[layout].items():
            old = [each.url for each in links(site / folder) if "-1.0" not in each.url]
            assert sorted(old) == sorted(urls)


def test_a_pages_base_and_each_replaced_page_are_kept(pure):
    page = pure.start().root / "releases/cpu/tiny"
    wheel(pure.root / "dist", "1.0+cpu")
    for number, base in enumerate(["https://example.invalid/a/", "../../b/"]):
        text = f'<base href="{base}"><a href="tiny-0.{number}.tar.gz">x</a>'
        write_files(page, {"index.html": text})
        pure.invoke("index")
    assert [each.url for each in links(page)][:2] == [
        "https://example.invalid/a/tiny-0.0.tar.gz",
        "../../b/tiny-0.1.tar.gz",
    ]
    assert len({path.read_text() for path in page.glob("index.before-wheelyard*.html")}) == 2


def test_the_channel_of_a_pure_release_stays_when_a_gpu_channel_comes(pure):
    pure.start().release()
    shutil.rmtree(pure.root / "dist")
    wheel(pure.root / "dist", "1.0+cu121", project="other")
    pure.invoke("index")
    assert len(links(pure.root / "releases/cpu/tiny")) == 1


def test_a_wheel_does_not_move_to_other_bytes_of_its_size(pure):
    own = wheel(pure.start().root / "dist", "1.0+cpu")
    pure.invoke("index")
    write_files(pure.root / "mirror", {NAME: "x" * own.stat().st_size})
    assert "stays at its listed address" in pure.invoke("index", "--base-url=../mirror")
    assert pure.records()[0].url.startswith("wheel-files/")
