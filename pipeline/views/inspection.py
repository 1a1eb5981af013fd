"""What is in a dataset or a set of files, as one JSON object."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from foldpack.planning.queries import query
from foldpack.records import storage
from foldpack.records.errors import DamageError
from foldpack.records.format.manifest import Manifest
from foldpack.records.format.schema import BYTES
from foldpack.records.reading import features as declared
from foldpack.records.reading import foreign
from foldpack.records.wording import counted, listed
from foldpack.views import tally
from foldpack.views.snippet import Spec, snippet
from foldpack.views.stored import StoredVersion, Subject, shapes_of

_SAMPLE = 200  # records of a version, whose manifest and index give the totals


@dataclass
class _Alike:
    """Files that one piece of code can parse."""

    paths: list[str] = field(default_factory=list)
    features: tally.Features = field(default_factory=tally.Features)


@dataclass
class _Scan:
    groups: dict[tuple[str | None, foreign.Roles], _Alike] = field(default_factory=dict)
    features: tally.Features = field(default_factory=tally.Features)
    # By the image's key: files that differ in that are different datasets.
    contents: dict[str, tally.RecordTally] = field(default_factory=dict)
    objects: tally.ObjectTally = field(default_factory=tally.ObjectTally)
    others: int = 0  # records that aren't Examples
    problems: list[str] = field(default_factory=list)

    def contents_for(self, roles: foreign.Roles) -> tally.RecordTally:
        return self.contents.setdefault(roles.image.key if roles.image else "", tally.RecordTally())

    def add_file(self, reader: foreign.Reader, path: str, most: int | None) -> None:
        kind = foreign.compression_of(path), reader.roles(path)
        group = self.groups.setdefault(kind, _Alike())
        group.paths.append(path)
        contents = self.contents_for(reader.roles(path))
        try:
            for record in itertools.islice(reader.records(path), most):
                self.others += not record.features
                self.features.add(record.features)
                group.features.add(record.features)
                contents.add(record)
                self.objects.add(shapes_of(record, reader))
        except DamageError as error:
            self.problems.append(str(error))


def inspect(subject: Subject, limit: int | None = None) -> dict[str, Any]:
    """`limit` stops after that many records. A version is described without reading it all."""
    reader, manifest, scan = subject.reader, subject.indexed, _Scan()
    for path in reader.paths:
        left = None if limit is None else limit - scan.features.records
        if not manifest and left == 0:
            break
        try:
            scan.add_file(reader, path, -(-_SAMPLE // len(reader.paths)) if manifest else left)
        except FileNotFoundError:
            scan.problems.append(f"{storage.shown(path)} is missing")
    found = {
        "path": subject.path,
        "files": len(reader.paths),
        "bytes": sum(info.size for info in map(storage.stat, reader.paths) if info),
        "compression": sorted({compression or "none" for compression, _ in scan.groups}),
        "records": manifest.records if manifest else scan.features.records,
        "records_read": scan.features.records,
        "complete": not scan.problems and (bool(manifest) or scan.features.records != limit),
        "features": {key: _feature(f) for key, f in sorted(scan.features.by_key.items())},
    }
    if scan.objects.records:
        found["objects"] = scan.objects.to_json()
    if subject.manifest:
        found |= _version(subject.manifest)
    return found | _main_group(subject, scan) | {"problems": scan.problems}


def _main_group(subject: Subject, scan: _Scan) -> dict[str, Any]:
    if not scan.groups:
        return {"image": None, "label": None, "name": None, "snippet": "", "warnings": []}
    (compression, roles), group = max(
        scan.groups.items(), key=lambda item: (bool(item[0][1].label), item[1].features.records)
    )
    contents = scan.contents_for(roles)
    if subject.indexed:
        _take_totals(contents, subject.path, subject.indexed)
    spec = _spec(group.features, subject, group.paths[0])
    channels = 1 if {size[2] for size in contents.sizes} == {1} else 3
    code = snippet(group.paths, compression, spec, roles, channels) if spec else ""
    if spec and len(scan.groups) > 1:
        share = f"{len(group.paths)} of the {len(subject.reader.paths)} files"
        code = f"# For {share}. The others differ in their keys or their compression.\n{code}"
    return {
        "image": _image(roles.image, contents) if roles.image else None,
        "label": _label(roles, contents) if roles.label else None,
        "name": roles.name,
        "snippet": code,
        "warnings": _warnings(subject.reader, scan, roles, group.paths[0]),
    }


def _feature(found: tally.FeatureTally) -> dict[str, Any]:
    return {
        "dtype": found.dtype,
        "length": found.length.to_json(),
        "bytes": found.size.to_json(),
        "records": found.records,
        "example": found.example,
    }


def _spec(features: tally.Features, subject: Subject, path: str) -> Spec:
    spec: dict[str, tuple[str, int | None]] = {}
    for key, found in features.by_key.items():
        fixed = found.records == features.records and found.length.least == found.length.most
        if found.dtype and len(found.dtypes) == 1:  # TensorFlow can't parse a mix of types
            spec[key] = found.dtype, int(found.length.most) if fixed else None
    if listed := subject.reader.listing(path):  # a sample can't show that a length never varies
        for feature in listed.manifest.schema.features:
            packed = feature.dtype == BYTES and feature.encoding in ("raw", declared.UINT8)
            key = feature.key_in(listed.shard.split)
            if key in spec and None in feature.shape and not packed:
                spec[key] = feature.dtype, None
    return spec


def _take_totals(contents: tally.RecordTally, folder: str, manifest: Manifest) -> None:
    """Replace a sample's counts with those of the manifest and the index."""

    version = StoredVersion(folder, manifest)
    channels = next((size[2] for size in contents.sizes), manifest.options.images.channels)
    sizes = version.image_sizes().most_common()
    contents.sizes = Counter({(height, width, channels): n for (width, height), n in sizes})
    unlabelled = (s for s in manifest.shards if not declared.is_labelled(manifest, s.split))
    contents.unlabelled = sum(shard.records for shard in unlabelled)
    if manifest.classes:
        contents.class_names = {str(id_): name for id_, name in enumerate(manifest.classes)}
        contents.labels = Counter(dict.fromkeys(contents.class_names, 0))
        for shard in manifest.shards:
            contents.labels.update({str(id_): n for id_, n in shard.class_counts.items()})
        return
    contents.continuous = version.annotation.continuous
    labelled = version.records.where("label <> ''")
    if not contents.continuous:
        counts = query("SELECT label, count(*) FROM labelled GROUP BY ALL", labelled=labelled)
        contents.labels = Counter(dict(counts.lines()))
        return
    ends = "SELECT min(x), max(x) FROM (SELECT label::DOUBLE AS x FROM labelled) WHERE NOT isnan(x)"
    if None not in (found := query(ends, labelled=labelled).lines()[0]):
        contents.label_range = tally.Range(*found)


