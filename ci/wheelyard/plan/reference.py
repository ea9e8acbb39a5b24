"""Makes the settings' reference and JSON Schema from their model."""

import ast
import inspect
import itertools
import json
import re

import msgspec

from wheelyard.plan import model

_GENERATED = re.compile(r"(?s)(<!-- (\w+), from plan/model\.py -->\n).*?(<!-- end -->)")


def _explanations(table: type) -> dict[str, str]:
    """Reads each setting's docstring from the source, since Python keeps none of an attribute."""
    (definition,) = ast.parse(inspect.getsource(table)).body
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(field.target).replace("_", "-"): " ".join(ast.literal_eval(text.value).split())
        for field, text in itertools.pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def json_schema() -> str:
    """Returns a schema for pyproject.toml that describes only `[tool.wheelyard]`."""
    schema = msgspec.json.schema(model.Settings)
    for name, definition in schema["$defs"].items():
        tables = [each for each in getattr(model, name).__mro__ if issubclass(each, model.Table)]
        texts = {key: text for each in tables for key, text in _explanations(each).items()}
        for key, setting in definition["properties"].items():
            setting["description"] = re.sub(r"\[(.+?)\]\(\S+?\)", r"\1", texts[key])
            if "anyOf" in setting:  # with null, which TOML lacks
                setting |= setting.pop("anyOf")[0]
                del setting["default"]
    own = {"properties": {"wheelyard": {"$ref": schema.pop("$ref")}}}
    top = {"$schema": "https://json-schema.org/draft/2020-12/schema", "properties": {"tool": own}}
    return json.dumps(top | schema, indent=1) + "\n"


def with_current_tables(page: str) -> str:
    """Fills in the marked places of docs/settings.md."""
    return _GENERATED.sub(
        lambda found: found[1] + _markdown(getattr(model, found[2])) + found[3], page
    )


def _markdown(table: type[model.Table]) -> str:
    fields = {each.encode_name: each for each in msgspec.structs.fields(table)}
    lines = ["| Key | Default | Meaning |", "|---|---|---|"]
    for key, text in _explanations(table).items():
        meaning, _, default = text.partition(" Default: ")
        if isinstance(value := fields[key].default, (bool, float, str)):
            default = f"`{json.dumps(value)}`"
        lines.append(
            f"| `{key}` | {'Required' if fields[key].required else default} | "
            f"{meaning.removesuffix('.')} |"
        )
    return "\n".join(lines) + "\n"
