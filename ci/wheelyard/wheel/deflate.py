"""Compresses on all cores, to bytes that do not depend on their number."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from zlib_ng import zlib_ng

BLOCK = 2**21
_LEVEL = 6
_MAX_THREADS = 32


def deflated(blocks: Iterable[bytes], size: int) -> Iterator[bytes]:
    """Each block ends on a whole byte, so that they can be joined into one stream."""
    if size <= BLOCK:
        yield zlib_ng.compress(b"".join(blocks), _LEVEL, -15)
        return
    threads = min(os.cpu_count() or 1, _MAX_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        started: deque[Future[bytes]] = deque()
        for block in blocks:
            started.append(pool.submit(_part, block))
            if len(started) > 2 * threads:
                yield started.popleft().result()
        yield from (each.result() for each in started)
    yield zlib_ng.compress(b"", _LEVEL, -15)  # the mark of the last block


def _part(block: bytes) -> bytes:
    compressor = zlib_ng.compressobj(_LEVEL, wbits=-15)
    return compressor.compress(block) + compressor.flush(zlib_ng.Z_SYNC_FLUSH)
