"""The landing page, in Chromium."""

import shlex
import shutil

import msgspec
import pytest
from playwright.sync_api import sync_playwright

from indexes import ANY, RENDERER, resolved
from wheels import make_wheel
from wheelyard.commands.index import index_folder
from wheelyard.index.store import FolderIndex
from wheelyard.testing.server import serving

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
MARKUP = '<img src=x onerror="document.title=1">'


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("Chromium is not on PATH; .ci/run installs it")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def site(tmp_path):
    wheels = tmp_path / "wheels"
    for python in ("cp311", "cp312"):
        tag = f"{python}-{python}-manylinux_2_28_x86_64"
        make_wheel(wheels, version="1.0+cu118torch2.4", tag=tag, requires=["torch==2.4.*"])
    tag = "cp310-abi3-manylinux_2_28_x86_64"
    make_wheel(wheels, version="1.0+cu130", tag=tag, requires=["torch>=2.10"])
    for version in ("0.9", "1.0", "1.1rc1"):
        make_wheel(wheels, version=f"{version}+cpu", tag=ANY)
    index_folder(tmp_path, wheels, tmp_path / "out", None, {}, None, verify=True)
    change = {"gpus": ("8.0", MARKUP), "yanked": None}
    FolderIndex(tmp_path / "out", RENDERER).update(
        lambda old: [msgspec.structs.replace(each, **change) for each in old], ""
    )
    with serving(tmp_path) as server:
        yield f"{server}/out/"


def shown(page, selector):
    return page.locator(f"{selector}:visible").all_inner_texts()


def test_choosing_gives_the_commands(browser, site):
    page = browser.new_page()
    page.goto(site)
    page.get_by_label("Target").select_option("cu118")
    page.get_by_label("Python").select_option("3.11")
    wanted = '"tiny==1.0+cu118torch2.4" "torch==2.4.*"'
    assert shown(page, "pre") == [
        f"pip install {wanted} --extra-index-url {site}cu118/",
        f"uv pip install {wanted} --index {site}cu118/ --torch-backend cu118",
    ]
    assert shown(page, "td")[1:3] == ["3.11", f"8.0, {MARKUP}"]
    assert len(shown(page, "td")) == 4
    page.get_by_label("Python").select_option("3.14")
    assert (shown(page, "pre"), len(shown(page, "#none"))) == ([], 1)
    page.get_by_label("Target").select_option("cu130")
    page.locator("[name=torch]").select_option("2.12")
    assert (
        shown(page, "pre")[0]
        == f'pip install "tiny==1.0+cu130" "torch==2.12.*" --extra-index-url {site}cu130/'
    )
    assert (page.title(), page.locator("img").count()) == ("Install tiny", 0)


def test_without_javascript_every_choice_is_shown(browser, site):
    page = browser.new_context(java_script_enabled=False).new_page()
    page.goto(site)
    assert not shown(page, "form")
    assert {
        "tiny 1.0 for cpu",
        "tiny 1.0 for cu118 and torch 2.4",
        "tiny 1.0 for cu130 and torch 2.11",
    } <= {*shown(page, "h2")}
    assert "THIS_PAGE" in shown(page, "#address")[0]


def test_the_commands_hold_against_a_newer_release_on_the_main_index(browser, site, tmp_path):
    for version in ("1.0", "2.0"):
        make_wheel(tmp_path / "newer", version=version, tag=ANY)
    index_folder(tmp_path, tmp_path / "newer", tmp_path / "main", None, {}, "cpu", verify=True)
    page = browser.new_page()
    page.goto(site)
    page.get_by_label("Target").select_option("cpu")
    main = site.replace("/out/", "/main/cpu/")
    pip, uv = map(shlex.split, shown(page, "pre"))
    assert resolved("pip", f"--index-url={main}", "tiny", *pip[3:]) == ["tiny-2.0"]
    assert resolved("pip", f"--index-url={main}", *pip[2:]) == ["tiny-1.0+cpu"]
    assert resolved("uv", f"--default-index={main}", *uv[3:]) == ["tiny-1.0+cpu"]
