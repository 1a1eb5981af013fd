"""What is in a dataset or a set of files, as one JSON object.

The counts take memory that doesn't grow with the number of records.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from foldpack.counting import ClassCounts
from foldpack.planning.queries import query
from foldpack.records import storage
from foldpack.records.annotations.spatial.stored import StoredShapes
from foldpack.records.errors import DamageError
from foldpack.records.format.example import Values
from foldpack.records.format.manifest import BYTES, FLOAT
from foldpack.records.images import BadImage, sniff
from foldpack.records.reading import features as declared
from foldpack.records.reading import foreign
from foldpack.records.reading.foreign import layout
from foldpack.records.reading.foreign.roles import spell
from foldpack.records.wording import counted, listed
from foldpack.views.snippet import Spec, snippet
from foldpack.views.stored import StoredVersion, Subject, label_order

_SAMPLE = 200  # records of a version, whose manifest and index give the totals
_MOST_DISTINCT = 50_000  # labels or sizes; above ImageNet-21k's classes


@dataclass
class _Range:
    least: float = float("inf")
    most: float = float("-inf")

    def add(self, value: float) -> None:
        self.least, self.most = min(self.least, value), max(self.most, value)

    def to_json(self) -> list[float] | None:
        return [self.least, self.most] if float("-inf") < self.least <= self.most < 1e39 else None


class _FeatureTally:
    def __init__(self) -> None:
        self.records, self.example, self.dtypes = 0, "", Counter[str]()
        self.length, self.size = _Range(), _Range()  # in values, and of a bytes value

    @property
    def dtype(self) -> str | None:
        return max(self.dtypes, key=self.dtypes.__getitem__, default=None)

    def add(self, found: Values) -> None:
        dtype, values = found
        self.records += 1
        self.length.add(len(values))
        if dtype:
            self.dtypes[dtype] += 1
        for value in values if dtype == BYTES else ():
            self.size.add(len(value))
        if values and not self.example:
            self.example = _example(found)

    def to_json(self) -> dict[str, Any]:
        sizes = {"length": self.length.to_json(), "bytes": self.size.to_json()}
        return {"dtype": self.dtype, **sizes, "records": self.records, "example": self.example}


def _example(found: Values) -> str:
    first = found.values[0]
    if found.dtype == BYTES and not spell(first[:64]).isprintable():
        return f"<{sniff(first) or 'binary'}>"
    shown = [spell(value[:64] if found.dtype == BYTES else value) for value in found.values[:3]]
    return ", ".join([*shown, "…"] if len(found.values) > 3 else shown)


class _FileTally:
    """The features of some files' records."""

    def __init__(self) -> None:
        self.paths, self.records = list[str](), 0
        self.features: dict[str, _FeatureTally] = defaultdict(_FeatureTally)

    def add(self, record: foreign.Record) -> None:
        self.records += 1
        for key, found in record.features.items():
            self.features[key].add(found)


class _RecordTally:
    """The images and labels of some records."""

    def __init__(self) -> None:
        self.sizes = Counter[tuple[int, ...]]()  # by height, width and channels
        self.formats, self.labels = Counter[str](), Counter[str]()
        self.class_names, self.label_range = dict[str, str](), _Range()
        self.continuous, self.unlabelled = False, 0
        self.bad_images, self.first_bad = 0, ""

    def add(self, record: foreign.Record) -> None:
        self.unlabelled += not (labels := record.labels)
        for label, name in labels.items():
            if _count(self.labels, label) and name != label:
                self.class_names.setdefault(label, name)
        found = record.features.get(record.roles.label or "")
        if found and found.dtype == FLOAT and not record.roles.one_hot:
            for value in found.values:
                self.label_range.add(value)
                self.continuous |= not value.is_integer()
        if not (image := record.roles.image) or image.lacks_shape:
            return
        try:
            _count(self.sizes, layout.shape_from(record.features, image))
            if image.form == layout.ENCODED:
                self.formats[sniff(record.image_file()) or "unknown"] += 1
        except BadImage as error:
            self.bad_images += 1
            self.first_bad = self.first_bad or f"{record.place}: {error}"


def _count(counts: Counter[Any], key: object) -> bool:
    if has_room := key in counts or len(counts) < _MOST_DISTINCT:
        counts[key] += 1
    return has_room


