"""How gcc and hipcc are asked to preprocess and to compile."""

import os
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from wheelyard import process
from wheelyard.compiler.budget import job_slot
from wheelyard.compiler.command import COMPILE, HIP_ARCH, HOST_COMPILER, Compile, for_host
from wheelyard.compiler.config import NESTED, LauncherConfig, digest_of
from wheelyard.compiler.depfile import read_depfile
from wheelyard.compiler.preprocessed import Preprocessed, Text
from wheelyard.process import Finished

# Compilers grow by gigabytes, and spend a fifth less time if malloc does that in large pages.
_TUNING = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=0x4000000"}
_INCLUDES_FILE = re.compile(r"(?i)\.(incbin|include)\b")
_ADJACENT_STRINGS = re.compile(r'"(\s|\n#.*)*"')


@dataclass(frozen=True)
class Pass:
    """One run of the preprocessor. A file has one for the CPU, and one for each GPU."""

    words: list[str]
    """Without the source and the output."""
    output: Path
    is_for_gpu: bool = False


@dataclass
class Driver:
    """Runs the compiler on the source file, as the build asked."""

    config: LauncherConfig
    command: Compile
    scratch: Path
    env: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        self.env = {**_TUNING, **os.environ, "TMPDIR": str(self.scratch), NESTED: "1"}

    @cached_property
    def digest(self) -> str:
        """The same for one command in any build folder, and for any Python."""
        config, command = self.config, self.command
        # A macro's value reaches the object as it is, whatever path it holds.
        flags = [
            word if flag.name == "-D" else config.stable(word)
            for flag in command.flags
            for word in flag.words
        ]
        # With the place of the build folder, since relative paths can lead out of it.
        places = [os.getcwd(), os.path.dirname(config.roots.get("out", "")), command.source]
        return digest_of([command.tool, [*map(config.stable, places)], flags])

    def words(self, *, without: Sequence[str] = ()) -> list[str]:
        """Returns the command without its files, and with flags that keep paths out of objects."""
        config, tool = self.config, self.command.tool
        words = [config.tools[tool]]
        if tool == "nvcc" and not self.command.values(HOST_COMPILER):
            words += ["-ccbin", config.tools["g++"]]
        words += config.hip_flags * (tool == "hipcc") + self.command.words(without=without)
        words += [f"-cuid={self.digest[:16]}"] * (tool == "hipcc")  # or it is made from the paths
        host = [f"-frandom-seed={self.digest[:16]}"]
        if not config.real_paths:
            # gcc takes the last prefix that matches.
            folders = sorted(config.roots.values(), key=len)
            host += [f"-ffile-prefix-map={each}={config.stable(each)}" for each in folders]
            host += [f"-ffile-prefix-map={self.scratch}=/build/scratch"]
        return words + for_host(tool, *host)

    def slot(self) -> AbstractContextManager[None]:
        return job_slot(Path(self.config.locks), self.config.jobs)

    def run(self, words: Sequence[str | Path]) -> Finished:
        with self.slot():
            finished = process.attempt(words, env=self.env)
        killed = f"{Path(words[0]).name} was killed\n" * (finished.status < 0)
        return Finished(finished.status, finished.output + killed)

    def compile_source(self, *more: str) -> tuple[Finished, list[str]]:
        """Returns with the compiler's own list of what it read."""
        depfile, command = self.scratch / "compiled.d", self.command
        files = ["-MD", "-MF", str(depfile), command.source, "-o", command.output]
        finished = self.run([*self.words(), *more, *files])
        # With -Wp,-MD the list goes elsewhere.
        return finished, read_depfile(depfile) if depfile.exists() and not finished.status else []


class CachingDriver(Driver):
    """Also shows the text that the compiler would parse."""

    takes_text = False
    """Whether even the whole text is compiled in place of the source file."""

    @property
    def can_narrow(self) -> bool:
        return False

    @cached_property
    def passes(self) -> list[Pass]:
        return [Pass([*self.words(without=[*COMPILE]), "-E"], self.scratch / "unit.ii")]

    @property
    def settings(self) -> object:
        """What decides the object, beside the text and `digest`."""
        return [os.environ.get(name) for name in ("COMPILER_PATH", "GCC_EXEC_PREFIX")]

    @property
    def question(self) -> list[str]:
        """A command that preprocesses nothing, with the real one's search path."""
        empty = self.scratch / f"empty{Path(self.command.source).suffix}"
        empty.touch()
        return [*self.passes[0].words, str(empty), "-o", os.devnull]

    def marked_name(self, file: str, each: Pass) -> str:
        return self.config.stable(file)

    def compile(self, texts: Sequence[Text] | None) -> Finished:
        """Compiles the text of each pass, or with None the source file."""
        raise NotImplementedError

    def assembler_input(self, units: Sequence[Preprocessed]) -> str | None:
        """Returns a file that the last compilation's assembler read, which no pass shows."""
        marked = {os.path.basename(self.command.source)}
        names = read_depfile(self._assembled) if self._assembled.exists() else []
        others = (name for name in names if not name.startswith(str(self.scratch)))
        # It also lists the name that `.file` gives to the object.
        return next((name for name in others if name not in marked and os.path.isfile(name)), None)

    @property
    def _assembled(self) -> Path:
        return self.scratch / "assembled.d"

    @property
    def listing_flag(self) -> str:
        return f"-Wa,--MD,{self._assembled}"


class Gcc(CachingDriver):
    @property
    def can_narrow(self) -> bool:
        # `-Xpreprocessor -fopenmp` reaches gcc's compiler too, but only for a source file.
        passed = [
            word
            for each in self.command.words()
            if each.startswith("-Wp,")
            for word in each.split(",")[1:]
        ]
        if any(
            re.match("-[^DUIi]", word) for word in passed + self.command.values(["-Xpreprocessor"])
        ):
            return False
        language = [self.command.source, *self.command.values(["-x"])][-1]
        return language == "c++" or (
            language == self.command.source and not language.endswith(".c")
        )

    def compile(self, texts: Sequence[Text] | None) -> Finished:
        if texts is None:
            return self.compile_source(self.listing_flag)[0]
        path = self.passes[0].output
        path.write_bytes(texts[0].encode(self.config.real))  # so that its messages can show lines
        files = ["-x", "c++-cpp-output", str(path), "-o", self.command.output]
        return self.run([*self.words(), self.listing_flag, *files])


class Hipcc(CachingDriver):
    @cached_property
    def passes(self) -> list[Pass]:
        words = [*self.words(without=[*COMPILE, *HIP_ARCH]), "-E"]
        archs = [each for value in self.command.values(HIP_ARCH) for each in value.split(",")]
        flags = [f"--offload-arch={each}" for each in archs]
        sides = [
            ["--offload-host-only", *flags],
            *(["--offload-device-only", each] for each in flags),
        ]
        return [
            Pass(words + side, self.scratch / f"{number}.ii") for number, side in enumerate(sides)
        ]

    @property
    def settings(self) -> object:
        names = sorted(name for name in os.environ if re.match(r"HIP|DEVICE_LIB_PATH", name))
        return [super().settings, *((name, self.config.stable(os.environ[name])) for name in names)]

    def compile(self, texts: Sequence[Text] | None) -> Finished:
        return self.compile_source()[0]

    def assembler_input(self, units: Sequence[Preprocessed]) -> str | None:
        """clang's assembler lists nothing, so its directives are looked for in the text."""
        for file, text in (part for unit in units for part in unit.parts):
            if "asm" in text and _INCLUDES_FILE.search(_ADJACENT_STRINGS.sub("", text)):
                return f"a file that {os.path.basename(file)} names"
        return None
