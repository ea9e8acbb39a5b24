"""One source file's way to its object: from the cache, narrowed, or compiled as asked."""

import gc
import hashlib
import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Literal

from filelock import FileLock

from wheelyard.compiler.command import HIP_ARCH, HOST_COMPILER, Compile
from wheelyard.compiler.config import LauncherConfig, absolute, digest_of
from wheelyard.compiler.drivers import CachingDriver, Driver, Gcc, Hipcc, Pass
from wheelyard.compiler.inputs import Found, Inputs
from wheelyard.compiler.nvcc import Nvcc
from wheelyard.compiler.preprocessed import Preprocessed, Text
from wheelyard.compiler.records import Records
from wheelyard.compiler.store import ObjectStore, Stored
from wheelyard.process import Finished

# Before gcc 14, these change macros such as __AVX2__ when it compiles, but not under -E.
_CHANGES_MACROS = re.compile(r"\n#pragma GCC (target|optimize)")
_NARROWED = "narrowed"
_FIRST_ERROR = re.compile(r"\berror[^:\n]*: (.{,100})")


@dataclass(frozen=True)
class Result:
    outcome: Literal["hit", "compiled", "failed"]
    messages: str
    inputs: list[str]
    note: str = ""


def compile_file(config: LauncherConfig, command: Compile, scratch: Path) -> Result:
    if config.plain and config.comparing:  # what the shortcuts are held to
        return _as_asked(Driver(config, command, scratch), "untouched")
    if flag := command.uncacheable_flag:
        return _as_asked(Driver(config, command, scratch), f"not cached: {flag}")
    driver = {"nvcc": Nvcc, "hipcc": Hipcc}.get(command.tool, Gcc)(config, command, scratch)
    if isinstance(driver, Nvcc) and not driver.list_steps():
        return _as_asked(Driver(config, command, scratch), "not cached: nvcc's steps are unknown")
    gc.disable()  # which would go over every declaration many times, and free nothing
    return _Compilation(driver).run()


def _as_asked(driver: Driver, note: str) -> Result:
    finished, read = driver.compile_source()
    return _result(finished, read, note)


def _result(finished: Finished, read: Iterable[str], note: str) -> Result:
    outcome: Literal["failed", "compiled"] = "failed" if finished.status else "compiled"
    return Result(outcome, finished.output, list(dict.fromkeys(map(absolute, read))), note)


