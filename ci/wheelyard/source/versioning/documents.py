"""Tells where a value stands in a TOML, INI or JSON file, which their parsers do not."""

import configparser
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from wheelyard.errors import SettingsError
from wheelyard.plan.settings import parse_toml
from wheelyard.source.versioning.sites import (
    Site,
    Span,
    TextFile,
    UnknownVersionError,
    parse_version,
)

Keys = tuple[str | int, ...]

# Digits, so that a number or a bare key which gets one is still valid.
_MARK = "90807060504030201"


@dataclass(frozen=True)
class Document:
    """Its text is edited in place, since even a writer that keeps comments may move a table."""

    file: TextFile

    @cached_property
    def data(self) -> Any:
        try:
            return self._parse(self.file.text)
        except (configparser.Error, json.JSONDecodeError) as error:
            raise SettingsError(f"{self.file} cannot be read: {error}") from None

    def get(self, *keys: str | int) -> Any:
        """Returns None if there is no such value, whatever stands in its way."""
        value = self.data
        for key in keys:
            try:
                value = value[key]
            except (LookupError, TypeError):
                return None
        return value

    def strings(self) -> Iterator[tuple[Keys, str]]:
        return _strings(self.data, ())

    def site(self, *keys: str | int) -> Site:
        """Returns the version that is the value of these keys."""
        value, name = self.get(*keys), ".".join(map(str, keys))
        if not isinstance(value, str):
            raise SettingsError(f"{name} in {self.file} must be text.", "Put it in quotes.")
        parse_version(value, f"{self.file} has the version")
        for own, _, span in self.occurrences(value.strip()):
            if own == keys:
                return Site.at(span)
        raise UnknownVersionError(f"{name} in {self.file} is not written out plainly.")

    def occurrences(self, text: str) -> Iterator[tuple[Keys, str, Span]]:
        """Yields each place where a value holds `text`, with the value's keys and what precedes it.

        Each place in the file gets a mark, and the parser shows in which value that arrives.
        """
        spans: list[Span] = []

        def mark(found: re.Match[str]) -> str:
            spans.append(Span(self.file, *found.span()))
            return f"{found[0]}{_MARK}{len(spans) - 1:06}"

        pattern = rf"(?<![\d.:-]){re.escape(text)}(?![\w:-]|\.[\w*])"
        marks = re.compile(rf"{_MARK}(\d{{6}})")
        for keys, value in _strings(self._parse(re.sub(pattern, mark, self.file.text)), ()):
            for found in marks.finditer(value):
                before = marks.sub("", value[: found.start()]).removesuffix(text)
                yield keys, before, spans[int(found[1])]

    def _parse(self, text: str) -> Any:
        if self.file.path.suffix == ".json":
            return json.loads(text)
        if self.file.path.suffix != ".cfg":
            return parse_toml(text, self.file.path)
        parser = configparser.ConfigParser(interpolation=None)
        parser.read_string(text, self.file.path.name)
        return {name: dict(parser[name]) for name in parser.sections()}


def _strings(value: Any, keys: Keys) -> Iterator[tuple[Keys, str]]:
    if isinstance(value, str):
        yield keys, value
    elif isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _strings(each, (*keys, key))
