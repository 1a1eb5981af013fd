"""Finding shards that the manifest doesn't list, which a glob would feed to a model."""

import re
import zlib
from collections.abc import Iterator

from foldpack.records import names, storage
from foldpack.records.errors import StorageError
from foldpack.records.format import framing
from foldpack.records.format.manifest import Manifest

_SHARD_NAME = re.compile(r"\.(tfrec|tfrecords?|records?)(\b|_)", re.IGNORECASE)
_COMPANIONS = (".idx", ".index", ".md5", ".sha256", ".txt", ".json")  # a user's own, of a shard


def stray_shards(folder: str, manifest: Manifest) -> Iterator[str]:
    """Look where a glob for shards would: in the version's folder, augmented/ and extra/."""
    listed = {file.file for file in manifest.files}
    for inner in ("", f"{names.AUGMENTED}/", f"{names.EXTRA}/"):
        for name in storage.children(storage.join(folder, inner).rstrip("/")).files:
            # A glob skips hidden files, such as the ._ companions that macOS leaves on copying.
            if name.startswith(".") or (file := inner + name) in listed or file == names.MANIFEST:
                continue
            named = _SHARD_NAME.search(name) and not name.endswith(_COMPANIONS)
            if named or _holds_records(storage.join(folder, file)):
                yield f"{file} is a stray shard: the manifest doesn't list it"


def _holds_records(path: str) -> bool:
    try:
        start = storage.read(path, 0, 4096) if storage.stat(path) else b""
        if start.startswith(b"\x1f\x8b") and not framing.is_header(start):
            start = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(start, framing.HEADER)
    except (FileNotFoundError, StorageError, zlib.error):
        return False
    return framing.is_header(start)
