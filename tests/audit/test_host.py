"""Host code against the tags, on really compiled libraries."""

import pytest

from wheels import findings, make_wheel, only

MODULE = 'extern "C" void* PyInit_ext() { return nullptr; }\n'
ABI3 = "cp310-abi3-manylinux_2_28_x86_64"


@pytest.fixture
def wheel_of(gxx, tmp_path):
    def wheel_of(source="", *flags, name="tiny/ext.so", others=None, **options):
        library = gxx(MODULE + source, *flags).read_bytes()
        return make_wheel(tmp_path, {name: library} | (others or {}), **options)

    return wheel_of


@pytest.mark.parametrize(
    ("source", "needed", "enough"),
    [
        ("#include <math.h>\nfloat f(float x) { return logf(x); }", "logf@GLIBC_2.27", "2_27"),
        (
            "#include <memory>\nint* f(int n) { return std::allocator<int>().allocate(n); }",
            "std::__throw_bad_array_new_length()@GLIBCXX_3.4.29",
            "2_34",
        ),
    ],
)
def test_a_symbol_newer_than_the_tag_is_refused(wheel_of, source, needed, enough):
    message = only("platform-symbol", wheel_of(source, tag="cp312-cp312-manylinux2014_x86_64"))
    assert message.startswith("tiny/ext.so: ")
    assert needed in message
    assert findings(wheel_of(source, tag=f"cp312-cp312-manylinux_{enough}_x86_64")) == {}


def test_the_oldest_of_several_tags_counts(wheel_of):
    source = "#include <math.h>\nfloat f(float x) { return logf(x); }"
    tag = "cp312-cp312-manylinux_2_28_x86_64.manylinux2014_x86_64"
    only("platform-symbol", wheel_of(source, tag=tag))


@pytest.mark.parametrize("platform", ["manylinux_2_28_aarch64", "win_amd64", "any"])
def test_a_binary_for_another_machine_is_refused(wheel_of, platform):
    message = only("platform-machine", wheel_of(tag=f"cp312-cp312-{platform}"))
    assert f"for linux on x86_64, but the tag is {platform}" in message


def test_binaries_that_are_not_read_do_not_pass(tmp_path):
    only("platform-unread", make_wheel(tmp_path, tag="cp312-cp312-macosx_11_0_arm64"))
    only("binary-damaged", make_wheel(tmp_path, {"_C.so": "version https://git-lfs"}))


@pytest.mark.parametrize(
    ("flag", "code"),
    [("-Wl,-z,x86-64-v3", "platform-machine"), ("-Wl,-z,execstack", "executable-stack")],
)
def test_marks_that_the_loader_refuses_are_findings(wheel_of, flag, code):
    only(code, wheel_of("", flag))


def test_a_module_for_one_python_is_refused_in_an_abi3_wheel(wheel_of):
    name = "ext.cpython-310-x86_64-linux-gnu.so"
    assert f"{name}: Only cp310 loads it" in only("python-abi", wheel_of(name=name, tag=ABI3))
    assert "Only cp310" in only("python-abi", wheel_of(name=name))
    assert findings(wheel_of(name=name, tag=ABI3.replace("abi3", "cp310"))) == {}
    only("python-abi", wheel_of(name="ext.cpython-312-aarch64-linux-gnu.so"))
    assert findings(wheel_of(name="ext.abi3.so", tag=ABI3)) == {}


@pytest.mark.parametrize(
    ("symbol", "shown"),
    [("PyCode_New", "PyCode_New"), ("PyType_GetName", "(from 3.11)"), ("PyLong_FromLong", None)],
)
def test_symbols_outside_the_stable_abi_are_named(wheel_of, symbol, shown):
    source = f'extern "C" void {symbol}(); void f() {{ {symbol}(); }}'
    assert findings(wheel_of(source)) == {}
    found = findings(wheel_of(source, tag=ABI3))
    assert shown in found["abi3-symbol"] if shown else not found


@pytest.mark.parametrize("entry", ["/home/builder/lib", "lib", "$ORIGINAL"])
@pytest.mark.parametrize("kind", ["--enable-new-dtags", "--disable-new-dtags"])
def test_an_rpath_outside_the_packages_is_refused(wheel_of, entry, kind):
    assert entry in only("rpath-outside", wheel_of("", f"-Wl,{kind},-rpath,$ORIGIN:{entry}"))
    assert findings(wheel_of("", f"-Wl,{kind},-rpath,$ORIGIN/../torch/lib")) == {}


