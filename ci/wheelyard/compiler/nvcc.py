"""Runs the steps that nvcc lists for a file, so that each can be given its text and a job slot.

That also keeps the build folder out of the object, for which nvcc has no -ffile-prefix-map.
"""

import itertools
import os
import re
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from wheelyard import process
from wheelyard.compiler.command import HOST_COMPILER
from wheelyard.compiler.config import absolute
from wheelyard.compiler.drivers import CachingDriver, Pass
from wheelyard.compiler.module_ids import module_id
from wheelyard.compiler.narrow.excerpts import LEFT_OUT
from wheelyard.compiler.preprocessed import Text
from wheelyard.process import Finished

NVCC_VARIABLES = (
    *("INCLUDES", "SYSTEM_INCLUDES", "LIBRARIES", "CUDAFE_FLAGS", "NVVM_FLAGS", "OCG_FLAGS"),
    *("PTXAS_FLAGS", "NVCC_CCBIN"),
)
_ASSIGNMENT = re.compile(r"(?s)(\w+)=(.*)")
_END_OF_STEP = "wheelyard-end-of-step"


@dataclass
class Nvcc(CachingDriver):
    steps: list[list[str]] = field(default_factory=list)
    """Those after preprocessing. The last makes the object."""
    warnings: str = ""
    _passes: list[Pass] = field(default_factory=list)

    takes_text = True

    def list_steps(self) -> bool:
        """Returns False if nvcc refuses the command, or lists steps of an unknown kind."""
        # Kept files have fixed names; nvcc's own hold the process ID, which gcc records.
        keep = ["--dryrun", "--keep", f"--keep-dir={self.scratch}"]
        words = [*self.words(), *keep, self.command.source, "-o", self.command.output]
        listed = process.attempt(words, env=self.env)
        self.warnings, *lines = re.split(r"(?m)^#\$ ", listed.output)
        lines = [line.removesuffix("\n") for line in lines]
        if listed.status or any("\n" in line for line in lines):
            return False
        env = self.env | {each[1]: each[2] for each in map(_ASSIGNMENT.match, lines) if each}
        # nvcc gives each line to a shell, so a shell says what its words are.
        commands = [line for line in lines if not _ASSIGNMENT.match(line)]
        script = "\n".join(f"printf '%s\\0' {line} {_END_OF_STEP}" for line in commands)
        (self.scratch / "steps.sh").write_bytes(os.fsencode(script))
        split = process.attempt(["sh", "-e", self.scratch / "steps.sh"], env=env)
        for step in (each.split("\0") for each in split.output.split(f"\0{_END_OF_STEP}\0")[:-1]):
            if "-E" in step and step[-3:-1] == [self.command.source, "-o"]:
                is_for_gpu = any(word.startswith("-D__CUDA_ARCH__=") for word in step)
                self._passes.append(Pass(step[:-3], Path(step[-1]), is_for_gpu))
            else:
                self.steps.append(step)
        is_whole = len(self._passes) + len(self.steps) == len(commands)
        if not is_whole or not self._passes or self.steps[-1][-1:] != [self.command.output]:
            return False
        self.env = env
        return not any("-E" in step or self._reads_source(step) for step in self.steps)

    def _reads_source(self, step: list[str]) -> bool:
        return any(
            word == self.command.source and not previous.startswith("--orig_src_")
            for previous, word in itertools.pairwise(step)
        )

    @property
    def can_narrow(self) -> bool:
        return True

    @cached_property
    def passes(self) -> list[Pass]:
        return self._passes

    @property
    def settings(self) -> object:
        """The steps show what nvcc has made of its variables."""
        steps = [*(each.words for each in self.passes), *self.steps[:-1], self.steps[-1][:-1]]
        text = "\n".join(map("\0".join, steps)).replace(str(self.scratch), "")
        return [super().settings, self.config.stable(text)]

    @property
    def question(self) -> list[str]:
        """Without a file of that name, the search path is shown before any time is spent."""
        return [*super().question, "-imacros", os.devnull + "/stop"]

    def marked_name(self, file: str, each: Pass) -> str:
        """For `-lineinfo`, cicc would complete a relative path with the build folder."""
        is_file = each.is_for_gpu and not file.startswith(("<", "/"))
        return self.config.stable(absolute(file) if is_file else file)

    def compile(self, texts: Sequence[Text] | None) -> Finished:
        """Architectures run side by side whenever a slot is free."""
        assert texts
        for each, text in zip(self.passes, texts, strict=True):
            each.output.write_bytes(
                text.encode(self.config.real if self.config.real_paths else None)
            )
        *steps, last = map(self._with_stable_names, self.steps)
        started: list[tuple[set[str], Future[Finished]]] = []
        with ThreadPoolExecutor(len(steps)) as pool:
            for step in steps:
                files = self._files_of(step)
                before = [future for made, future in started if made & files]
                started.append((files, pool.submit(self._run_after, before, step)))
        results = [future.result() for _, future in started]
        if not any(each.status for each in results):
            listing = [self.listing_flag] * (not self.command.values(HOST_COMPILER))  # GNU's alone
            results.append(self._hidden_body() or self.run([*last, *listing]))
        # Each architecture says the same.
        results = [each for each in results if each.status and each.output][:1] or results
        output = "".join(dict.fromkeys([self.warnings, *(each.output for each in results)]))
        return Finished(any(each.status for each in results), output)

    def _run_after(self, before: list[Future[Finished]], step: list[str]) -> Finished:
        return Finished(1, "") if any(each.result().status for each in before) else self.run(step)

    def _files_of(self, step: list[str]) -> set[str]:
        """Steps that name one file run in nvcc's order."""
        files = set(re.findall(rf"{re.escape(str(self.scratch))}/[^\0]*", "\0".join(step)))
        is_written_before = not self.config.real_paths
        return {name for name in files if not (is_written_before and name.endswith(".module_id"))}

    def _with_stable_names(self, step: list[str]) -> list[str]:
        if self.config.real_paths:
            return step
        result = []
        for previous, word in zip(["", *step], step, strict=False):
            if previous == "--module_id_file_name":
                Path(word).write_text(module_id(self.command.source, self.digest))
            elif previous.startswith("--orig_src_") or word.startswith("--ident="):
                word = self.config.stable(word)
            if word != "--gen_module_id_file":
                result.append(word)
        return result

    def _hidden_body(self) -> Finished | None:
        """ptxas refuses such code too, but it does not see all PTX, nor what is linked later."""
        if any(LEFT_OUT.encode() in path.read_bytes() for path in self.scratch.glob("*.ptx")):
            return Finished(1, "error: GPU code calls a function whose body was hidden\n")
        return None
