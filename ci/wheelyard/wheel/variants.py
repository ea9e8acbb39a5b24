"""Describes the variants within a wheel, for the audit and for further merges."""

import msgspec
from msgspec.structs import replace

from wheelyard.errors import DamagedError
from wheelyard.plan.cpu import level_rank
from wheelyard.wheel.metadata import with_stem

VARIANTS = "wheelyard-variants.json"


class Part(msgspec.Struct, frozen=True, kw_only=True):
    """Describes one of the builds that a wheel was merged from."""

    label: str | None
    target: str | None
    """The label or the binaries give this. It is like `cu12` if only a major version is known."""
    torch: str | None
    """These are its conditions on torch. They are empty for any torch, None for none."""
    files: tuple[str, ...] = ()
    """These are its binaries, by their names in the merged wheel."""


class Variant(msgspec.Struct, frozen=True, kw_only=True):
    file: str
    part: int | None = None
    cpu: str | None = None


class Variants(msgspec.Struct, frozen=True, kw_only=True):
    parts: tuple[Part, ...] = ()
    modules: dict[str, tuple[Variant, ...]] = {}
    """The key is the module's path without a suffix. Its loader is that path with `.py`."""

    @property
    def cpu_levels(self) -> dict[str, str]:
        """Maps files to levels. A file that several builds share must suit the lowest of them."""
        listed = [each for variants in self.modules.values() for each in variants]
        listed.sort(key=lambda each: -level_rank(each.cpu or ""))
        return {each.file: each.cpu for each in listed if each.cpu}

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self))


def read_variants(content: bytes | None, stem: str) -> Variants:
    """`stem` is that of the wheel's .data folder, which a new label renames."""
    try:
        found = Variants() if content is None else msgspec.json.decode(content, type=Variants)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DamagedError(f"Its {VARIANTS} is malformed: {error}") from None
    return Variants(
        parts=tuple(
            replace(each, files=tuple(with_stem(name, stem) for name in each.files))
            for each in found.parts
        ),
        modules={
            with_stem(module, stem): tuple(
                replace(each, file=with_stem(each.file, stem)) for each in variants
            )
            for module, variants in found.modules.items()
        },
    )
