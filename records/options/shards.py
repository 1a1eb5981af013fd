"""Options that decide how records are cut into files, and what lies beside them."""

from dataclasses import dataclass

from foldpack.records import names
from foldpack.records.errors import InputError
from foldpack.records.options import values
from foldpack.records.options.declaration import Group, option


@dataclass(frozen=True)
class ShardOptions(Group):
    title = "Shards"

    # TensorFlow advises files of over 100 MB.
    shard_size: int = option(
        128_000_000, values.byte_count, "the size to aim a shard at, by estimate", "SIZE"
    )
    shards_per_fold: int | None = option(
        None, values.whole(1), "this many shards in each fold or split, whatever their size", "N"
    )
    records_per_shard: int | None = option(
        None, values.whole(1), "at most this many records in a shard, whatever its size", "N"
    )
    name_template: str = option(
        names.DEFAULT_TEMPLATE,
        names.check_template,
        f"shards' names, from {', '.join(f'{{{field}}}' for field in names.FIELDS)}",
        "TEMPLATE",
    )
    dali_index: bool = option(
        False, values.switch, "write the index files that DALI and the tfrecord package read"
    )
    tfds_metadata: bool = option(
        False, values.switch, "write the files that tfds.builder_from_directory reads"
    )

    def check(self) -> None:
        if self.shards_per_fold and self.records_per_shard:
            raise InputError(
                "--shards-per-fold and --records-per-shard each set the number of shards: "
                "drop one of them"
            )
