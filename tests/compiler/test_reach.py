"""Which declarations of a header are kept for some code. gcc is the judge where it can be."""

import re

import pytest

from projects import run
from wheelyard.compiler.narrow.excerpts import excerpts
from wheelyard.compiler.narrow.outline import outline
from wheelyard.compiler.narrow.reach import Reach, Source
from wheelyard.compiler.preprocessed import Preprocessed

# Each header has a declaration that gives 1. Without it, the code would still compile, and give 0.
FOUND = {
    "an inner name hides an outer": (
        "constexpr int v = 0; namespace a { constexpr int v = 1; }",
        "namespace a { int r = v; } int main() { return a::r; }",
    ),
    "a better overload": (
        "namespace a { inline int f(long) { return 0; } inline int f(int) { return 1; } }",
        "int main() { return a::f(1); }",
    ),
    "an alias of the namespace": (
        "namespace a { constexpr int v = 0; } namespace b { using namespace a; enum { v = 1 }; }",
        "namespace c = b; namespace d = c; int main() { return d::v; }",
    ),
    "an alias in the header": (
        "namespace a { inline int f(int) { return 1; } inline int f(...) { return 0; } }"
        "namespace b = a;",
        "int main() { return b::f(1); }",
    ),
    "using within a function": (
        "inline int f(long) { return 0; } namespace a::b { inline int f(int) { return 1; } }",
        "int main() { using namespace a::b; return f(1); }",
    ),
    "using within a function of the header": (
        "inline int f(long) { return 0; } namespace a { inline int f(int) { return 1; } }"
        "inline int g() { using namespace a; return f(1); }",
        "int main() { return g(); }",
    ),
    "a chain of using": (
        "namespace a { inline int f(int) { return 1; } } namespace b { using a::f; }"
        "namespace c { using namespace b; }",
        "namespace own { using namespace c; } int f(...) { return 0; }"
        "using namespace own; int main() { return f(1); }",
    ),
    "an inline namespace": (
        "namespace a { inline int f(long) { return 0; }"
        'inline namespace v2 __attribute__((abi_tag("x"))) { inline int f(int) { return 1; } } }',
        "int main() { return a::f(1); }",
    ),
    "an inline namespace that is opened again": (
        "namespace a { inline int f(long) { return 0; } inline namespace v2 {} }"
        "namespace a { namespace v2 { inline int f(int) { return 1; } } }",
        "int main() { return a::f(1); }",
    ),
    "a definition outside its namespace": (
        "constexpr int v = 0; namespace a { constexpr int v = 1; int f(); }",
        "int a::f() { return v; } int main() { return a::f(); }",
    ),
    "a global name after a keyword": (
        "inline int f(int) { return 1; } inline int f(...) { return 0; }",
        "int main() { return::f(1); }",
    ),
    "an argument's namespace": (
        "namespace a { struct X {}; inline X make() { return {}; } inline int f(X) { return 1; } }",
        "int f(...) { return 0; } int main() { return f(a::make()); }",
    ),
    "an argument's namespace, from an earlier template": (
        "inline int f(...) { return 0; } template <class T> int g(T x) { return f(x); }\n@\n"
        "namespace a { struct X {}; inline int f(X) { return 1; } }",
        "int main() { return g(a::X()); }",
    ),
    "a friend that is defined later": (
        "namespace a { struct X { friend int f(X); }; inline int g() { return f(X()); } }\n@\n"
        "namespace a { inline int f(X) { return 1; } }",
        "int main() { return a::g(); }",
    ),
    "a function that is defined later": (
        "namespace a { struct X; using Y = X; int f(Y*); inline int g() { return f(0); } }\n@\n"
        "namespace a { inline int f(X*) { return 1; } }",
        "int main() { return a::g(); }",
    ),
    "an operator": (
        "namespace a { enum E { e }; inline int operator+(E, E) { return 1; } }",
        "int main() { return a::e + a::e; }",
    ),
    "an operator of a type that is converted to": (
        "namespace a { struct X {}; struct Any { Any(X) {} };"
        "inline int operator-(const Any&) { return 1; } }",
        "int main() { return -a::X(); }",
    ),
    "an operator of a type that inherits its conversion": (
        "namespace a { struct X {}; struct Base { Base(X) {} };"
        "struct Any : Base { using Base::Base; }; inline int operator-(Any) { return 1; } }",
        "int main() { return -a::X(); }",
    ),
    "a literal's suffix": (
        'namespace a { constexpr int operator""_one(unsigned long long) { return 1; } }',
        "using namespace a; int main() { return 5_one; }",
    ),
    "a specialization": (
        "template <class T> struct Is { static const int v = 0; }; namespace a { struct X {}; }"
        "\n@\ntemplate <> struct Is<a::X> { static const int v = 1; };",
        "int main() { return Is<a::X>::v; }",
    ),
    "a specialization for an alias": (
        "template <class T> struct Is { static const int v = 0; }; using Number = long;"
        "template <> struct Is<Number> { static const int v = 1; };",
        "int main() { return Is<long>::v; }",
    ),
    "a specialization for a member alias with a class's name": (
        "template <class T> struct Is { static const int v = 0; }; struct X {};"
        "struct Outer { using X = long; }; template <> struct Is<Outer::X> { enum { v = 1 }; };",
        "int main() { return Is<long>::v; }",
    ),
    "a specialization for all but one type": (
        "template <class T, bool = true> struct Is { static const int v = 0; }; struct X {};"
        "template <class T> struct Is<T, !__is_same(T, X)> { static const int v = 1; };",
        "int main() { return Is<long>::v; }",
    ),
    "a specialization from outside the namespace": (
        "namespace a { template <class T> struct Is { static const int v = 0; }; }"
        "template <class T> struct a::Is<T*> { static const int v = 1; };",
        "int main() { return a::Is<int*>::v; }",
    ),
    "a specialization of a function, a variable and a member": (
        "template <class T> int f() { return 0; } template <> inline int f<int>() { return 1; }"
        "template <class T> constexpr int v = 0; template <> constexpr int v<int> = 1;"
        "template <class T> struct S { int g() { return 0; } };"
        "template <> inline int S<int>::g() { return 1; }",
        "int main() { return f<int>() * v<int> * S<int>().g(); }",
    ),
    "a member that is asked for": (
        "struct X { int has() const { return 1; } };",
        "template <class T> auto f(T x, int) -> decltype(x.has()) { return x.has(); }"
        "int f(...) { return 0; } int main() { return f(X(), 0); }",
    ),
    "an override without the keyword": (
        "struct B { virtual int f() { return 0; } int g() { return f(); } };"
        "struct D : B { int f() { return 1; } };",
        "int main() { return D().g(); }",
    ),
    "the members of a range": (
        "struct R { int v[1] = {1}; int* begin() { return v; } int* end() { return v + 1; } };",
        "int main() { for (int each : R()) return each; }",
    ),
    "a class that is defined later": (
        "struct B {}; struct D; inline D* make() { return 0; }\n@\nstruct D : B {};",
        "int f(void*) { return 0; } int f(B*) { return 1; } int main() { return f(make()); }",
    ),
    "a class that a typedef declares": (
        "typedef struct tag T;\n@\nstruct B {}; struct tag : B {};",
        "int f(void*) { return 0; } int f(B*) { return 1; } int main() { return f((T*)0); }",
    ),
    "a default argument from an earlier declaration": (
        "inline int f(int = 1); inline int f(int x) { return x; }",
        "int main() { return f(); }",
    ),
    "a return type after an arrow": (
        "using T = char; namespace a { using T = short; }",
        "namespace a { auto f() noexcept->T; } int main() { return sizeof(a::f()) - 1; }",
    ),
    "a global name that a member also has": (
        "namespace a { inline int f(long) { return 0; } } using namespace a;"
        "inline int f(int) { return 1; }"
        "struct S { int f() { return ::f(1); } int g() { return this->f() + a::f(0); } };",
        "int main() { return S().g(); }",
    ),
    "an unreadable overload behind a qualifier": (
        "namespace a { inline int f(long) { return 0; } } namespace b { using namespace a;"
        "template <class T> requires true int f(T) { return 1; } }",
        "int main() { return b::f(1); }",
    ),
    "an argument of an unreadable class": (
        "namespace a { template <class T> requires true struct V {};"
        "template <class T> int f(V<T>) { return 1; } inline auto make() { return V<int>(); } }",
        "int f(...) { return 0; } int main() { return f(a::make()); }",
    ),
    "a specialization for an enumerator": (
        "enum { A = 3 }; template <int> struct X { static const int v = 0; };"
        "template <> struct X<A> { static const int v = 1; };",
        "int main() { return X<3>::v; }",
    ),
    "a static object that is given an address": (
        "inline int count; struct Add { Add(const char*, int* n) { *n = 1; } };"
        'static Add add("x", &count);',
        "int main() { return count; }",
    ),
    "a static object": (
        "inline int count; struct Add { Add(int n) { count += n; } }; const int one = 1;"
        "static Add add(one);",
        "int main() { return count; }",
    ),
    "an object after its class": (
        "inline int count; static struct Add { Add() { count = 1; } } add;",
        "int main() { return count; }",
    ),
    "an object that a lambda makes": (
        "inline int count; inline const bool done = [] { return count = 1; }();",
        "int main() { return count; }",
    ),
    "a constructor attribute": (
        "inline int count; __attribute__((cold, constructor)) static void start() { count = 1; }",
        "int main() { return count; }",
    ),
    "a pragma that packs": (
        "\n#pragma pack(1)\nstruct Unused {};",
        "struct S { char c; int i; }; int main() { return sizeof(S) == 5; }",
    ),
    "a brace in a literal": (
        'inline const char* s() { return "}" R"x(}\n#x)x"; } constexpr char c = \'{\';'
        "constexpr int n = 1'000, v = 1;",
        "int main() { return v; }",
    ),
}