def _version(manifest: Manifest) -> dict[str, Any]:
    splits: Counter[str] = Counter()
    for shard in manifest.shards:
        splits[shard.split] += shard.records
    return {
        "version": manifest.version,
        "splits": dict(splits),
        "copies": sum(shard.records for shard in manifest.augmented),
        "rejected": manifest.rejected,
    }


def _image(layout: foreign.ImageLayout, contents: tally.RecordTally) -> dict[str, Any]:
    sizes = (
        {"height": height, "width": width, "channels": channels, "records": count}
        for (height, width, channels), count in contents.sizes.most_common()
    )
    return {
        "key": layout.key,
        "stored": layout.form,
        "base64": layout.base64,
        "description": layout.description,
        "formats": [name for name, _ in contents.formats.most_common()],
        "sizes": list(sizes),
    }


def _label(roles: foreign.Roles, contents: tally.RecordTally) -> dict[str, Any]:
    def order(label: str) -> tuple[float, str]:
        return (int(label) if label.removeprefix("-").isdecimal() else math.inf), label

    labels = [] if contents.continuous else sorted(contents.labels, key=order)
    return {
        "key": roles.label,
        "counts": {label: contents.labels[label] for label in labels},
        "names": contents.class_names,
        "range": contents.label_range.to_json() if contents.continuous else None,
        "unlabelled": contents.unlabelled,
    }


def _warnings(reader: foreign.Reader, scan: _Scan, roles: foreign.Roles, path: str) -> list[str]:
    found, contents = [], scan.contents_for(roles)
    if len(keys := sorted(filter(None, scan.contents))) > 1:
        found.append(
            f"the files keep their images under different keys: {listed(keys)}\n"
            f"  sizes and labels are of those like {storage.shown(path)}: inspect each kind alone"
        )
    if roles.image and roles.image.lacks_shape:
        found.append(reader.shape_problem(path, roles.image))
    if contents.bad_images:
        bad = counted(contents.bad_images, "record")
        found.append(f"the image can't be read in {bad}\n  {contents.first_bad}")
    if scan.others:
        found.append(f"no tf.train.Example features in {counted(scan.others, 'record')}")
    for role, others in (("image", roles.other_images), ("label", roles.other_labels)):
        if others:
            found.append(f"{listed(list(others))} could be the {role} too: see --{role}-column")
    for key, feature in scan.features.by_key.items():
        if len(feature.dtypes) > 1:
            found.append(f"{listed([key])} is {' or '.join(feature.dtypes)}, by record")
    if not contents.continuous and len(contents.labels) == tally.MOST_DISTINCT:
        found.append(f"only the first {tally.MOST_DISTINCT:,} different labels are counted")
    return found
