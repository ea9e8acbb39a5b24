import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from projects import run
from wheelyard import cli
from wheelyard.errors import SettingsError
from wheelyard.toolchain.cache import Cache, CacheBusyError


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WHEELYARD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("WHEELYARD_CACHE_LIMIT", "2.5MB")
    return Cache.from_environment()


def megabyte(path):
    path.mkdir()
    (path / "data").write_bytes(bytes(10**6))
    return {"files": sorted(os.listdir(path))}


def add(cache, name, age=0):
    entry = cache.entry("test", name, name, megabyte)
    os.utime(entry.path / "wheelyard-entry.json", (time.time() - age,) * 2)
    return entry


def titles(cache):
    return [entry.title for entry in cache.entries()]


def test_a_killed_install_is_made_again(cache):
    script = """if True:
        import os
        from wheelyard.toolchain.cache import Cache
        def die(path):
            path.mkdir()
            (path / "half").touch()
            os.kill(os.getpid(), 9)
        cache = Cache.from_environment()
        with cache.in_use(), cache.work_folder():
            cache.entry("test", "a", "a", die)
    """
    assert run(sys.executable, "-c", script, check=False).returncode == -9
    assert sorted(os.listdir(add(cache, "a").path)) == ["data", "wheelyard-entry.json"]
    with cache.work_folder() as folder:
        assert list(folder.parent.iterdir()) == [folder]
    assert cache.prune(cache.limit) == []


def test_an_entry_with_a_damaged_marker_is_made_again(cache):
    (add(cache, "a").path / "wheelyard-entry.json").write_text("")
    assert add(cache, "a").facts == {"files": ["data"]}


def test_concurrent_users_make_an_entry_once(cache):
    made = []

    def slowly(path):
        made.append(path)
        time.sleep(0.2)
        return megabyte(path)

    with ThreadPoolExecutor(4) as pool:
        entries = list(pool.map(lambda _: cache.entry("test", "a", "a", slowly), range(4)))
    assert len(made) == 1
    assert [entry.facts for entry in entries] == [{"files": ["data"]}] * 4


def test_a_work_folder_in_use_is_left_alone(cache):
    with cache.work_folder() as first, cache.work_folder():
        assert first.exists()
    assert not first.exists()


def test_the_limit_drops_the_least_recently_used(cache):
    add(cache, "old", age=300), add(cache, "older", age=600)
    with cache.in_use():
        cache.entry("test", "new", "new", megabyte)
    assert titles(cache) == ["old", "new"]


def test_the_limit_spares_what_this_build_used(cache):
    with cache.in_use():
        for name in "abc":
            cache.entry("test", name, name, megabyte)
    assert sorted(titles(cache)) == ["a", "b", "c"]


def test_hard_links_count_once(cache):
    original = add(cache, "a").path / "data"
    for name in "bcd":
        copy = add(cache, name).path / "data"
        copy.unlink()
        copy.hardlink_to(original)
    assert cache.prune(cache.limit) == []


def test_pruning_waits_for_builds(cache):
    add(cache, "a")
    with cache.in_use(), pytest.raises(CacheBusyError):
        cache.prune(0)
    assert titles(cache) == ["a"]


def test_the_command_shows_and_prunes(cache, capsys):
    add(cache, "some toolchain")
    cli.main(["cache"])
    shown = capsys.readouterr().out
    assert "some toolchain" in shown
    assert "the limit is 2.5 MB" in shown
    cli.main(["cache", "prune", "--to", "0"])
    assert "Removed some toolchain" in capsys.readouterr().out
    assert titles(cache) == []


@pytest.mark.parametrize("size", ["lots", "40"])
def test_a_size_needs_a_unit(cache, size):
    add(cache, "a")
    with pytest.raises(SystemExit, match="2"):
        cli.main(["cache", "prune", "--to", size])
    assert titles(cache) == ["a"]


def test_someone_elses_folder_is_never_pruned(cache):
    (cache.root / "work").mkdir(parents=True)
    (cache.root / "work/thesis.tex").touch()
    with pytest.raises(SettingsError, match="not a wheelyard cache"):
        cache.prune(0)
    assert (cache.root / "work/thesis.tex").exists()


def test_pruning_leaves_an_entry_that_is_being_made(tmp_path):
    cache = Cache(tmp_path / "cache", tmp_path / "objects", 0)

    def create(path):
        path.mkdir()
        assert cache.prune(0) == []
        return {}

    assert cache.entry("kind", "key", "title", create).last_used
