"""Reads the links of a simple-index page that something else wrote."""

import posixpath
from contextlib import suppress
from dataclasses import dataclass
from html.parser import HTMLParser
from urllib.parse import unquote, urljoin

from wheelyard.index.pages import is_relative


@dataclass(frozen=True)
class Link:
    url: str
    sha256: str | None
    attributes: dict[str, str]

    @property
    def name(self) -> str:
        """Installers go by the address, not by the link's text."""
        return unquote(self.url.partition("?")[0].rpartition("/")[2])


def _based(base: str, url: str) -> str:
    """Applies a page's <base>. One that is relative gives a link that is relative to the page."""
    if is_relative(base) and is_relative(url):
        return posixpath.join(posixpath.dirname(base), url)
    with suppress(ValueError):
        return urljoin(base, url)
    return url


def read_links(page: str) -> list[Link]:
    links, bases = [], []

    class Parser(HTMLParser):
        def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
            attributes = {name: value or "" for name, value in attrs}
            if tag == "base" and "href" in attributes:
                bases.append(attributes["href"].strip())
            if tag == "a" and "href" in attributes:
                url, _, fragment = attributes["href"].strip().partition("#")
                algorithm, _, digest = fragment.partition("=")
                links.append(
                    Link(
                        _based(bases[0], url) if bases else url,
                        digest.lower() if algorithm == "sha256" else None,
                        attributes,
                    )
                )

    Parser().feed(page)
    return links
