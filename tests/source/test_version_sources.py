"""A bump changes the string that the build takes, and its copies, or else nothing.

In the samples, `@` stands for what must change. Every `1.0.0` must stay.
"""

import importlib.metadata
import json
import os
import sys
from dataclasses import replace

import pytest

from projects import run
from wheelyard.errors import WheelyardError
from wheelyard.source.bump import bump
from wheelyard.source.versions import shared_version

SETTINGS = '\n[tool.wheelyard]\nkind = "pure"\npython = ["3.12"]\ntargets.cpu.torch = []\n'
DYNAMIC = '[project]\nname = "tiny"\ndescription = "x"\ndynamic = ["version"]\n'
STATIC = '[project]\nname = "tiny"\nversion = "@"\n'
MODULE = 'FORMAT = "1.0.0"\n__version__ = "@"\n'
BACKENDS = {
    "setuptools": "setuptools.build_meta",
    "hatchling": "hatchling.build",
    "flit-core": "flit_core.buildapi",
    "pdm-backend": "pdm.backend",
    "poetry-core": "poetry.core.masonry.api",
    "scikit-build-core": "scikit_build_core.build",
    "meson-python": "mesonpy",
}


def commit(project, files, settings="", version="1.0.0"):
    files = files | {"pyproject.toml": files.get("pyproject.toml", "") + SETTINGS + settings}
    return project.write(
        {name: text.replace("@", version) for name, text in files.items()}
    ).commit()


def assert_bumped(project, files, settings=""):
    bump(commit(project, files, settings).plan(), "patch")
    assert project.git("status", "--porcelain") == ""
    for name, text in files.items():
        found = (project.root / name).read_text().removesuffix(SETTINGS + settings)
        assert found == text.replace("@", "1.0.1")


def assert_refused(project, files, message, wanted="patch", settings=""):
    plan = commit(project, files, settings).plan()
    with pytest.raises(WheelyardError, match=message):
        bump(plan, wanted)
    assert (project.git("status", "--porcelain"), project.git("rev-list", "--count", "@")) == (
        "",
        "1\n",
    )


def with_backend(backend, text):
    return (
        f'[build-system]\nrequires = ["{backend}"]\nbuild-backend = "{BACKENDS[backend]}"\n{text}'
    )


@pytest.fixture(scope="module")
def version_by_backend(tmp_path_factory):
    site = tmp_path_factory.mktemp("backends")
    run("uv", "pip", "install", f"--python={sys.executable}", f"--target={site}", *BACKENDS)

    def ask(backend, root):
        out = tmp_path_factory.mktemp("metadata")
        options = {"cwd": root, "env": os.environ | {"PYTHONPATH": str(site)}}
        if backend == "meson-python":  # which asks meson
            command = ["-m", "mesonbuild.mesonmain", "introspect", "--projectinfo", "meson.build"]
            return json.loads(run(sys.executable, *command, **options).stdout)["version"]
        code = f"import {BACKENDS[backend]} as b; b.prepare_metadata_for_build_wheel({str(out)!r})"
        run(sys.executable, "-c", code, **options)
        return importlib.metadata.Distribution.at(next(out.glob("*.dist-info"))).version

    return ask