@dataclass
class _Compilation:
    driver: CachingDriver
    messages: str = ""
    """The preprocessor's."""

    def __post_init__(self) -> None:
        self.config, self.command = self.driver.config, self.driver.command
        self.store = ObjectStore(self.config, self.driver.scratch)
        # By the file system's clock, which may lag behind the process's.
        self.started_ns = self.driver.scratch.stat().st_ctime_ns

    def run(self) -> Result:
        if reason := self._uncacheable():
            return self._uncached(reason)
        if not (inputs := Inputs.of(self.config, self.driver.question, self.driver.env)):
            return self._uncached("its search path is unknown")
        records = Records(self.store, digest_of(["records", self._command_key]), inputs)
        if match := records.matching():
            record, found = match
            if hit := self._fetch(record.object_key, found):
                return replace(hit, messages=record.messages + hit.messages)
        if not self._units:
            return self._uncached("it could not be preprocessed")
        inputs.forget()
        found = inputs.found(inputs.lookups(self._units))
        if reason := found.objection(self.started_ns) or self._changes_macros():
            return self._uncached(reason)
        result, key = self._compile_narrowest(inputs, found)
        # A compiler that reads the source file repeats what the preprocessor said.
        before = self.messages * (self.driver.takes_text or result.note == _NARROWED)
        if key and found.is_complete(self._units, self.driver.passes[0].words):
            records.add(found, key, before)
        return replace(result, messages=before + result.messages)

    def _uncacheable(self) -> str | None:
        if self.config.plain:
            return "shortcuts are off"
        if other := self.command.values(HOST_COMPILER):
            return f"it uses the host compiler {other[-1]}"
        if self.command.tool == "hipcc" and not self.command.values(HIP_ARCH):
            return "it takes its architectures from this machine"
        return None

    def _changes_macros(self) -> str | None:
        for file, text in self._units[0].parts if self.command.tool != "hipcc" else ():
            if (found := _CHANGES_MACROS.search(text)) and not self.config.is_provided(file):
                return f"{Path(file).name} has {found[0].strip()}"
        return None

    def _uncached(self, reason: str) -> Result:
        note = f"not cached: {reason}"
        if not self.driver.takes_text:
            return _as_asked(self.driver, note)
        if not self._units:
            return Result("failed", self.messages, [], note)
        finished = self.driver.compile([unit.render() for unit in self._units])
        read = sorted(file for unit in self._units for file in unit.files)
        return _result(Finished(finished.status, self.messages + finished.output), read, note)

    @cached_property
    def _command_key(self) -> str:
        config, driver = self.config, self.driver
        folder = config.work if config.real_paths else None
        return digest_of([config.identity, folder, driver.digest, driver.settings])

    @cached_property
    def _units(self) -> list[Preprocessed]:
        """The text of each pass, or none if one fails."""
        passes = self.driver.passes
        with ThreadPoolExecutor(len(passes)) as pool:
            results = list(pool.map(self._preprocess, passes))
        self.messages = "".join(dict.fromkeys(each.output for each in results))
        if any(each.status for each in results):
            return []
        return [
            Preprocessed.read(each.output, partial(self.driver.marked_name, each=each))
            for each in passes
        ]

    def _preprocess(self, each: Pass) -> Finished:
        return self.driver.run([*each.words, "-dI", self.command.source, "-o", each.output])

    def _compile_narrowest(self, inputs: Inputs, found: Found) -> tuple[Result, str | None]:
        """Returns with the key that the object is stored under, if it is."""
        note = ""
        if texts := self._narrowed():
            result, key = self._compile(texts, _NARROWED, found)
            if result.outcome != "failed":
                return result, key
            error = _FIRST_ERROR.search(result.messages)
            note = f"not narrowed: {error[1] if error else 'it failed to compile'}"
        whole = [unit.render() for unit in self._units]
        result, key = self._compile(whole, note, found, None if self.driver.takes_text else inputs)
        return replace(result, note="") if result.outcome == "failed" else result, key

    def _narrowed(self) -> list[Text] | None:
        uses_torch = "torch" in map(self.config.root_of, self._units[0].files)
        if not uses_torch or not self.driver.can_narrow:
            return None
        from wheelyard.compiler.narrow.narrowing import narrow

        for_gpu = (each.is_for_gpu for each in self.driver.passes)
        return narrow(self.config, list(zip(self._units, for_gpu, strict=True)))

    def _compile(
        self, texts: Sequence[Text], note: str, found: Found, source: Inputs | None = None
    ) -> tuple[Result, str | None]:
        """With `source`, the compiler reads the files again, so they go in the key too."""
        digests = [hashlib.sha256(text.encode()).hexdigest() for text in texts]
        key = digest_of([self._command_key, digests, found.digest if source else None])
        # Another cell may be compiling this very object. Wait for it, then look.
        with FileLock(Path(self.config.locks, f"object-{key[:3]}")):
            if hit := self._fetch(key, found):
                return replace(hit, note=note), key
            finished = self.driver.compile(None if source else texts)
            if finished.status:
                return _result(finished, [], note), None
            if reason := self._unkeyed_input(found, source):
                return _result(finished, found.files, f"not cached: {reason}"), None
            self.store.keep(key, Stored(Path(self.command.output).read_bytes(), finished.output))
            return _result(finished, found.files, note), key

    def _unkeyed_input(self, found: Found, source: Inputs | None) -> str | None:
        if other := self.driver.assembler_input(self._units):
            return f"its assembler reads {other}"
        if source:
            source.forget()
            if (now := source.found(found.lookups)).files != found.files:
                return now.objection(self.started_ns) or "a header went during the compilation"
        return None

    def _fetch(self, key: str, found: Found) -> Result | None:
        if not (stored := self.store.fetch(key)):
            return None
        Path(self.command.output).unlink(missing_ok=True)
        Path(self.command.output).write_bytes(stored.content)
        return replace(_result(Finished(0, stored.messages), found.files, ""), outcome="hit")
