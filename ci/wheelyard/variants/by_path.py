"""Finds what opens a module's file itself, and so would pass the loader by."""

import re
from collections.abc import Mapping, Sequence

from wheelyard.audit.facts.model import Wheel
from wheelyard.errors import CheckError
from wheelyard.variants.assembly import Build
from wheelyard.wheel.rewriting import Packed

# An imported module's __file__ is that of the chosen variant, and a bare soname is the system's.
_UNLESS_SAFE = r"""(?!\(\s*([\w.]+\.__file__|["']lib[\w.+-]+["'])\s*[,)])"""
_LOADS_OPERATORS = re.compile(rf"\b(?:ops|classes)\.load_library\b{_UNLESS_SAFE}")
_OPENS_A_FILE = re.compile(
    r"\b(?:CDLL|PyDLL|cdll(?=\[)|LoadLibrary|dlopen|load_library|load_module|load_dynamic|FileFinder"
    rf"|ExtensionFileLoader|spec_from_file_location)(?=[(\[]){_UNLESS_SAFE}"
)
_NOT_CODE = re.compile(
    r'''(?ms)^[ \t]*r?""".*?"""|(?:^|[ \t])#[^\n]*|import_module\(\s*f?["'][^"']*["']'''
)
_ANY_LIBRARY = r"""([*}][\w.-]*|["'])\.(so|pyd)["']|EXTENSION_SUFFIXES|EXT_SUFFIX"""


def refuse_loading_by_path(
    files: Mapping[str, Packed], modules: Mapping[str, Sequence[Build]], wheels: Sequence[Wheel]
) -> None:
    """It errs towards refusing: the other mistake would ship a wheel that cannot be imported."""
    if not modules:
        return
    for module in modules:
        if f"{module}.py" in files:
            raise CheckError(f"{module}.py exists, where the loader of that module would go.")
    old_names = {each.path.rpartition("/")[2] for builds in modules.values() for each in builds}
    for path, binary in (each for wheel in wheels for each in wheel.binaries.items()):
        for name in old_names.intersection(binary.libraries):
            raise CheckError(
                f"{path} links {name}, whose variants would have other names.",
                "Link the code that they share into each of them.",
            )
    sources = {path: _code(each) for path, each in files.items() if path.endswith(".py")}
    stems = "|".join(re.escape(module.rpartition("/")[2]) for module in modules)
    mention = rf"""["'][\w./*{{}}]*?(?<!\w)({stems})(?!\w)[\w./*{{}}-]*["']|{_ANY_LIBRARY}"""
    patterns = [_LOADS_OPERATORS, re.compile(rf"(?<!\w)({'|'.join(map(re.escape, old_names))})")]
    patterns += [_OPENS_A_FILE] * any(re.search(mention, text) for text in sources.values())
    for path, text in sources.items():
        for found in filter(None, (pattern.search(text) for pattern in patterns)):
            line = text.count("\n", 0, found.start()) + 1
            raise CheckError(
                f"{path}, line {line}, loads a library by its path ({found[0]}), so it would not "
                f"get the right variant of {', '.join(modules)}.",
                "Import the module instead. To register operators, an empty PyInit function is "
                "enough.",
            )


def _code(source: Packed) -> str:
    """Without comments, docstrings and imports by name, but with its lines in place."""
    text = source.read().decode(errors="replace")
    return _NOT_CODE.sub(lambda found: "\n" * found[0].count("\n"), text)
