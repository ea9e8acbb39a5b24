"""Finds code that opens a module's file itself, and so would pass the loader by."""

import re
from collections.abc import Collection, Mapping

from wheelyard.errors import CheckError
from wheelyard.wheel.rewriting import Packed

# An imported module's __file__ is that of the chosen variant, so that use is safe.
_ON_OWN_FILE = r"(?!\s*[\w.]+\.__file__\s*[,)])"
_LOADS_OPERATORS = re.compile(rf"\b(?:ops|classes)\.load_library\({_ON_OWN_FILE}")
_OPENS_A_FILE = re.compile(
    rf"\b(?:CDLL|PyDLL|LoadLibrary|dlopen|load_library|load_module|load_dynamic|FileFinder"
    rf"|ExtensionFileLoader|spec_from_file_location)\({_ON_OWN_FILE}"
)
_IMPORT_BY_NAME = re.compile(r"""import_module\(\s*f?["'][^"']*["']""")
_ANY_LIBRARY = r"""\*\.(so|pyd)|["']\.(so|pyd)["']|EXTENSION_SUFFIXES|EXT_SUFFIX"""


def refuse_loading_by_path(files: Mapping[str, Packed], modules: Collection[str]) -> None:
    """It errs towards refusing: the other mistake would ship a wheel that cannot be imported."""
    if not modules:
        return
    for module in modules:
        if f"{module}.py" in files:
            raise CheckError(f"{module}.py exists, where the loader of that module would go.")
    sources = {
        path: _IMPORT_BY_NAME.sub("", each.read().decode(errors="replace"))
        for path, each in files.items()
        if path.endswith(".py")
    }
    names = "|".join(re.escape(module.rpartition("/")[2]) for module in modules)
    mention = re.compile(
        rf"""["'][\w./*{{}}]*?(?<!\w)({names})(?!\w)[\w./*{{}}-]*["']|{_ANY_LIBRARY}"""
    )
    is_mentioned = any(map(mention.search, sources.values()))
    for path, text in sources.items():
        if found := _LOADS_OPERATORS.search(text) or (is_mentioned and _OPENS_A_FILE.search(text)):
            line = text.count("\n", 0, found.start()) + 1
            raise CheckError(
                f"{path}, line {line}, loads a library by its path, with {found[0]}...), so it "
                "would "
                f"not get the right variant of {', '.join(modules)}.",
                "Import the module instead. To register operators, an empty PyInit function is "
                "enough.",
            )
