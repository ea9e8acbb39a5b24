"""Wheels put together by hand, right or wrong in chosen ways."""

import base64
import hashlib
import zipfile

from wheelyard.audit.expectations import Expectations
from wheelyard.audit.wheel import audit_wheel
from wheelyard.plan.archs import parse_arch

TAG = "cp312-cp312-manylinux_2_28_x86_64"


def wheel_files(files, project="tiny", version="1.0", tag=TAG, requires=(), headers=""):
    info = f"{project}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {project}\nVersion: {version}\n"
    metadata += "".join(f"Requires-Dist: {each}\n" for each in requires) + headers
    defaults = {
        f"{info}/METADATA": metadata,
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
    }
    content = {
        name.replace("INFO/", f"{info}/"): data.encode() if isinstance(data, str) else data
        for name, data in (defaults | files).items()
    }
    content = {name: data for name, data in content.items() if data is not None}
    rows = [
        f"{name},sha256={base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode()[:-1]},"
        f"{len(data)}\n"
        for name, data in content.items()
    ]
    return {f"{info}/RECORD": "".join([*rows, f"{info}/RECORD,,\n"]).encode()} | content


def write_zip(path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return path


def make_wheel(folder, files=None, project="tiny", version="1.0", tag=TAG, **metadata):
    """`INFO/` in a name stands for the .dist-info folder, and None leaves a file out."""
    folder.mkdir(parents=True, exist_ok=True)
    content = wheel_files(files or {}, project, version, tag, **metadata)
    return write_zip(folder / f"{project}-{version}-{tag}.whl", content)


def stand_in_torch(index, flavour, cuda, cxx11_abi, release="2.6.0"):
    """Adds a torch that only describes itself to an index."""
    version, folder = f"{release}+{flavour}", index / flavour / "torch"
    name, info = f"torch-{version}-py3-none-any.whl", f"torch-{version}.dist-info"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "index.html").open("a") as page:
        page.write(f'<a href="{name}">{name}</a>')
    files = {
        "torch/__init__.py": f"from . import version\n__version__ = {version!r}\n"
        f"def compiled_with_cxx11_abi(): return {cxx11_abi}",
        "torch/version.py": f"__version__ = {version!r}\ncuda = {cuda!r}",
        "torch/utils/cpp_extension.py": "",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    with zipfile.ZipFile(folder / name, "w") as wheel:
        for member, text in files.items():
            wheel.writestr(member, text)


def findings(wheel, archs="", **wanted):
    """The messages of each code, with their files."""
    expectations = Expectations(archs=[*map(parse_arch, archs.split())], **wanted)
    found = {}
    for each in audit_wheel(wheel, expectations).findings:
        found[str(each.code)] = f"{found.get(str(each.code), '')}{each.file}: {each.message}\n"
    return found


def only(code, wheel, archs="", **wanted):
    found = findings(wheel, archs, **wanted)
    assert list(found) == [code], found
    return found[code]