@pytest.mark.parametrize(
    ("backend", "table", "files"),
    [
        ("setuptools", STATIC + '[tool.other]\nversion = "1.0.0"\n', {}),
        (
            "setuptools",
            DYNAMIC + '[tool.setuptools]\npackage-dir."" = "lib"\ndynamic.version.attr = "a.V"\n',
            {"lib/a/__init__.py": "from .b import V\n", "lib/a/b.py": 'U = "1.0.0"\nV = "@"\n'},
        ),
        ("setuptools", DYNAMIC + "[tool.setuptools.dynamic]\nversion.file = ['N']", {"N": "@\n"}),
        (
            "setuptools",
            "",
            {"setup.cfg": "[metadata]\nname = tiny\nversion: attr: a.N\n", "a.py": "N = '@'"},
        ),
        (
            "setuptools",
            "",
            {
                "setup.cfg": "[metadata]\nname = tiny\nversion = 0.3\n",
                "setup.py": "import setuptools\nsetuptools.setup(version='@')",
            },
        ),
        (
            "hatchling",
            DYNAMIC + '[tool.hatch.version]\npath = "a.py"\n',
            {"a.py": "# version = '1.0.0'\nversion = 'v@'\n", "tiny/__init__.py": ""},
        ),
        (
            "hatchling",
            DYNAMIC + "[tool.hatch.version]\npath = 'a.h'\npattern = 'OURS (?P<version>.+)$'\n",
            {"a.h": "#define THEIRS 1.0.0\n#define OURS @\n", "tiny/__init__.py": ""},
        ),
        (
            "hatchling",
            DYNAMIC + "[tool.hatch.version]\nsource = 'code'\npath = 'a.py'\nexpression = 'f()'\n",
            {"a.py": "def f():\n    return '@'\n", "tiny/__init__.py": ""},
        ),
        ("flit-core", DYNAMIC, {"src/tiny/__init__.py": "", "src/tiny/_version.py": MODULE}),
        (
            "pdm-backend",
            DYNAMIC + '[tool.pdm.version]\nsource = "file"\npath = "a.py"\n',
            {"a.py": MODULE},
        ),
        (
            "poetry-core",
            '[tool.poetry]\nname = "tiny"\nversion = "@"\ndependencies.other = "1.0.0"\n',
            {"tiny/__init__.py": MODULE},
        ),
        (
            "scikit-build-core",
            DYNAMIC + "[tool.scikit-build.metadata.version]\ninput = 'a.py'\n"
            "provider = 'scikit_build_core.metadata.regex'\n",
            {"a.py": MODULE},
        ),
        (
            "scikit-build-core",
            DYNAMIC + "[tool.scikit-build]\nexperimental = true\n"
            "metadata.version = { provider = 'own', provider-path = 'tools' }\n",
            {
                "tools/own.py": "def dynamic_metadata(f, s): return open('N').read()",
                "N": "@",
            },
        ),
        (
            "meson-python",
            DYNAMIC,
            {
                "meson.build": "# project(version: '1.0.0')\nproject('tiny',\n"
                "  meson_version: '>=1.0.0',  # it's old\n  version : '@')\n"
            },
        ),
    ],
)
def test_the_real_backend_builds_the_bumped_version(
    project, version_by_backend, backend, table, files
):
    assert_bumped(project, files | {"pyproject.toml": with_backend(backend, table)})
    assert version_by_backend(backend, project.root) == "1.0.1"


SCRIPTS = {
    "a comment and another keyword": 'setup(\n  # version="1.0.0",\n  a=f(version="1.0.0"),\n'
    '  description="é", version="@")',
    "a table of keywords, and a label": 'V = "@"\nif cuda():\n    V += f"+cu{cuda()}"\n'
    'common = {"version": V}\ncommon.update(zip_safe=False)\nsetup(**common)',
    "a variable that is unset": 'if os.getenv("V"):\n    v = os.getenv("V", "1.0.0")\n'
    'else:\n    v = os.environ.get("W", "@")\nsetup(version=v)',
    "a template": 'setup(version="@+%s" % (commit() or "000"))',
    "another template": 'setup(version="@{}".format(label()))',
    "a date after it": 'setup(version="@.dev" + today() if nightly() else "unknown")',
    "a main function": 'def main(v="1.0.0"):\n    setup(version=v)\n'
    'if __name__ == "__main__":\n    main("@")',
    "a file that a clone lacks": 'v = "1.0.0" if os.path.exists("PKG-INFO") else "@"\n'
    "setup(version=v)",
}
READERS = {
    "exec": '__version__ = None\nexec(open("own/v.py").read())\nsetup(version=__version__)',
    "exec into a table": 'about = {}\nwith open(os.path.join(HERE, "own", "v.py")) as f:\n'
    '    exec(f.read(), about)\nsetup(version=about["__version__"])',
    "locals": 'def get():\n    exec(compile(Path("own/v.py").read_text(), "v", "exec"))\n'
    '    return locals()["__version__"]\nsetup(version=get())',
    "runpy": 'import runpy\nsetup(version=runpy.run_path("own/v.py")["__version__"])',
    "an import": "from own.v import __version__ as v\nsetup(version=v)",
    "a module": "import own.v\nsetup(version=own.v.__version__)",
    "a pattern": 'import ast, re\ntext = (Path(__file__).parent / "own" / "v.py").read_text()\n'
    'v = ast.literal_eval(re.search(r"^__version__ = (.*)$", text, re.M).group(1))\n'
    'setup(version=f"{v}+{label()}")',
    "lines": 'def get():\n    for line in open("own/v.py"):\n'
    '        if line.startswith("__version__"):\n            return line.split(\'"\')[1]\n'
    "    raise SystemExit\nsetup(version=get())",
    "setuptools-scm's variable": "from own import v\n"
    'os.environ["SETUPTOOLS_SCM_PRETEND_VERSION"] = v.__version__\nsetup(use_scm_version=True)',
}
HEAD = "import os\nfrom pathlib import Path\nfrom setuptools import setup\n"
HEAD += "HERE = os.path.dirname(os.path.abspath(__file__))\n"