@pytest.fixture
def narrow(tmp_path):
    def narrow(headers, code, wrapper="{}"):
        """A line with `@` starts another header."""
        includes = ""
        for number, text in enumerate(headers.split("\n@\n")):
            (tmp_path / f"{number}.h").write_text(text + "\n")
            includes += f'\n#include "{number}.h"\n'
        (tmp_path / "a.cpp").write_text(wrapper.format(includes) + code + "\n")
        run("g++", "-std=c++20", "-E", "-dI", "a.cpp", "-o", "a.ii", cwd=tmp_path)
        unit = Preprocessed.read(tmp_path / "a.ii", str)
        sources = [
            Source(text, outline(text, can_narrow=file.endswith(".h"))) for file, text in unit.parts
        ]
        (tmp_path / "b.ii").write_bytes(unit.render(excerpts(Reach(sources))).encode())
        return (tmp_path / "b.ii").read_text()

    return narrow


def result_of(source):
    run("g++", "-std=c++20", source, "-o", source.with_suffix(".out"))
    return run(source.with_suffix(".out"), check=False).returncode


@pytest.mark.parametrize("kind", FOUND)
def test_what_lookup_can_find_is_kept(narrow, tmp_path, kind):
    header, code = FOUND[kind]
    assert "unused" not in narrow(f"{header} inline int unused() {{ return 2; }}", code)
    assert (result_of(tmp_path / "a.cpp"), result_of(tmp_path / "b.ii")) == (1, 1)


