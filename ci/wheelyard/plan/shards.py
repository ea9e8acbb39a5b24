"""Splits a cell's tests into parts."""

import re
from dataclasses import dataclass
from typing import Self

from wheelyard.errors import SettingsError
from wheelyard.plan.cells import Cell


@dataclass(frozen=True, order=True)
class Shard:
    number: int
    count: int

    @classmethod
    def parse(cls, text: str) -> Self:
        found = re.fullmatch(r"(\d{1,3}) */ *(\d{1,3})", text.strip())
        if not found or not 1 <= int(found[1]) <= int(found[2]):
            raise SettingsError(
                f"{text!r} is not a shard.", "The first of five is 1/5, and the last 5/5."
            )
        return cls(int(found[1]), int(found[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"

    def of(self, cell: object) -> str:
        return f"{cell}" if self.count == 1 else f"{cell} (shard {self})"

    @property
    def suffix(self) -> str:
        """This tells the files of one shard from those of the others."""
        return "" if self.count == 1 else f".{self.number}of{self.count}"


def all_shards(count: int) -> list[Shard]:
    return [Shard(number, count) for number in range(1, count + 1)]


def planned_shards(cell: Cell) -> list[Shard]:
    return all_shards((cell.options.test_command and cell.options.test_shards) or 1)
