"""Every setting of `[tool.wheelyard]`, declared once.

docs/settings.md and the JSON Schema are made from these explanations. `Default:` ends one whose
default is no plain value.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct


class Table(Struct, rename="kebab", frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class TorchRow(Table, frozen=True, kw_only=True):
    python: list[str] | None = None
    """The Pythons that this torch is released for."""
    targets: list[str] | None = None
    """The targets that it is released for. `cpu`, MUSA and `xpu` are always allowed."""
    pypi: str | None = None
    """The target that PyPI's x86-64 build is."""
    archs: dict[str, list[str]] = {}
    """Default architectures by target, where they differ from the CUDA row's."""
    build_requires: list[str] = []
    """What its `cpp_extension` needs."""


class CudaRow(Table, frozen=True, kw_only=True):
    newest_gcc: int | None = None
    """The newest gcc that nvcc accepts."""
    oldest_arch: str | None = None
    """The oldest architecture that nvcc compiles for."""
    newest_arch: str | None = None
    """The newest one."""
    family_archs: bool = True
    """Whether it knows the suffix `f`."""
    archs: list[str] = []
    """Default architectures: those of torch's x86-64 builds for this CUDA."""
    on_conda_forge: bool = True
    """Whether its nvcc can be fetched."""
    ptx: Annotated[str, Meta(pattern=r"^\d+\.\d+$")] | None = None
    """The version of PTX that it writes."""
    driver: int | None = None
    """The oldest driver that compiles that PTX."""


class RocmRow(Table, frozen=True, kw_only=True):
    archs: list[str] = []
    """Default architectures."""


class Compatibility(Table, frozen=True, kw_only=True):
    torch: dict[str, TorchRow] = {}
    """A row for each minor version of torch."""
    cuda: dict[str, CudaRow] = {}
    """A row for each minor version of CUDA."""
    rocm: dict[str, RocmRow] = {}
    """A row for each minor version of ROCm."""


class Waiver(Table, frozen=True, kw_only=True):
    code: str
    """The finding's code."""
    file: str
    """A pattern for the files in the wheel."""
    reason: Annotated[str, Meta(pattern=r"\S")]
    """Shown with the finding."""


class OnlyFor(Table, frozen=True, kw_only=True):
    archs: list[str]
    """The architectures that this code is meant for."""
    file: str = "*"
    """A pattern for the files in the wheel."""
    kernels: str = "*"
    """A pattern for their kernels."""


class Options(Table, frozen=True, kw_only=True):
    """Settings of the project that a target can add to (lists, tables) or replace."""

    env: dict[str, str] = {}
    """Variables for the build, with [placeholders](#placeholders)."""
    pass_env: list[str] = []
    """Variables that builds and tests get although they look like
    [secrets](releasing.md#credentials), such as `"HF_TOKEN"`."""
    config_settings: dict[str, str] = {}
    """PEP 517 settings for the backend."""
    build_requires: list[str] = []
    """Python packages that the build needs but does not declare."""
    toolchain_packages: list[str] = []
    """conda-forge packages. Their programs, headers and libraries are found, and the libraries
    are bundled."""
    repair_exclude: list[str] = []
    """Patterns of library names that users provide, and that are not bundled."""
    waive: list[Waiver] = []
    """Findings of [the audit](audit.md#settings) to accept."""
    only_for: list[OnlyFor] = []
    """Code that is meant for [some architectures only](audit.md#settings)."""
    cpu_levels: dict[str, list[str]] = {}
    """For each module of the main package, the [CPU levels](variants.md#cpu-levels) to build."""
    runners: dict[str, str] = {}
    """For each platform, the label of its CI machines, such as `runners.linux-x86_64 = "big"`.
    Default: GitHub's"""
    builder: Literal["local", "cibuildwheel"] | None = None
    """`"local"` or `"cibuildwheel"`. Default: [By target](targets.md#builders)"""
    torch_index: str | None = None
    """`"pypi"`, `"pytorch"`, or the URL of an index, which may contain `{target}`.
    Default: [By target](toolchains.md#torch)"""
    static_cudart: bool | None = None
    """Links the CUDA runtime statically, and checks that nothing needs the shared one.
    Default: `false`"""
    gcc: Annotated[int, Meta(ge=9)] | None = None
    """gcc's major version. Default: 14, or the newest that nvcc accepts"""
    test_command: str | None = None
    """A shell command that [tests the installed wheels](testing.md). `""` turns it off for a
    target."""
    test_requires: list[str] = []
    """Python packages for it."""
    test_sources: list[str] = []
    """The files and folders that it gets. Default: `tests/` or `test/`"""
    test_needs_gpu: bool | None = None
    """Fails a GPU target's tests if there is no GPU, or if any are skipped for lack of one.
    Default: `false`"""
    test_shards: Annotated[int, Meta(ge=1, le=256)] | None = None
    """The number of [parts](testing.md#shards) that the tests run in. Default: `1`"""
    test_runners: dict[str, str] = {}
    """As `runners`, for the test jobs. Default: `runners`"""
    test_compilers: bool | None = None
    """Gives the tests the cell's gcc and CUDA toolkit. Default: As `fail-on-jit-miss`"""
    fail_on_jit_miss: bool | None = None
    """Stops a release whose tests [had to compile a module](testing.md#the-jit-cache-report).
    Default: `false`"""


