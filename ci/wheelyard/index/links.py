"""Reads the links of a simple-index page that something else wrote."""

from dataclasses import dataclass
from html.parser import HTMLParser
from urllib.parse import unquote


@dataclass(frozen=True)
class Link:
    url: str
    sha256: str | None
    attributes: dict[str, str]

    @property
    def name(self) -> str:
        """Installers go by the address, not by the link's text."""
        return unquote(self.url.partition("?")[0].rpartition("/")[2])


def read_links(page: str) -> list[Link]:
    links = []

    class Parser(HTMLParser):
        def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
            attributes = {name: value or "" for name, value in attrs}
            if tag == "a" and "href" in attributes:
                url, _, fragment = attributes["href"].strip().partition("#")
                algorithm, _, digest = fragment.partition("=")
                links.append(
                    Link(url, digest.lower() if algorithm == "sha256" else None, attributes)
                )

    Parser().feed(page)
    return links
