"""Archives to convert, from a mapping of names to bytes."""

import io
import tarfile
import zipfile

KINDS = ("zip", "tar", "tar.gz")


def packed(kind, files, method=zipfile.ZIP_DEFLATED):
    """A name may be a ZipInfo or a TarInfo, for a member that is no plain file."""
    buffer = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(buffer, "w", method) as archive:
            for name, data in files.items():
                archive.writestr(name, data)
        return buffer.getvalue()
    with tarfile.open(fileobj=buffer, mode=f"w:{kind.partition('.')[2]}") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name) if isinstance(name, str) else name
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def link(kind, name, target):
    """One member, to add to the files."""
    if kind == "zip":
        entry = zipfile.ZipInfo(name)
        entry.external_attr = 0o120777 << 16
        return {entry: target.encode()}
    entry = tarfile.TarInfo(name)
    entry.type, entry.linkname = tarfile.SYMTYPE, target
    return {entry: b""}


def encrypted(data, name):
    """A zip whose directory marks one member as encrypted."""
    flags = data.rindex(name.encode()) - 38
    return data[:flags] + b"\x01" + data[flags + 1 :]