@pytest.mark.parametrize("script", SCRIPTS)
def test_the_string_that_reaches_setup_is_changed(project, script):
    assert_bumped(project, {"setup.py": HEAD + SCRIPTS[script]})


@pytest.mark.parametrize("script", READERS)
def test_the_file_that_setup_reads_is_changed(project, script):
    files = {"own/__init__.py": "", "own/v.py": MODULE, "other/v.py": '__version__ = "1.0.0"'}
    assert_bumped(project, files | {"setup.py": HEAD + READERS[script]})


def test_true_copies_change_and_lookalikes_stay(project):
    files = {
        "pyproject.toml": STATIC + "# 1.0.0\n[[a]]\n[b]\nversion = '1.0.0'\n[[a]]\n",
        "tiny/__init__.py": 'VERSION = "1.0.0"  # of the file format\ntry:\n    import x\n'
        'except ImportError:\n    __version__ = "@+source"\n',
        "tiny/_version.py": 'VERSION = version = "@"\n',
        "tiny/vendored/__init__.py": '__version__ = "1.0.0"\n',
        "other/__init__.py": '__version__ = "1.0.0"\n',
        "version.txt": "@\n",
        "VERSION": "12.1.0\n",
        "docs/source/conf.py": 'release = "@"\nneeds_sphinx = "1.0.0"\n',
        "CMakeLists.txt": "cmake_minimum_required(VERSION 1.0.0)\n# project(a VERSION 1.0.0)\n"
        "project(core\n  VERSION @)\nset(TINY_VERSION @)\n"
        "set(CORE_VERSION @)\nset(ZLIB_VERSION 1.0.0)\n",
        "uv.lock": '[[package]]\nname = "other"\nversion = "1.0.0"\n'
        '[[package]]\nname = "tiny"\nversion = "@"\nsource = { editable = "." }\n',
    }
    assert_bumped(project, files)


def test_pins_between_the_packages_follow(project):
    files = {
        "setup.py": 'setup(name="Ti_ny", version="@", install_requires=["helper[a] == @; x", '
        '"other==1.0.0"])  # helper==1.0.0',
        "requirements/test.txt": "helper==@  # helper==1.0.0\nmy-helper==1.0.0\n",
        "h/pyproject.toml": '[project]\nname = "helper"\nversion = "@"\ndependencies = [\n'
        '  "ti.ny==@+cpu",  # ti-ny==1.0.0\n  "ti-ny>=1.0.0",\n  "ti-ny==1.0.*",\n]\n',
        "h/setup.cfg": "[options.extras_require]\na =\n    other==1.0.0\n    ti-ny===@\n",
    }
    assert_bumped(project, files, 'packages.helper.path = "h"\n')