class TargetSettings(Options, frozen=True, kw_only=True):
    torch: list[str]
    """Versions to build against, one for each minor. `"2.4"` means its newest patch. `[]` builds
    without torch."""
    python: list[str] | None = None
    """Replaces that list. Each torch must support all of them. Default: The project's"""
    archs: list[str] | None = None
    """Such as `"8.0"`, `"9.0a"`, `"12.0f"` or `"9.0+PTX"`; for ROCm, `"gfx942"`.
    Default: Those of that torch build"""
    platforms: list[str] | None = None
    """Replaces that list. Default: The project's"""
    toolkit: str | None = None
    """The folder of an installed CUDA or ROCm of the target's version. gcc is still fetched.
    Default: Fetched"""
    image: str | None = None
    """The container image for cibuildwheel. Default: [By target](targets.md#builders)"""


class PackageSettings(Table, frozen=True, kw_only=True):
    path: str
    """Its folder."""
    kind: Literal["pure", "toolchain", "cells"] = "pure"
    """[How it is built](packages.md): `"pure"`, `"toolchain"` or `"cells"`."""
    target: str | None = None
    """The target whose toolchain builds a `"toolchain"` package.
    Default: `default-target`, or the only one"""
    sdist: bool = True
    """Without one, its wheels are built in a copy of the whole checkout."""
    publish: list[str] | None = None
    """The names of its destinations. Default: All"""
    version_file: str | None = None
    """The file that holds its version, within its folder.
    Default: [Found](versions.md)"""
    version_env: str | None = None
    """A variable from which its build takes the shared version."""


class DestinationSettings(Table, frozen=True, kw_only=True):
    kind: Literal["folder", "github", "pypi"] | None = None
    """`"folder"`, `"github"` or `"pypi"`. Not needed for those names, nor for `testpypi`."""
    path: str | None = None
    """For a folder, its path. Default: `"releases"`"""
    repository: str | None = None
    """For GitHub, `"owner/name"`."""
    url: str | None = None
    """Where a folder is served, the API of a GitHub Enterprise server, or a private repository's
    address for uploads."""
    index_url: str | None = None
    """A private repository's simple index."""
    username: str | None = None
    """For PyPI or a private repository. Default: `TWINE_USERNAME`, or `__token__`"""
    size_limit: Annotated[int, Meta(gt=0)] | None = None
    """For those too, the largest file in MiB. Setting it also lifts the check of 10 GiB a
    project. Default: `100`"""


class MergeSettings(Table, frozen=True, kw_only=True):
    targets: list[str]
    """The targets whose builds become one wheel."""
    torch: list[str] | None = None
    """Only these versions of torch. Default: All"""


class IndexSettings(Table, frozen=True, kw_only=True):
    path: str | None = None
    """The index's folder. Default: The folder destination's, or the branch's root"""
    git: str | None = None
    """A remote's name, or a repository's URL. Without it, the index is a folder."""
    branch: str = "gh-pages"
    """Made if it does not exist."""
    url: str | None = None
    """Where users reach it, for the install commands."""


class Settings(Options, frozen=True, kw_only=True):
    python: list[str] = []
    """Such as `"3.12"` or `"3.14t"`. Each torch is built for those that it supports; one that no
    cell can use is an error."""
    platforms: list[str] = []
    """Of `"linux-x86_64"`, `"linux-aarch64"` and `"windows-x86_64"`.
    Default: Linux, on this machine's CPU"""
    targets: dict[str, TargetSettings] = {}
    """A table for each [target](#for-a-target), such as `cpu`, `cu128`, `musa43` or `xpu`.
    Quote a name with a dot: `targets."rocm6.4"`."""
    default_target: str | None = None
    """The flavour that an unlabelled wheel of this project is, and so the one that goes to PyPI."""
    submodules: list[str] | None = None
    """The git submodules that must be checked out. Default: All"""
    plain: bool = False
    """Turns off [all shortcuts](launcher.md)."""
    memory_per_job: Annotated[float, Meta(gt=0)] = 3.0
    """Gigabytes to [budget](launcher.md#parallel-jobs) for one compiler process."""
    compatibility: Compatibility = Compatibility()
    """Rows for the [tables below](#compatibility-tables)."""
    kind: Literal["pure", "cells"] = "cells"
    """`"pure"` if the main package has no native code."""
    sdist: bool = True
    """As [for a package](#for-a-package)."""
    publish: list[str] | None = None
    """As for a package. Default: All"""
    version_file: str | None = None
    """As for a package. Default: Found"""
    version_env: str | None = None
    """As for a package."""
    keep_nightlies: Annotated[int, Meta(ge=1)] | None = None
    """How many [nightlies](nightlies.md#retention) each target keeps. Default: All"""
    changelog: str | None = None
    """The file that `invoke bump` dates. Default: `CHANGELOG.md` and the like"""
    release_on_version_change: bool = False
    """Lets a new version on the main branch [start a release](ci.md)."""
    remote: str | None = None
    """The git remote that tags are pushed to. Default: `origin` with a GitHub destination"""
    merge: list[MergeSettings] = []
    """Tables of `targets`, and optionally `torch`, whose builds are [merged](variants.md)."""
    packages: dict[str, PackageSettings] = {}
    """A table for each [further package](#for-a-package), by its name."""
    destinations: dict[str, DestinationSettings] = {}
    """A table for each [destination](#for-a-destination). Default: The folder `releases/`"""
    index: IndexSettings = IndexSettings()
    """Where [the index](#for-the-index) lives."""
