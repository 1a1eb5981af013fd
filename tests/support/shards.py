"""Parquet files with images inside, and WebDataset shards."""

import io
import json
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq

IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def parquet(path, images, classes=None, rows_per_group=2, **columns):
    """`images` are (name, label, bytes). With `classes`, the labels are ids of those."""
    cells = pa.array([{"bytes": data, "path": name} for name, _, data in images], IMAGE)
    table = pa.table({"image": cells, "label": [label for _, label, _ in images], **columns})
    if classes:
        label = {"names": classes, "_type": "ClassLabel"}
        if pa.types.is_list(table["label"].type):
            label = {"feature": label, "_type": "Sequence"}
        features = {"image": {"_type": "Image"}, "label": label}
        described = json.dumps({"info": {"features": features}})
        table = table.replace_schema_metadata({"huggingface": described})
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=rows_per_group)
    return path


def tar(path, members):
    """`members` are (name, bytes or text)."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
        for name, content in members:
            data = content if isinstance(content, bytes) else content.encode()
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return path