@pytest.mark.parametrize(
    ("old", "wanted", "before", "after"),
    [
        ("1.0.0", "minor", "version_info = (1, 0, 0)", "version_info = (1, 1, 0)"),
        ("1.0.0", "rc", "VERSION = [1, 0, 0]", "VERSION = [1, 0, 1]"),
        ("1.0", "patch", "VERSION = ('1', '0')", "VERSION = ('1', '0', '1')"),
        ("1.0.3", "minor", "version_info = 1, 0", "version_info = 1, 1"),
        ("1.0.0", "major", "VERSION = (1, 0, 0, 'final')", "VERSION = (2, 0, 0, 'final')"),
        ("1.0.0", "major", "SHAPE = (1, 0, 0)", "SHAPE = (1, 0, 0)"),
    ],
)
def test_a_tuple_of_the_versions_numbers_follows(project, old, wanted, before, after):
    commit(project, {"pyproject.toml": STATIC, "tiny/__init__.py": before}, version=old)
    bump(project.plan(), wanted)
    assert (project.root / "tiny/__init__.py").read_text() == after


@pytest.mark.parametrize(
    "script",
    [
        'A, B, C = 1, 0, 0\nsetup(version=f"{A}.{B}.{C}")',
        'V = (1, 0, 0)\nsetup(version=".".join(map(str, V)))',
        'V = (1, 0, 0)\nsetup(version=".".join(str(each) for each in V[:3]))',
        'V = eval("(1, 0, 0)")\nsetup(version=".".join([str(each) for each in V]))',
        'V = (1, 0, 0)\nsetup(version="%d.%d.%d" % V)',
        'V = (1, 0, 0)\nsetup(version="{}.{}.{}".format(*V))',
    ],
)
def test_a_version_that_is_put_together_from_numbers(project, script):
    assert_refused(project, {"setup.py": script}, "3 numbers, which cannot say 1.0.1rc1", "rc")
    bump(project.plan(), "1.2.3")
    assert (project.root / "setup.py").read_text() == script.replace("1, 0, 0", "1, 2, 3")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"tiny/__init__.py": MODULE}, "No version can be seen"),
        ({"setup.py": "setup(version=describe())", "version.txt": "@"}, "cannot be followed"),
        ({"setup.py": "setup(version='1.0' if a() else '2.0')"}, r"may be 1\.0 in .* or 2\.0 in"),
        ({"setup.py": "setup(version='1.0.' + build())"}, "cannot be followed"),
        ({"setup.py": "V = '1.0'\nsetup(version=V + 'rc1')"}, "1.0rc1, which is not written in"),
        ({"setup.py": "new syntax\nsetup(version='@')"}, "setup.py is not valid Python"),
        ({"setup.py": "def f(): return f()\nsetup(version=f())"}, "cannot be followed"),
        (
            {"setup.py": "setup(version=pick(open('a.py')))", "a.py": MODULE + "VERSION = '2'"},
            "has both 1.0.0 and 2",
        ),
        (
            {"setup.py": "import a\nsetup(version=a.V)", "a.py": "V = '@'", ".gitignore": "a.py"},
            "cannot be followed",
        ),
        (
            {"pyproject.toml": DYNAMIC + "[tool.setuptools_scm]\n", "tiny/__init__.py": MODULE},
            "setuptools-scm takes the version from git",
        ),
        (
            {"pyproject.toml": with_backend("hatchling", "[tool.hatch.version]\nsource = 'vcs'")},
            "takes the version from git",
        ),
        ({"pyproject.toml": "build-system.build-backend = 'maturin'"}, "backend are not known"),
        (
            {"pyproject.toml": STATIC, "tiny/__init__.py": "__version__ = '0.9'"},
            r"__init__.py:1 says 0.9, but the build takes 1.0.0 from .*pyproject.toml:3",
        ),
        (
            {"pyproject.toml": STATIC, "a/__init__.py": MODULE, "b/__init__.py": ""},
            "may be a copy of the version, or another library's own",
        ),
        (
            {"pyproject.toml": STATIC + "optional-dependencies.all = ['tiny[a]<1.0.1']"},
            "which rules out 1.0.1",
        ),
    ],
)
def test_a_bump_that_cannot_tell_changes_nothing(project, files, message):
    assert_refused(project, files, message)


def test_a_tuple_with_a_word_is_not_left_saying_final_of_a_candidate(project):
    files = {"pyproject.toml": STATIC, "tiny/__init__.py": "VERSION = (1, 0, 0, 'final')"}
    assert_refused(project, files, "cannot make say 1.0.1rc1", "rc")


