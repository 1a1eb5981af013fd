"""The files of the running foldpack, and a wheel of them for Dataflow's workers to install.

It's made from the files that are imported, since an installed package has no setup.py to build
from, and a checkout's changes must reach the workers too.
"""

import base64
import contextlib
import hashlib
import importlib
import re
import zipfile
from importlib import metadata
from pathlib import Path

import foldpack
from foldpack.records.images import libraries

# In a checkout these lie side by side, and in an installed package the first holds the others.
_LAYERS = ("foldpack", "foldpack.transforms", "foldpack.planning", "foldpack.records")
_WHEEL = "Wheel-Version: 1.0\nGenerator: foldpack\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def requirements(finds_edited: bool = False) -> list[str]:
    """foldpack's own, without its extras, and with this machine's image libraries."""
    # A suffix such as +local names a build that no index has.
    pins = {name: f"{name}=={found.partition('+')[0]}" for name, found in libraries().items()}
    declared = (line for line in metadata.requires("foldpack") or () if "extra ==" not in line)
    by_name = {re.split(r"[^\w.-]", line)[0].lower(): line for line in declared}
    # A table's ids may be s3:// paths too, so the workers get the extra if this machine has it.
    with contextlib.suppress(metadata.PackageNotFoundError):
        by_name["boto3"] = f"boto3>={metadata.version('boto3')}"
    if finds_edited:  # any of several distributions may have given this machine each module
        for name, module in (("opencv-python-headless", "cv2"), ("faiss-cpu", "faiss")):
            found = metadata.version(metadata.packages_distributions()[module][0])
            pins[name] = f"{name}=={found}"
        by_name |= {name: name for name in ("huggingface-hub", "safetensors")}  # for audit --model
    return sorted((by_name | pins).values())


def sources() -> dict[str, bytes]:
    """By their names in a wheel, in order."""
    found = {}
    for layer in _LAYERS:
        folder = Path(importlib.import_module(layer).__path__[0])
        for file in folder.rglob("*"):
            parts = file.relative_to(folder).parts
            if file.is_file() and not any(part.startswith((".", "__pycache__")) for part in parts):
                found["/".join((*layer.split("."), *parts))] = file.read_bytes()
    return dict(sorted(found.items()))


def build_wheel(folder: Path, finds_edited: bool = False) -> Path:
    version = foldpack.__version__
    info = f"foldpack-{version}.dist-info"
    header = f"Metadata-Version: 2.1\nName: foldpack\nVersion: {version}\n"
    needs = "".join(f"Requires-Dist: {line}\n" for line in requirements(finds_edited))
    files = sources()
    files[f"{info}/METADATA"] = (header + needs).encode()
    files[f"{info}/WHEEL"] = _WHEEL.encode()
    record = ""
    for name, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        record += f"{name},sha256={digest},{len(data)}\n"
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()
    path = folder / f"foldpack-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)  # its date is fixed, so equal code gives an equal wheel
            entry.external_attr = 0o100644 << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return path