def test_a_class_that_the_code_has_declared_keeps_its_definition(narrow):
    before = "namespace a {{ struct G; }} struct H {{ a::G* p; ~H(); }}; {}"
    assert "~G" in narrow("namespace a { struct G { ~G(); }; }", "H::~H() { delete p; }", before)


def test_a_header_within_the_codes_own_braces_stays_whole(narrow):
    assert "unused" in narrow("int unused();", "", wrapper="namespace own {{ {} }}")


def test_what_nothing_can_find_is_left_out(narrow):
    header = """
        namespace py { template <class...> class class_; }
        template <class T> struct hash;
        namespace at {
          struct Tensor { friend class py::class_; int size(); int GONE_member(); };
          inline int Tensor::GONE_member() { return 1; }
          enum class GONE_enum {}; int operator+(Tensor, GONE_enum);
          template <class T> struct GONE_class; template <class T> int swap(GONE_class<T>&);
        }
        template <> struct hash<at::GONE_enum> {};
        \n@\n
        namespace py { struct GONE_tuple; GONE_tuple make_tuple(); namespace detail { int f(); } }
        namespace py { template <class...> class class_ { int GONE_field; }; }
        extern "C" { typedef int (*GONE_pointer)(int); extern int GONE_variable; }
        static const char* GONE_constant = "";
    """.replace("friend class py::class_;", "template <class...> friend class py::class_;")
    code = "int make_tuple(), detail; hash<int>* h; int f(at::Tensor x) { return x.size(); }"
    kept = narrow(header, f"{code} int swap(...); int y = swap(at::Tensor()) + make_tuple();")
    assert re.findall(r"GONE_\w+", kept) == []
    assert "size();" in kept


def test_kept_declarations_keep_their_lines(narrow, tmp_path):
    header = "\nint unused();\n\nstruct X {\n int gone();\n\n int line = __builtin_LINE();\n};"
    narrow(f"{header}\n\n\nconstexpr int at = __builtin_LINE();", "int main() { return at; }")
    assert result_of(tmp_path / "b.ii") == result_of(tmp_path / "a.cpp") == 11