def test_version_file_settles_which_copy_is_the_packages_own(project):
    files = {"pyproject.toml": STATIC, "a/__init__.py": MODULE}
    files["b/__init__.py"] = '__version__ = "1.0.0"'
    assert_bumped(project, files, 'version-file = "a/__init__.py"\n')


def test_a_script_for_a_newer_python_matters_only_if_it_holds_the_version(project):
    assert_bumped(project, {"pyproject.toml": STATIC, "setup.py": "new syntax\nsetup('tiny==@')"})


def test_modules_that_all_import_each_other_are_read_once(project):
    stars = "".join(f"from .m{each} import *\n" for each in range(11))
    files = {f"own/m{each}.py": stars + "print(len(other))" for each in range(10)}
    files |= {"own/__init__.py": stars, "own/m10.py": MODULE}
    assert_bumped(project, files | {"setup.py": "import own\nsetup(version=own.__version__)"})


def test_a_script_with_too_many_ways_to_follow_is_refused(project):
    functions = "".join(f"def f{each}(): {f'f{each + 1}(); ' * 9}\n" for each in range(10))
    assert_refused(project, {"setup.py": f"{functions}f0()\nsetup(version='@')"}, "too much")


def test_a_project_behind_a_link_is_followed_like_any_other(project, tmp_path):
    script = HEAD + READERS["a pattern"]
    plan = commit(project, {"setup.py": script, "own/v.py": MODULE}).plan()
    (tmp_path / "link").symlink_to(project.root)
    assert str(shared_version(replace(plan, root=tmp_path / "link"))) == "1.0.0"


def test_reading_the_version_runs_none_of_the_script(project):
    script = 'import os\nopen("ran", "w")\nos.mkdir("ran2")\nsetup(version="@")'
    assert str(shared_version(commit(project, {"setup.py": script}).plan())) == "1.0.0"
    assert project.git("status", "--porcelain") == ""
    assert not (project.root / "ran2").exists()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("v.py", b'\xef\xbb\xbf__version__ = "1.0"\r\n# caf\xe9\r\n'),
        ("v.py", b'# coding: latin-1\rA = "caf\xe9"; __version__: str = """1.0"""\n\x0c\n'),
        ("v.py", 'A = "日本\u2028"; VERSION = "1.0"\n__version__ = version = "1.0"'.encode()),
        ("v.txt", b"\xef\xbb\xbf# caf\xe9\r\n\r\n v1.0 \r\n"),
        ("v.cfg", b"\xef\xbb\xbf[metadata]\r\nVersion: 1.0\r\n"),
        ("v.toml", b"\xef\xbb\xbfproject = { name = 'a', 'version' = '1.0' }\r\n"),
        ("v.json", b'{"a": {"version": "3"}, "version": "1.0"}'),
    ],
)
def test_every_other_byte_of_the_file_stays(project, name, content):
    path = commit(project, {}, f'version-file = "{name}"').root / name
    path.write_bytes(content)
    bump(project.commit().plan(), "minor")
    assert path.read_bytes() == content.replace(b"1.0", b"1.1.0")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("v.txt", "1.0".encode("utf-16"), "is UTF-16"),
        ("v.txt", "1.0".encode("utf-16-le"), "which is not valid"),
        ("v.txt", b"1.0\xa0", r"'1.0\\udca0', which is not valid"),
        ("v.txt", b"1.0\n0.9\n", "No version is written"),
        ("v.txt", b"", "No version is written"),
        ("v.py", b"__version__ = '1.0", "is not valid Python"),
        ("v.py", b"__version__ = 1.10", "cannot be followed"),
        ("v.py", b"__version__ = '1.0+cpu'", "with a label"),
        ("v.toml", b"[project]\nversion = 1.10", "must be text"),
        ("v.toml", b'[project]\nversion = "1\\u002e0"', "not written out plainly"),
        ("v.cfg", b"version = 1.0", "cannot be read"),
    ],
)
def test_a_version_file_that_cannot_be_read_is_named(project, name, content, message):
    (commit(project, {}, f'version-file = "{name}"').root / name).write_bytes(content)
    with pytest.raises(WheelyardError, match=message) as raised:
        bump(project.commit().plan(), "minor")
    assert name in str(raised.value)
