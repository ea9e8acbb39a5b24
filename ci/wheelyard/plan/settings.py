"""Reads `[tool.wheelyard]` as people write it."""

import re
import tomllib
from decimal import Decimal
from functools import reduce
from importlib import resources
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect
from packaging.utils import canonicalize_name

from wheelyard.errors import SettingsError, nearest
from wheelyard.plan.model import Settings

_EXAMPLE = """\
[tool.wheelyard]
python = ["3.11", "3.12"]

[tool.wheelyard.targets.cu121]
torch = ["2.4.1"]"""
# A table comes before its keys.
_TYPES: dict[str, type] = {
    "build-system": dict,
    "build-system.requires": list,
    "build-system.build-backend": str,
    "project": dict,
    "project.name": str,
    "project.dependencies": list,
    "tool": dict,
    "tool.cibuildwheel": dict,
    "tool.setuptools": dict,
    "tool.wheelyard": dict,
}
_EXAMPLES: dict[type, tuple[str, str]] = {
    dict: ("a table", "a line [{0}], followed by its keys"),
    list: ("a list", '{1} = ["..."]'),
    str: ("text", '{1} = "..."'),
}


def read_toml(path: Path) -> dict[str, Any]:
    """Returns a pyproject.toml in which all that wheelyard looks at has its proper type."""
    try:
        data = parse_toml(path.read_text(encoding="utf-8-sig"), path)
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not UTF-8.", "Save it as UTF-8.") from None
    for name, kind in _TYPES.items():
        *tables, key = name.split(".")
        value = reduce(lambda table, each: table.get(each, {}), tables, data).get(key, kind())
        if not isinstance(value, kind):
            noun, example = _EXAMPLES[kind]
            raise SettingsError(
                f"In {path}, {name} must be {noun}.", f"Write it as {example.format(name, key)}."
            )
    return data


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    try:
        # As a Decimal, 3.10 keeps the zero that tells it from 3.1.
        return tomllib.loads(text, parse_float=Decimal)
    except (ValueError, ArithmeticError, RecursionError) as error:
        # Escaped, which shows a no-break space or a curly quote for what it is.
        lines = [
            text.split("\n")[int(each) - 1] for each in re.findall(r"\(at line (\d+),", str(error))
        ]
        raise SettingsError(
            f"{path} is not valid TOML: {error}", "".join(map(ascii, lines))
        ) from None


def has_settings(root: Path) -> bool:
    path = root / "pyproject.toml"
    return path.is_file() and "wheelyard" in read_toml(path).get("tool", {})


def stated_name(root: Path) -> str | None:
    """Returns the project's normalized name, or None if only its build knows it."""
    name = read_toml(root / "pyproject.toml").get("project", {}).get("name")
    return canonicalize_name(str(name)) if name else None


def load_settings(root: Path) -> Settings:
    path = root / "pyproject.toml"
    table = read_toml(path).get("tool", {}).get("wheelyard") if path.is_file() else None
    if table is None:
        raise SettingsError(
            f"{path} has no [tool.wheelyard] table.",
            f"Run `wheelyard init`, or add one:\n\n{_EXAMPLE}",
        )
    return parse_settings(table)


def parse_settings(table: dict[str, Any]) -> Settings:
    built_in = resources.files(__package__).joinpath("compatibility.toml").read_text("utf-8")
    table = _overlay({"compatibility": tomllib.loads(built_in)}, table)
    cleaned = _clean(table, inspect.type_info(Settings), "tool.wheelyard")
    try:
        settings = msgspec.convert(cleaned, Settings)
    except msgspec.ValidationError as error:
        raise SettingsError(str(error).replace("$", "tool.wheelyard")) from None
    for version in (*settings.compatibility.torch, *settings.compatibility.cuda):
        if not re.fullmatch(r"\d+\.\d+", version):
            raise SettingsError(
                f"The compatibility row {version!r} would never be used.",
                'Name a row by its major and minor version, such as "2.17".',
            )
    return settings


def _overlay(base: Any, changes: Any) -> Any:
    if isinstance(base, dict) and isinstance(changes, dict):
        return base | {key: _overlay(base.get(key), value) for key, value in changes.items()}
    return changes


def _clean(value: Any, kind: inspect.Type, where: str) -> Any:
    """Brings unambiguous spellings to the declared type, and names the keys that are wrong."""
    match kind, value:
        case inspect.UnionType(types=(required, *_)), _:
            return _clean(value, required, where)
        case inspect.StructType() as struct, dict():
            return _clean_table(value, struct, where)
        case inspect.ListType(item_type=inspect.StrType()), dict():
            raise SettingsError(
                f"{where} must be a list.", "If its name holds a dot, put the name in quotes."
            )
        case inspect.DictType(value_type=item), dict():
            return {key: _clean(each, item, f"{where}.{key}") for key, each in value.items()}
        case inspect.ListType(item_type=item), list():
            return [_clean(each, item, where) for each in value]
        case inspect.ListType(), str() | Decimal() | dict():
            return _clean([value], kind, where)
        case inspect.StrType(), bool():
            raise SettingsError(
                f"{where} must be text, not {str(value).lower()}.",
                'Quote the value that the build expects, such as "1" or "TRUE".',
            )
        case inspect.StrType(), str() if "\0" in value:
            raise SettingsError(f"{where} holds a null character.")
        case inspect.StrType(), int() | Decimal():
            return str(value)
        case inspect.FloatType(), Decimal():
            return float(value)
    return value


def _clean_table(table: dict[str, Any], struct: inspect.StructType, where: str) -> dict[str, Any]:
    fields = {field.encode_name: field for field in struct.fields}
    for key, value in table.items():
        if key.isdecimal() and isinstance(value, dict):
            raise SettingsError(
                f"The dot in {where}.{key} splits the name in two.",
                'Quote names that hold a dot: [tool.wheelyard.targets."rocm6.4"].',
            )
        if key not in fields:
            raise SettingsError(f"Unknown setting {where}.{key}.", nearest(key, fields))
    for key, field in fields.items():
        if field.required and key not in table:
            example = f"For example:\n\n{_EXAMPLE}" if key == "torch" else ""
            raise SettingsError(f"{where}.{key} is missing.", example)
    return {key: _clean(value, fields[key].type, f"{where}.{key}") for key, value in table.items()}


def words(items: list[str]) -> list[str]:
    """Splits entries such as "8.0;9.0", the form that TORCH_CUDA_ARCH_LIST has taught people."""
    return [word for item in items for word in re.findall(r"[^;,\s]+", item)]
