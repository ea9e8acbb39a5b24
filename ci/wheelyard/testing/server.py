"""Serves an index of a few wheels on loopback."""

import functools
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from wheelyard.files import write_whole
from wheelyard.index.hosting import FILES, file_url
from wheelyard.index.manifest import Record
from wheelyard.index.pages import channel_pages
from wheelyard.wheel.distribution import Distribution

_CHANNEL = "test"


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_: Any, **__: Any) -> None:
        pass


@contextmanager
def serving(folder: Path) -> Iterator[str]:
    handler = functools.partial(_Quiet, directory=str(folder))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def index_of(wheels: Sequence[Distribution], folder: Path) -> Iterator[str]:
    """Yields the address to give an installer."""
    (folder / FILES).mkdir(parents=True)
    records = []
    for wheel in wheels:
        (folder / FILES / wheel.name).symlink_to(wheel.path.resolve())
        url = file_url(FILES, wheel.name)
        records.append(
            Record(
                name=wheel.name,
                project=wheel.project,
                url=url,
                targets=(_CHANNEL,),
                sha256=wheel.sha256,
            )
        )
    for name, page in channel_pages(records):
        write_whole(folder / name, page.encode())
    with serving(folder) as address:
        yield f"{address}/{_CHANNEL}/"
