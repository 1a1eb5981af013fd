"""The version that a refresh starts from."""

from dataclasses import dataclass

import pandas as pd

from foldpack.records import storage
from foldpack.records.format import index
from foldpack.records.format.manifest import Manifest, read_manifest


@dataclass(frozen=True)
class Previous:
    folder: str
    manifest: Manifest
    index: pd.DataFrame
    lost: frozenset[str] = frozenset()  # shards that are missing, or not of their size

    @classmethod
    def read(cls, folder: str) -> "Previous":
        manifest = read_manifest(folder)
        sizes = {storage.relative(file.path, folder): file.size for file in storage.walk(folder)}
        shards = (*manifest.shards, *manifest.augmented)
        lost = frozenset(shard.file for shard in shards if sizes.get(shard.file) != shard.bytes)
        return cls(folder, manifest, index.read_index(folder), lost)
