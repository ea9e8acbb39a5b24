"""Tables and messages for people."""

import re
import sys

from rich import box
from rich.console import Console
from rich.table import Table


def make_console() -> Console:
    """File names and compiler output are text: no markup, and no line breaks put into them."""
    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = 200
    return console


def make_table(*columns: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for column in columns:
        table.add_column(column, overflow="fold")
    return table


def printable(text: str) -> str:
    """Names from a stranger's wheel must not reach the terminal as escape sequences."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], text)


def confirm(question: str, *, default: bool) -> bool:
    print(f"{question} [{'Y/n' if default else 'y/N'}] ", end="", flush=True)
    answer = sys.stdin.readline()
    return answer.strip().lower() in ("y", "yes") or (default and answer.isspace())