def _count_objects(found: dict[str, Any], shapes: StoredShapes | None) -> None:
    """Add a record's boxes to `found`, whose `sizes` are by tenths of the image's side."""
    if shapes is None or (boxes := shapes.boxes) is None:
        return
    if not found:
        found.update(records=0, empty=0, unsound=0, classes=Counter(), sizes=[0] * 10)
    sides = boxes[:, 2:] - boxes[:, :2]
    sound = ((boxes >= 0) & (boxes <= 1)).all(axis=1) & (sides >= 0).all(axis=1)
    found["records"] += 1
    found["empty"] += not len(boxes)
    found["unsound"] += int((~sound).sum())
    for area in sides[sound].prod(axis=1):
        found["sizes"][min(int(10 * area**0.5), 9)] += 1
    for name in shapes.names:
        _count(found["classes"], name)


class _Scan:
    def __init__(self, subject: Subject) -> None:
        self.subject, self.reader, self.whole = subject, subject.reader, _FileTally()
        # By compression and roles: the files that one piece of code can parse.
        self.alike: dict[tuple[Any, foreign.Roles], _FileTally] = defaultdict(_FileTally)
        # By the image's key: files that differ in that are different datasets.
        self.contents: dict[str, _RecordTally] = defaultdict(_RecordTally)
        self.objects: dict[str, Any] = {}
        self.others = 0  # records that aren't Examples

    def add_file(self, path: str, most: int | None) -> None:
        compression, roles = foreign.files.compression_of(path), self.reader.roles(path)
        group, contents = self.alike[compression, roles], self._contents_for(roles)
        group.paths.append(path)
        for record in itertools.islice(self.reader.records(path), most):
            self.others += not record.features
            for counter in (self.whole, group, contents):
                counter.add(record)
            _count_objects(self.objects, self.subject.shapes(record))

    def _contents_for(self, roles: foreign.Roles) -> _RecordTally:
        return self.contents[roles.image.key if roles.image else ""]

    def main_group(self) -> dict[str, Any]:
        if not self.alike:
            return {"image": None, "label": None, "name": None, "snippet": "", "warnings": []}
        kind = max(self.alike, key=lambda one: (bool(one[1].label), self.alike[one].records))
        (compression, roles), group = kind, self.alike[kind]
        contents, spec = self._contents_for(roles), self._spec(group)
        if self.subject.version:
            _take_totals(contents, self.subject.version)
        channels = 1 if {size[2] for size in contents.sizes} == {1} else 3
        code = snippet(group.paths, compression, spec, roles, channels) if spec else ""
        if spec and len(self.alike) > 1:
            share = f"{len(group.paths)} of the {len(self.reader.paths)} files"
            code = f"# For {share}. The others differ in their keys or their compression.\n{code}"
        return {
            "image": _image(roles.image, contents) if roles.image else None,
            "label": _label(roles.label, contents) if roles.label else None,
            "name": roles.name,
            "snippet": code,
            "warnings": list(self._warnings(roles, group.paths[0])),
        }

    def _spec(self, group: _FileTally) -> Spec:
        varying = set()  # a sample can't show that a length never varies, but a manifest can
        if listed := self.reader.listing(group.paths[0]):
            for feature in listed.manifest.schema.features:
                packed = feature.dtype == BYTES and feature.encoding in ("raw", declared.UINT8)
                if None in feature.shape and not packed:
                    varying.add(feature.key_in(listed.shard.split))
        spec = {}
        for key, found in group.features.items():
            varies = found.records < group.records or found.length.least < found.length.most
            varies |= key in varying
            if found.dtype and len(found.dtypes) == 1:  # TensorFlow can't parse a mix of types
                spec[key] = found.dtype, None if varies else int(found.length.most)
        return spec

    def _warnings(self, roles: foreign.Roles, path: str) -> Iterator[str]:
        contents = self._contents_for(roles)
        if len(keys := sorted(filter(None, self.contents))) > 1:
            yield (
                f"the files keep their images under different keys: {listed(keys)}\n  sizes and "
                f"labels are of those like {storage.shown(path)}: inspect each kind alone"
            )
        if roles.image and roles.image.lacks_shape:
            yield self.reader.shape_problem(path, roles.image)
        if bad := contents.bad_images:
            yield f"the image can't be read in {counted(bad, 'record')}\n  {contents.first_bad}"
        if self.others:
            yield f"no tf.train.Example features in {counted(self.others, 'record')}"
        for role, others in (("image", roles.other_images), ("label", roles.other_labels)):
            if others:
                yield f"{listed(others)} could be the {role} too: see --{role}-column"
        for key, feature in self.whole.features.items():
            if len(feature.dtypes) > 1:
                yield f"{listed([key])} is {' or '.join(feature.dtypes)}, by record"
        if not contents.continuous and len(contents.labels) == _MOST_DISTINCT:
            yield f"only the first {_MOST_DISTINCT:,} different labels are counted"


