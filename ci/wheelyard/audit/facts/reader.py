"""Reads every member of a wheel once, for its hash and, if it is a binary, its facts."""

import os
import re
from collections import deque
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO

from wheelyard.audit.facts.elf import is_host_elf, read_elf
from wheelyard.audit.facts.model import Binary, Wheel
from wheelyard.errors import DamagedError, LimitError
from wheelyard.wheel.archive import Archive, Member, MemberReader, files_in, open_archive
from wheelyard.wheel.metadata import WheelName, read_record
from wheelyard.wheel.variants import VARIANTS, read_variants

_TEXTS = ("METADATA", "WHEEL", "RECORD", "entry_points.txt", VARIANTS)
_HASHES = ("sha256", "sha384", "sha512", "sha3_256", "sha3_384", "sha3_512", "blake2b", "blake2s")
_LIBRARY_NAME = re.compile(r".*\.(pyd|dll|so(\.\d+)*)")
# GPU code and objects, Mach-O, PE, static libraries, and linker scripts.
_OTHER_FORMAT = re.compile(
    rb"\x7fELF|[\xce\xcf]\xfa\xed\xfe|\xca\xfe\xba|MZ|!<arch>|\s*(/\*|INPUT|GROUP|OUTPUT_)"
)
_START = 20
# Each holds some blocks and the tables of one binary.
_MAX_THREADS = 4


def _facts(
    name: str, file: IO[bytes], start: bytes, *, gpu: bool, instructions: bool = False
) -> Binary | None:
    """Returns None for anything that the dynamic loader does not load."""
    if is_host_elf(start):
        return read_elf(file, gpu=gpu, instructions=instructions)
    if start.startswith(b"MZ") and name.lower().endswith((".pyd", ".dll")):
        from wheelyard.audit.facts.pe import read_pe

        return read_pe(file, gpu=gpu)
    return None


def read_host_facts(path: Path) -> Binary | None:
    """Reads an ELF or PE file on disk, without its GPU code."""
    with path.open("rb") as file:
        try:
            return _facts(path.name, file, file.read(_START), gpu=False)
        except DamagedError as error:
            raise DamagedError(f"{path.name} is damaged. {error}") from None


def read_folder(folder: Path) -> dict[str, Binary]:
    """Returns the host facts of each binary, by its path within `folder`."""
    return {
        path.relative_to(folder).as_posix(): binary
        for path in files_in(folder)
        if (binary := read_host_facts(path))
    }


def read_wheel(path: Path, name: WheelName, *, gpu: bool = True) -> Wheel:
    """Without `gpu`, the GPU code is passed over."""
    with open_archive(path) as archive:
        files = [each for each in archive.members if each.is_readable and not each.is_folder]
        tops = {each.name.partition("/")[0] for each in archive.members if "/" in each.name}
        folders = sorted(top for top in tops if top.endswith(".dist-info"))
        wanted = {f"{folder}/{text}": text for folder in folders[:1] for text in _TEXTS}
        texts = {wanted[each.name]: archive.read(each) for each in files if each.name in wanted}
        variants = read_variants(
            texts.get(VARIANTS), "".join(folders[:1]).removesuffix(".dist-info")
        )
        scan = _Scan(archive, texts.get("RECORD", b""), gpu, variants.cpu_levels)
        scan.run(files)
    return Wheel(
        name=name,
        size=path.stat().st_size,
        members=archive.members,
        info_folders=folders,
        texts=texts,
        hashes=scan.hashes,
        binaries=dict(sorted(scan.binaries.items())),
        variants=variants,
        damaged=dict(sorted(scan.damaged.items())),
    )


class _Scan:
    def __init__(
        self, archive: Archive, record: bytes, gpu: bool, with_level: Collection[str]
    ) -> None:
        self._archive, self._gpu, self._with_level = archive, gpu, with_level
        self._algorithms: dict[str, str] = {}
        with suppress(DamagedError):  # the rules report it
            stated = ((path, hashed.partition("=")[0]) for path, hashed, _ in read_record(record))
            self._algorithms = {path: each for path, each in stated if each in _HASHES[1:]}
        self.hashes: dict[str, str] = {}
        self.binaries: dict[str, Binary] = {}
        self.damaged: dict[str, str] = {}

    def run(self, members: list[Member]) -> None:
        pending = deque(sorted(members, key=lambda member: member.size))

        def work(_: int) -> None:
            try:
                while member := _take(pending):
                    self._read(member)
            finally:
                pending.clear()

        threads = min(_MAX_THREADS, os.cpu_count() or 1)
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(work, range(threads)))

    def _read(self, member: Member) -> None:
        algorithm = self._algorithms.get(member.name, _HASHES[0])
        reader = MemberReader(self._archive, member, algorithm)
        try:
            start = reader.read(_START)
            has_level = member.name in self._with_level
            if binary := _facts(
                member.name, reader.file, start, gpu=self._gpu, instructions=has_level
            ):
                self.binaries[member.name] = binary
            elif _LIBRARY_NAME.fullmatch(member.name) and not _OTHER_FORMAT.match(start):
                self.damaged[member.name] = "It is named like a library, but is none."
        except LimitError as error:
            raise LimitError(f"{member.name}: {error}") from None
        except DamagedError as error:
            self.damaged[member.name] = str(error)
            # If the archive is to blame, reading it anew says so.
            reader = MemberReader(self._archive, member, algorithm)
        self.hashes[member.name] = reader.finish()


def _take(pending: deque[Member]) -> Member | None:
    with suppress(IndexError):
        return pending.pop()
    return None
