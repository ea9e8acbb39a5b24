"""pyproject.toml as people write it gives a plan, or a message that names the cause."""

import pytest

from wheelyard.commands.init.survey import Survey
from wheelyard.errors import SettingsError
from wheelyard.plan.matrix import load_plan
from wheelyard.plan.settings import has_settings, stated_name

TABLE = '# café\n[tool.wheelyard]\npython = ["3.12"]\ntargets.cpu.torch = []\n'


@pytest.mark.parametrize(
    "content", [TABLE.encode("utf-8-sig"), TABLE.replace("\n", "\r\n").encode()]
)
def test_a_byte_order_mark_and_windows_line_endings_change_nothing(tmp_path, content):
    (tmp_path / "pyproject.toml").write_bytes(content)
    assert load_plan(tmp_path).sessions == ["3.12-cpu"]


@pytest.mark.parametrize("reader", [load_plan, has_settings, stated_name, Survey.of])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'tool = "x"', "tool must be a table"),
        (b'tool = "wheelyard"', "tool must be a table"),
        (b"[[tool.wheelyard]]", "tool.wheelyard must be a table"),
        (b"project = 1", "project must be a table"),
        (b"project.name = ['a']", "project.name must be text"),
        (b"project.dependencies = 'torch'", "project.dependencies must be a list"),
        (b"build-system = 'setuptools'", "build-system must be a table"),
        (b"build-system.requires = 3", "build-system.requires must be a list"),
        (b"build-system.build-backend = []", "build-backend must be text"),
        (b"tool.cibuildwheel = true", "tool.cibuildwheel must be a table"),
        (b"a = " + b"[" * 2000, "is not valid TOML"),
        (b"a = " + b"1" * 5000, "is not valid TOML"),
        (TABLE.encode("cp1252"), "is not UTF-8"),
        (TABLE.encode("utf-16"), "is not UTF-8"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_file_of_the_wrong_shape_or_encoding_is_named(tmp_path, reader, content, message):
    (tmp_path / "pyproject.toml").write_bytes(content)
    with pytest.raises(SettingsError, match=message):
        reader(tmp_path)


def test_a_null_character_in_a_setting_is_named(tmp_path):
    (tmp_path / "pyproject.toml").write_text(TABLE + 'changelog = "a\\u0000"', "utf-8")
    with pytest.raises(SettingsError, match="changelog holds a null character"):
        load_plan(tmp_path)
