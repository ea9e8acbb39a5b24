"""One source file's way to its object: from the cache, narrowed, or compiled as asked."""

import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import FileLock

from wheelyard import process
from wheelyard.compiler import keys, stages
from wheelyard.compiler.budget import job_slot
from wheelyard.compiler.command import ARCH, COMPILE, HIP_ARCH, HOST_COMPILER, Compile
from wheelyard.compiler.config import NESTED, LauncherConfig, absolute
from wheelyard.compiler.depfile import read_depfile
from wheelyard.compiler.narrowing import BINDING, Unit
from wheelyard.compiler.overlays import overlays_for
from wheelyard.compiler.preprocessed import Preprocessed
from wheelyard.compiler.store import Built, ObjectStore


@dataclass(frozen=True)
class Result:
    outcome: Literal["hit", "compiled", "failed"]
    built: Built
    note: str = ""


@dataclass(frozen=True)
class Compilation:
    config: LauncherConfig
    command: Compile
    scratch: Path

    def run(self) -> Result:
        reason = "shortcuts are off" if self.config.plain else self._uncacheable()
        if reason:
            with self._slot():
                return self._compile(f"not cached: {reason}")
        store = ObjectStore(self.config, self.scratch, keys.cache_key(self.config, self.command))
        # Another cell may be compiling this very object. Wait for it, then look.
        with self._object_lock(store.key):
            if built := store.fetch(self.command.output):
                return Result("hit", built)
            started = time.time_ns()
            with self._slot():
                result = self._compile_narrowest()
            if result.outcome == "failed":
                return result
            if reason := keys.unsafe_to_keep(self.config, result.built.inputs, started):
                return Result("compiled", result.built, f"not cached: {reason}")
            store.keep(self.command.output, result.built)
            return result

    def _uncacheable(self) -> str | None:
        if other := self.command.values(HOST_COMPILER):
            return f"it uses the host compiler {other[-1]}"
        if self.command.tool == "hipcc" and not self.command.values(HIP_ARCH):
            return "it takes its architectures from this machine"
        return self.command.uncacheable_flag

    @property
    def _is_binding(self) -> bool:
        source = Path(self.command.source)
        return source.is_file() and bool(BINDING.search(source.read_text(errors="replace")))

    def _object_lock(self, key: str) -> FileLock:
        # Each Python needs its own binding, so those do not wait for one another.
        folder = self.scratch if self._is_binding else Path(self.config.locks)
        return FileLock(folder / f"object-{key[:3]}")

    def _slot(self) -> AbstractContextManager[None]:
        return job_slot(Path(self.config.locks), self.config.jobs)

    def _compile_narrowest(self) -> Result:
        """A shortcut that fails to compile gives way to the next, and at last to the plain way."""
        if "torch" not in self.config.roots or self.command.tool == "hipcc":
            return self._compile("")
        full = self._preprocess()
        if not full or "torch" not in map(self.config.root_of, full.files):
            return self._compile("")
        unit, reason = Unit(full, self.config.is_provided), None
        hide, failures = self.command.tool == "nvcc", 0
        for overlay in overlays_for(unit):
            folder = overlay.write(Path(self.config.roots["narrowed"]))
            flags = (f"-I{folder}", *overlay.flags)
            narrowed = self._preprocess(*flags)
            note = f"narrowed to {overlay.title}" + (f": {reason}" if reason else "")
            reason = unit.objection(narrowed, str(folder)) if narrowed else "needs the whole header"
            if reason:
                continue
            result = self._compile(note, *flags, hide_bodies=hide and not failures)
            own = {name for name in result.built.inputs if not self.config.is_provided(name)}
            # A header that only the GPU pass includes has not been examined.
            if result.outcome == "compiled" and own <= unit.own_files:
                return result
            reason, failures = "could not be shown to mean the same", failures + 1
            if result.outcome == "compiled" or failures > 1:
                break
        note = f"not narrowed: {reason}" if reason else ""
        if hide and not failures:
            result = self._compile(note, hide_bodies=True)
            if result.outcome == "compiled":
                return result
        return self._compile(note)

    def _preprocess(self, *first: str) -> Preprocessed | None:
        """The host pass, with macro definitions. The real compilation reports any error."""
        output = self.scratch / "unit.ii"
        words = self._start(*first) + self.command.words(without=(*COMPILE, *ARCH))
        words += self._for_host("-dD", "-U__CUDA_ARCH__") + self._path_flags()
        finished = process.attempt([*words, "-E", self.command.source, "-o", output])
        return None if finished.status else Preprocessed.parse(output.read_text(errors="replace"))

    def _compile(self, note: str, *first: str, hide_bodies: bool = False) -> Result:
        depfile = self.scratch / "compiled.d"
        digest = keys.command_digest(self.config, self.command)
        words = self._start(*first) + self.command.words() + self._path_flags()
        words += self._for_host(f"-frandom-seed={digest[:16]}")
        words += ["-MD", "-MF", str(depfile), self.command.source, "-o", self.command.output]
        env = os.environ | {"TMPDIR": str(self.scratch), NESTED: "1"}
        if self.command.tool == "nvcc":
            threads = min(self.config.jobs, max(1, len(self.command.values(ARCH))))
            words += [f"--threads={threads}"]
            env[stages.OWN_SLOT] = str(self.scratch / "slot") if threads > 1 else ""
            if not self.command.uncacheable_flag:
                # Kept files have fixed names; nvcc's own hold the process ID, which gcc records.
                words += ["--keep", f"--keep-dir={self.scratch}"]
            if not self.config.real_paths:
                env[stages.MODULE_ID] = stages.module_id(self.command.source, digest)
                env[stages.HIDE_BODIES] = "1" * hide_bodies
        if self.command.tool == "hipcc":
            words += [f"-cuid={digest[:16]}"]  # which would be made from this build's paths
        finished = process.attempt(words, env=env)
        if finished.status:
            killed = f"{self.command.tool} was killed\n" if finished.status < 0 else ""
            return Result("failed", Built([], finished.output + killed), note)
        read = [*read_depfile(depfile), *self._hip_inputs(env)]
        # An overlay follows from the other inputs, and is not there when they are looked up.
        inputs = [
            name
            for name in dict.fromkeys(map(absolute, read))
            if self.config.root_of(name) != "narrowed"
        ]
        return Result("compiled", Built(inputs, finished.output), note)

    def _hip_inputs(self, env: dict[str, str]) -> Iterator[str]:
        """hipcc lists only what the host pass read, so each GPU's pass is asked for its own."""
        depfile = self.scratch / "device.d"
        words = self._start() + self.command.words(without=(*COMPILE, *HIP_ARCH))
        words += ["--offload-device-only", "-M", "-MF", str(depfile), self.command.source]
        archs = self.command.values(HIP_ARCH) if self.command.tool == "hipcc" else []
        for arch in (each for value in archs for each in value.split(",")):
            process.run([*words, f"--offload-arch={arch}"], "list a kernel's headers", env=env)
            yield from read_depfile(depfile)

    def _start(self, *first: str) -> list[str]:
        words = [self.config.tools[self.command.tool], *first]
        if self.command.tool == "nvcc" and not self.command.values(HOST_COMPILER):
            words += ["-ccbin", self.config.tools["g++"]]
        return words + self.config.hip_flags * (self.command.tool == "hipcc")

    def _path_flags(self) -> list[str]:
        if self.config.real_paths:
            return []
        # gcc takes the last prefix that matches.
        folders = sorted(self.config.roots.values(), key=len)
        flags = [f"-ffile-prefix-map={folder}={self.config.stable(folder)}" for folder in folders]
        return self._for_host(*flags, f"-ffile-prefix-map={self.scratch}=/build/scratch")

    def _for_host(self, *flags: str) -> list[str]:
        prefix = "-Xcompiler=" if self.command.tool == "nvcc" else ""
        return [prefix + flag for flag in flags]
