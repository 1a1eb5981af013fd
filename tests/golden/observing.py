"""What a case made, less all that depends on the time, the place or a library's version."""

import hashlib
import io
import json

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

import foldpack
from tests.golden.cases import CASES, EXACT, FROM_JPEG
from tests.support import oracle

UNPINNED = {"run", "created", "source", "libraries", "given"}
COLUMNS = ["status", "split", "group", "label", "duplicate_set", "shard", "height", "width"]
COLUMNS += ["kept_hash", "source_name", "reject_kind", "reason", "outcome"]


def observe(name, folder):
    """Run a case. Return its contents and its order, each by version."""
    CASES[name](folder)
    sources = set(oracle.files(folder / "images").values())
    contents, order = {}, {}
    for version in sorted((folder / "out").glob("v*")):
        contents[version.name], order[version.name] = _version(name, version, sources)
    return json.loads(json.dumps(contents).replace(str(folder), "FOLDER")), order


def _version(case, folder, sources):
    manifest = oracle.manifest(folder)
    compression = "GZIP" if manifest["options"].get("compression") else None
    ordered = {split["name"] for split in manifest["splits"] if split["ordered"]}
    records, order, fixed_order = {}, {}, {}
    for shard in manifest["shards"] + manifest["augmented"]:
        file, names = shard["file"], []
        content = (folder / file).read_bytes()
        assert (shard["bytes"], shard["sha256"]) == (len(content), _hash(content, 64))
        payloads = _payloads(content) if case in EXACT else None
        for features in oracle.examples(folder / file, compression):
            names.append(features["image_name"][0].decode())
            record = _record(features, sources)
            if payloads:
                record["bytes"] = _hash(next(payloads))
            assert f"{file} {names[-1]}" not in records
            records[f"{file} {names[-1]}"] = record
        place = {"names": names} | ({"sha256": shard["sha256"]} if case in EXACT else {})
        is_fixed = shard["split"] in ordered or case.startswith("written")
        (fixed_order if is_fixed else order)[file] = place
    opened = foldpack.open(folder)
    contents = {
        "manifest": _manifest(case, manifest),
        "opened": {"classes": list(opened.classes)},
        "files": _fixed_names(oracle.files(folder)),
        "records": dict(sorted(records.items())),
        "ordered": fixed_order,
        "index": _index(case, folder),
        "tables": {file.name: _table(case, file) for file in sorted(folder.glob("*.csv"))},
    }
    if (folder / "features.json").exists():
        contents["tfds_features"] = json.loads((folder / "features.json").read_text())
    return contents, order


def _hash(content, digits=16):
    return hashlib.sha256(content).hexdigest()[:digits]


def _payloads(shard):
    while shard:
        length = int.from_bytes(shard[:8], "little")
        yield shard[12 : 12 + length]
        shard = shard[16 + length :]


def _without(mapping, keys):
    return {key: value for key, value in mapping.items() if key not in keys}


def _fixed_names(files):
    """A file of descriptors is named after its images' hashes."""
    return {name: True for name in files if not name.endswith(".bin")}


def _manifest(case, manifest):
    kept = _without(manifest, UNPINNED | {"side_files"})
    kept["options"] = _without(kept["options"], {"images", "test_images"})
    if kept["options"]["group_column"] == "none":  # which the release spelled as null
        kept["options"]["group_column"] = None
    kept["side_files"] = _fixed_names(file["file"] for file in manifest["side_files"])
    varying = {"sha256"} if case in EXACT else {"sha256", "bytes"}
    for key in ("shards", "augmented"):
        kept[key] = [_without(shard, varying) for shard in kept[key]]
    return _without(kept, {"source_bytes"} if case in FROM_JPEG else ())


def _record(features, sources):
    content = features["image"][0]
    rest = {
        key: [v.decode() if isinstance(v, bytes) else v for v in values]
        for key, values in sorted(_without(features, {"image"}).items())
    }
    # As text, so that an extra feature, or 1.0 in place of 1, is a difference.
    record = {"features": " ".join(f"{key}={values}" for key, values in rest.items())}
    if not content.startswith((b"\xff\xd8\xff", b"\x89PNG")):
        return record | {"image": f"raw {_hash(content)}"}
    image = Image.open(io.BytesIO(content))
    record["image"] = f"{image.format} {image.mode} {image.width}x{image.height}"
    if content in sources:
        record["image"] += " as in the source"
    if image.format == "JPEG":
        record["quantisation"] = sum(map(sum, image.quantization.values()))
        record["sampling"] = "{1}x{2}".format(*image.layer[0])
    bands = np.array_split(np.asarray(image), 3)
    cells = [cell for band in bands for cell in np.array_split(band, 3, axis=1)]
    means = np.array([cell.mean((0, 1)) for cell in cells])
    return record | {"signature": means.round().astype(np.uint8).tobytes().hex()}


def _index(case, folder):
    if not (folder / "index.parquet").exists():
        return None
    columns = COLUMNS + ([] if case in FROM_JPEG else ["size", "sha256"])
    columns += ["length"] if case in EXACT else []
    index = pq.read_table(folder / "index.parquet")
    columns = [column for column in columns if column in index.column_names]
    rows = {
        f"{row.get('origin')} {row['image_name']}": [
            row[column][:12] if column == "sha256" and row[column] else row[column]
            for column in columns
        ]
        for row in index.to_pylist()
    }
    assert len(rows) == len(index)
    order = {"order": list(rows)} if case in EXACT else {}
    return {"columns": columns, "rows": dict(sorted(rows.items())), **order}


def _table(case, file):
    varying = {"sha256"} if case in FROM_JPEG else ()
    return [_without(row, varying) for row in oracle.table(file)]
