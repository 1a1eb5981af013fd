"""Whether a version's files still hold the bytes that its manifest describes."""

import hashlib
import time
from collections.abc import Sequence

from foldpack.records import cores, names, storage
from foldpack.records.format.manifest import Manifest, Shard, SideFile

File = Shard | SideFile

_DOWNLOADS_AT_ONCE = 8
_DAYS = 31  # a prime, so that a weekly job comes to every shard too
_QUICKLY_READ = 256 << 20


def _listing(folder: str) -> dict[str, storage.FileInfo]:
    return {storage.relative(file.path, folder): file for file in storage.walk(folder)}


def suspects(folder: str, manifest: Manifest) -> list[File]:
    """The files that a listing casts doubt on: gone, altered, or written after the manifest."""
    found = _listing(folder)
    published = found[names.MANIFEST].modified if names.MANIFEST in found else 0
    return [
        file
        for file in manifest.files
        if (there := found.get(file.file)) is None
        or there.size != file.bytes
        or there.modified > published
        or (isinstance(file, Shard) and there.checksum and file.crc32c not in ("", there.checksum))
    ]


def due(folder: str, manifest: Manifest) -> list[File]:
    """What a refresh reads: the suspects, and today's share of the shards, so that rot is found."""
    shards = [*manifest.shards, *manifest.augmented]
    if sum(shard.bytes for shard in shards) > _QUICKLY_READ:
        shards = shards[int(time.time() // 86_400) % _DAYS :: _DAYS]
    return list({file.file: file for file in (*suspects(folder, manifest), *shards)}.values())


def sound_files(folder: str, files: Sequence[File], thorough: bool = False) -> dict[str, str]:
    """The CRC32C of each of these files that is sound, by name.

    A shard's own CRC32C will do, since a bucket knows it and a disk gives it several times as
    fast as SHA-256. If `thorough`, or where the manifest has none, the SHA-256 decides.
    """
    found = _listing(folder) if files else {}
    pairs = ((file, found.get(file.file)) for file in files)
    listed = [(file, there) for file, there in pairs if there and there.size == file.bytes]

    def checksum(pair: tuple[File, storage.FileInfo]) -> str | None:
        file, there = pair
        expected = file.crc32c if isinstance(file, Shard) and not thorough else ""
        if expected and there.checksum:
            return expected if there.checksum == expected else None
        crc, sha256 = storage.Crc32c(), hashlib.sha256()
        try:
            for block in storage.blocks(there.path):
                crc.update(block)
                if not expected:
                    sha256.update(block)
        except FileNotFoundError:
            return None
        is_sound = crc.text == expected if expected else sha256.hexdigest() == file.sha256
        return crc.text if is_sound else None

    threads = _DOWNLOADS_AT_ONCE if storage.is_remote(folder) else cores.usable_cores()
    checked = zip(listed, cores.mapped(checksum, listed, threads), strict=True)
    return {file.file: crc for (file, _), crc in checked if crc}
