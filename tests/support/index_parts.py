"""Making a small version's index behave as a large one's does."""

import hashlib
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq


def rewrite(folder, rows_in_part, change=lambda rows: None):
    """Save the index in parts of that length, and tell the manifest."""
    path = Path(folder, "index.parquet")
    table = pq.ParquetFile(path).read()
    change(rows := table.to_pylist())
    pq.write_table(pa.Table.from_pylist(rows, table.schema), path, row_group_size=rows_in_part)
    _reseal(path)


def spoil_last_part(folder):
    """Break the last part's first column, where the manifest's hash can't show it."""
    path = Path(folder, "index.parquet")
    metadata, content = pq.read_metadata(path), bytearray(path.read_bytes())
    column = metadata.row_group(metadata.num_row_groups - 1).column(0)
    start = column.dictionary_page_offset or column.data_page_offset
    content[start : start + 8] = b"\xff" * 8
    path.write_bytes(content)
    _reseal(path)


def _reseal(path):
    manifest, content = json.loads((path.parent / "manifest.json").read_text()), path.read_bytes()
    listed = next(file for file in manifest["side_files"] if file["file"] == path.name)
    listed.update(bytes=len(content), sha256=hashlib.sha256(content).hexdigest())
    (path.parent / "manifest.json").write_text(json.dumps(manifest))
