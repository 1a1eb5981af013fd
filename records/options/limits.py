"""Limits that stop absurd input before it costs memory. Each is well above real use."""

from dataclasses import dataclass

from foldpack.records.options import values
from foldpack.records.options.declaration import Group, option


@dataclass(frozen=True)
class Limits(Group):
    title = "Limits"

    # Above a 200-megapixel phone photo; 1 GB once decoded.
    max_pixels: int = option(
        250_000_000, values.whole(1), "reject an image with more pixels than this", "N"
    )
    max_file_size: int = option(
        1_000_000_000, values.byte_count, "reject an image file larger than this", "SIZE"
    )
    # What a worker with 16 GB can plan: docs/performance.md works out the memory.
    max_rows: int = option(100_000_000, values.whole(1), "refuse a source with more rows", "N")
    max_cell_length: int = option(
        1_000_000, values.whole(1), "refuse a table with a cell of more characters", "N"
    )