def test_a_needed_library_is_bundled_required_or_left_to_users(wheel_of, gxx):
    helper = gxx("int help() { return 1; }", "-Wl,-soname,libhelp_ffi.so.1")
    uses = ("int help(); int f() { return help(); }", helper)
    bundled = {"tiny.libs/libhelp_ffi.so.1": helper.read_bytes()}
    assert "Nothing provides: libhelp_ffi.so.1" in only("library-missing", wheel_of(*uses))
    assert findings(wheel_of(*uses), left_to_users=["libhelp*"]) == {}
    assert findings(wheel_of(*uses, requires=["vendor-help-ffi"])) == {}
    only("library-missing", wheel_of(*uses, requires=["help-ffi; extra == 'more'"]))
    only("library-unreachable", wheel_of(*uses, others=bundled))
    assert findings(wheel_of(*uses, "-Wl,-rpath,$ORIGIN/../tiny.libs", others=bundled)) == {}


@pytest.mark.parametrize(
    ("kind", "name", "code"),
    [
        ("disable", "libb.so.1", None),
        ("enable", "libb.so.1", "library-unreachable"),
        ("disable", "libb.so.1.2", "library-missing"),
    ],
    ids=["rpath is inherited", "runpath is not", "a lost link"],
)
def test_the_libraries_of_a_library_must_be_reachable(wheel_of, gxx, kind, name, code):
    inner = gxx("int b() { return 1; }", "-Wl,-soname,libb.so.1")
    outer = gxx("int b(); int a() { return b(); }", inner, "-Wl,-soname,liba.so")
    others = {"tiny/liba.so": outer.read_bytes(), f"tiny/{name}": inner.read_bytes()}
    flags = (outer, f"-Wl,--{kind}-new-dtags,-rpath,$ORIGIN")
    wheel = wheel_of("int a(); int f() { return a(); }", *flags, others=others)
    assert list(findings(wheel)) == ([code] if code else [])


def test_a_weak_need_of_a_symbol_that_some_systems_lack(wheel_of):
    source = 'extern "C" [[gnu::weak]] void __cxa_thread_atexit_impl();'
    source += "void* f() { return (void*)&__cxa_thread_atexit_impl; }"
    found = findings(wheel_of(source, tag="cp312-cp312-manylinux2014_x86_64"))
    assert "lacks on some" not in found.get("platform-symbol", "")


def test_a_function_that_nothing_defines_is_named(wheel_of):
    wheel = wheel_of("int absent(float); int f() { return absent(1); }")
    assert "Nothing defines: absent(float)" in only("symbol-undefined", wheel)
    assert findings(wheel_of("[[gnu::weak]] int absent(); int f() { return absent(); }")) == {}


@pytest.mark.parametrize(
    "name", ["libcuda.so.1", "libcuda-1a2b3c4d.so.550.54", "libcuda.1a2b3c4d.so.1", "renamed.so"]
)
def test_a_bundled_driver_is_refused(wheel_of, cell_build, name):
    (stub,) = cell_build("cu121").compilers.prefix.glob("targets/*/lib/stubs/libcuda.so")
    wheel = wheel_of(others={f"tiny.libs/{name}": stub.read_bytes()})
    assert f"{name}: This is part of the GPU driver" in only("library-bundled", wheel)
    assert (
        findings(wheel_of('extern "C" int cuInit(int); int f() { return cuInit(0); }', stub)) == {}
    )


def test_a_bundled_library_of_torch_is_refused(wheel_of, torch_folder):
    bundled = {
        "tiny.libs/libc10-1a2b3c4d.so": (torch_folder("cu121") / "lib/libc10.so").read_bytes()
    }
    assert "This is part of torch" in only("library-bundled", wheel_of(others=bundled))


@pytest.mark.parametrize(
    ("imports", "abi", "code"),
    [
        (("python312.dll", "PyLong_FromLong"), "cp312", None),
        (("python3.dll", "PyLong_FromLong"), "abi3", None),
        (("python312.dll", "PyLong_FromLong"), "abi3", "python-abi"),
        (("python312.dll", "PyLong_FromLong", "aarch64"), "cp312", "platform-machine"),
        (("VCRUNTIME140D.DLL", "f"), "cp312", "library-missing"),
        (("c10.dll", "?warn@c10@@YAXAEBVWarning@1@@Z"), "cp312", "torch-requirement"),
    ],
)
def test_windows_modules_are_judged_by_their_imports(pyd, tmp_path, imports, abi, code):
    wheel = make_wheel(tmp_path, pyd(*imports), tag=f"cp312-{abi}-win_amd64")
    assert list(findings(wheel)) == ([code] if code else [])
