"""Writes the files of this repository that are made from wheelyard's own source."""

from pathlib import Path

from wheelyard.commands.init.workflows import render_workflows
from wheelyard.plan.reference import json_schema, with_current_tables

ROOT = Path(__file__).parents[1]


def generated_files() -> dict[str, str]:
    workflows = render_workflows(
        source="./ci",
        branch="main",
        version_file="version.py",
        builder="cibuildwheel",
        nightly=True,
    )
    return workflows | {
        "docs/settings.md": with_current_tables((ROOT / "docs/settings.md").read_text()),
        "docs/wheelyard.schema.json": json_schema(),
    }


if __name__ == "__main__":
    for name, text in generated_files().items():
        (ROOT / name).write_text(text)
