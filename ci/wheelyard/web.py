"""HTTP that outlasts a busy server."""

import functools
import hashlib
import re
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import httpx

from wheelyard import __version__
from wheelyard.errors import PublishError

T = TypeVar("T")

ATTEMPTS = 6
_TIMEOUT = httpx.Timeout(300, connect=30)
_LONGEST_WAIT = 3700


class TryAgainError(PublishError):
    def __init__(self, problem: str, wait: float | None = None) -> None:
        super().__init__(problem)
        self.wait = wait


@functools.cache
def client() -> httpx.Client:
    """It has no credentials; a request that needs them brings its own."""
    headers = {"User-Agent": f"wheelyard/{__version__}", "Accept-Encoding": "identity"}
    return httpx.Client(headers=headers, timeout=_TIMEOUT, follow_redirects=True)


def persistently(purpose: str, action: Callable[[], T]) -> T:
    """`action` must be safe to repeat, whether or not the last try had its effect."""
    pauses: Iterator[int] = iter([2**number for number in range(ATTEMPTS - 1)])
    while True:
        try:
            return action()
        except (TryAgainError, httpx.RequestError) as error:
            pause = next(pauses, None)
            wait = max(pause or 0, getattr(error, "wait", None) or 0)
            if pause is None or wait > _LONGEST_WAIT:
                raise PublishError(
                    f"Could not {purpose}: {error}", "Run the same command again later."
                ) from None
            print(f"Could not {purpose} yet ({error}). Waiting {wait:.0f} s.", flush=True)
            time.sleep(wait)


def checked(response: httpx.Response, purpose: str) -> httpx.Response:
    """Raises `TryAgainError` for what may pass, and `PublishError` for what will not."""
    if response.is_success:
        return response
    status, headers = response.status_code, response.headers
    text = response.read()[:10_000].decode(errors="replace")
    text = re.sub(r"(?s)<head>.*</head>|<[^>]*>", " ", text)
    answer = f"the server answered {status} {' '.join(text.split())[:300]}"
    if status in (403, 429) and headers.get("retry-after", "").isdigit():
        raise TryAgainError(answer, int(headers["retry-after"]))
    if status in (403, 429) and headers.get("x-ratelimit-remaining") == "0":
        raise TryAgainError(answer, int(headers.get("x-ratelimit-reset", 0)) - time.time() + 1)
    if status == 429 or (status == 403 and "rate limit" in text.lower()):
        raise TryAgainError(answer, 60)
    if status >= 500:
        raise TryAgainError(answer)
    raise PublishError(f"Could not {purpose}: {answer}")


def is_json(response: httpx.Response) -> bool:
    try:
        return isinstance(response.json(), dict | list)
    except ValueError:
        return False


def sha256_of_body(response: httpx.Response) -> str:
    digest = hashlib.sha256()
    for chunk in response.iter_bytes():
        digest.update(chunk)
    return digest.hexdigest()


def served_sha256(url: str, auth: tuple[str, str] | None = None) -> str | None:
    """Returns the hash of what a user gets there, or None if there is no such file."""

    def download() -> str | None:
        with client().stream("GET", url, auth=auth) as response:
            if response.status_code in (404, 410):
                return None
            return sha256_of_body(checked(response, f"download {url}"))

    return persistently(f"download {url}", download)
