"""Every setting of `[tool.wheelyard]`, declared once. docs/settings.md explains them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct


class Table(Struct, rename="kebab", frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class TorchRow(Table, frozen=True, kw_only=True):
    python: list[str] | None = None
    targets: list[str] | None = None
    pypi: str | None = None
    archs: dict[str, list[str]] = {}
    build_requires: list[str] = []


class CudaRow(Table, frozen=True, kw_only=True):
    newest_gcc: int | None = None
    oldest_arch: str | None = None
    newest_arch: str | None = None
    family_archs: bool = True
    archs: list[str] = []
    on_conda_forge: bool = True
    ptx: Annotated[str, Meta(pattern=r"^\d+\.\d+$")] | None = None
    driver: int | None = None


class RocmRow(Table, frozen=True, kw_only=True):
    archs: list[str] = []


class Compatibility(Table, frozen=True, kw_only=True):
    torch: dict[str, TorchRow] = {}
    cuda: dict[str, CudaRow] = {}
    rocm: dict[str, RocmRow] = {}


class Waiver(Table, frozen=True, kw_only=True):
    code: str
    file: str
    reason: Annotated[str, Meta(pattern=r"\S")]


class OnlyFor(Table, frozen=True, kw_only=True):
    archs: list[str]
    file: str = "*"
    kernels: str = "*"


class Options(Table, frozen=True, kw_only=True):
    """Settings of the project that a target can add to (lists, tables) or replace."""

    env: dict[str, str] = {}
    config_settings: dict[str, str] = {}
    build_requires: list[str] = []
    toolchain_packages: list[str] = []
    repair_exclude: list[str] = []
    waive: list[Waiver] = []
    only_for: list[OnlyFor] = []
    cpu_levels: dict[str, list[str]] = {}
    runners: dict[str, str] = {}
    builder: Literal["local", "cibuildwheel"] | None = None
    torch_index: str | None = None
    static_cudart: bool | None = None
    gcc: Annotated[int, Meta(ge=9)] | None = None
    test_command: str | None = None
    test_requires: list[str] = []
    test_sources: list[str] = []
    test_needs_gpu: bool | None = None
    test_shards: Annotated[int, Meta(ge=1, le=256)] | None = None
    test_runners: dict[str, str] = {}
    test_compilers: bool | None = None
    fail_on_jit_miss: bool | None = None


class TargetSettings(Options, frozen=True, kw_only=True):
    torch: list[str]
    python: list[str] | None = None
    archs: list[str] | None = None
    platforms: list[str] | None = None
    toolkit: str | None = None
    image: str | None = None


class PackageSettings(Table, frozen=True, kw_only=True):
    path: str
    kind: Literal["pure", "toolchain", "cells"] = "pure"
    target: str | None = None
    sdist: bool = True
    publish: list[str] | None = None
    version_file: str | None = None
    version_env: str | None = None


class DestinationSettings(Table, frozen=True, kw_only=True):
    kind: Literal["folder", "github", "pypi"] | None = None
    path: str | None = None
    repository: str | None = None
    url: str | None = None
    index_url: str | None = None
    username: str | None = None
    size_limit: Annotated[int, Meta(gt=0)] | None = None


class MergeSettings(Table, frozen=True, kw_only=True):
    targets: list[str]
    torch: list[str] | None = None


class IndexSettings(Table, frozen=True, kw_only=True):
    path: str | None = None
    git: str | None = None
    branch: str = "gh-pages"
    url: str | None = None


class Settings(Options, frozen=True, kw_only=True):
    python: list[str] = []
    platforms: list[str] = []
    targets: dict[str, TargetSettings] = {}
    default_target: str | None = None
    submodules: list[str] | None = None
    plain: bool = False
    memory_per_job: Annotated[float, Meta(gt=0)] = 3.0
    compatibility: Compatibility = Compatibility()
    kind: Literal["pure", "cells"] = "cells"
    sdist: bool = True
    publish: list[str] | None = None
    version_file: str | None = None
    version_env: str | None = None
    keep_nightlies: Annotated[int, Meta(ge=1)] | None = None
    changelog: str | None = None
    release_on_version_change: bool = False
    remote: str | None = None
    merge: list[MergeSettings] = []
    packages: dict[str, PackageSettings] = {}
    destinations: dict[str, DestinationSettings] = {}
    index: IndexSettings = IndexSettings()