def inspect(subject: Subject, limit: int | None = None) -> dict[str, Any]:
    """`limit` stops after that many records. A version is described without reading it all."""
    paths, version, scan, problems = subject.reader.paths, subject.version, _Scan(subject), []
    for path in paths:
        left = None if limit is None else limit - scan.whole.records
        if left == 0 and not version:
            break
        try:
            scan.add_file(path, -(-_SAMPLE // len(paths)) if version else left)
        except FileNotFoundError:
            problems.append(f"{storage.shown(path)} is missing")
        except DamageError as error:
            problems.append(str(error))
    found = {
        "path": subject.path,
        "files": len(paths),
        "bytes": sum(info.size for info in map(storage.stat, paths) if info),
        "compression": sorted({compression or "none" for compression, _ in scan.alike}),
        "records": version.manifest.records if version else scan.whole.records,
        "records_read": scan.whole.records,
        "complete": not problems and (bool(version) or scan.whole.records != limit),
        "features": {key: one.to_json() for key, one in sorted(scan.whole.features.items())},
    }
    if scan.objects:
        found["objects"] = scan.objects | {"classes": dict(scan.objects["classes"].most_common())}
    if manifest := subject.manifest:
        found["version"], found["splits"] = manifest.version, ClassCounts(manifest.shards).records
        found["copies"] = sum(shard.records for shard in manifest.augmented)
        found["rejected"] = manifest.rejected
    return found | scan.main_group() | {"problems": problems}


def _take_totals(contents: _RecordTally, version: StoredVersion) -> None:
    """Replace a sample's counts with those of the manifest and the index."""
    manifest, labelled = version.manifest, version.records.where("label <> ''")
    channels = next((size[2] for size in contents.sizes), manifest.options.images.channels)
    contents.sizes = Counter({(h, w, channels): n for (w, h), n in version.image_sizes().items()})
    unlabelled = (s for s in manifest.shards if not manifest.is_labelled(s.split))
    contents.unlabelled = sum(shard.records for shard in unlabelled)
    contents.continuous = version.annotation.continuous
    if manifest.classes:
        totals = ClassCounts(manifest.shards).totals
        contents.class_names = {str(id_): name for id_, name in enumerate(manifest.classes)}
        contents.labels = Counter({id_: totals[int(id_)] for id_ in contents.class_names})
    elif contents.continuous:
        ends = "SELECT min(x), max(x) FROM (SELECT label::DOUBLE x FROM rows) WHERE NOT isnan(x)"
        if None not in (found := query(ends, rows=labelled).lines()[0]):
            contents.label_range = _Range(*found)
    else:
        counts = query("SELECT label, count(*) FROM rows GROUP BY ALL", rows=labelled)
        contents.labels = Counter(dict(counts.lines()))


def _image(image: foreign.ImageLayout, contents: _RecordTally) -> dict[str, Any]:
    keys, sizes = ("height", "width", "channels", "records"), contents.sizes.most_common()
    return {
        "key": image.key,
        "stored": image.form,
        "base64": image.base64,
        "description": image.description,
        "formats": [name for name, _ in contents.formats.most_common()],
        "sizes": [dict(zip(keys, (*size, count), strict=True)) for size, count in sizes],
    }


def _label(key: str, contents: _RecordTally) -> dict[str, Any]:
    labels = [] if contents.continuous else sorted(contents.labels, key=label_order)
    return {
        "key": key,
        "counts": {label: contents.labels[label] for label in labels},
        "names": contents.class_names,
        "range": contents.label_range.to_json() if contents.continuous else None,
        "unlabelled": contents.unlabelled,
    }
