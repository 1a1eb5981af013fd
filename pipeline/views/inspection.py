"""What is in a dataset or a set of files, as one JSON object."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from foldpack.counting import ClassCounts
from foldpack.planning.queries import query
from foldpack.records import storage
from foldpack.records.errors import DamageError
from foldpack.records.format.schema import BYTES
from foldpack.records.reading import features as declared
from foldpack.records.reading import foreign
from foldpack.records.wording import counted, listed
from foldpack.views import tally
from foldpack.views.sampling import label_order
from foldpack.views.snippet import Spec, snippet
from foldpack.views.stored import StoredVersion, Subject

_SAMPLE = 200  # records of a version, whose manifest and index give the totals


class _Scan:
    def __init__(self, subject: Subject) -> None:
        self.subject, self.reader, self.whole = subject, subject.reader, tally.FileTally()
        # By compression and roles: the files that one piece of code can parse.
        self.alike: dict[tuple[Any, foreign.Roles], tally.FileTally] = defaultdict(tally.FileTally)
        # By the image's key: files that differ in that are different datasets.
        self.contents: dict[str, tally.RecordTally] = defaultdict(tally.RecordTally)
        self.objects: dict[str, Any] = {}
        self.others = 0  # records that aren't Examples

    def add_file(self, path: str, most: int | None) -> None:
        compression, roles = foreign.compression_of(path), self.reader.roles(path)
        group, contents = self.alike[compression, roles], self._contents_for(roles)
        group.paths.append(path)
        for record in itertools.islice(self.reader.records(path), most):
            self.others += not record.features
            for counter in (self.whole, group, contents):
                counter.add(record)
            tally.count_objects(self.objects, self.subject.shapes(record))

    def _contents_for(self, roles: foreign.Roles) -> tally.RecordTally:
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

    def _spec(self, group: tally.FileTally) -> Spec:
        varying = set()  # a sample can't show that a length never varies, but a manifest can
        if listed := self.reader.listing(group.paths[0]):
            for feature in listed.manifest.schema.features:
                packed = feature.dtype == BYTES and feature.encoding in ("raw", declared.UINT8)
                if None in feature.shape and not packed:
                    varying.add(feature.key_in(listed.shard.split))
        spec = {}
        for key, found in group.features.items():
            fixed = found.records == group.records and found.length.least == found.length.most
            if found.dtype and len(found.dtypes) == 1:  # TensorFlow can't parse a mix of types
                spec[key] = (
                    found.dtype,
                    int(found.length.most) if fixed and key not in varying else None,
                )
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
        if not contents.continuous and len(contents.labels) == tally.MOST_DISTINCT:
            yield f"only the first {tally.MOST_DISTINCT:,} different labels are counted"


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
        found |= {"version": manifest.version, "splits": ClassCounts(manifest.shards).records}
        found |= {
            "copies": sum(s.records for s in manifest.augmented),
            "rejected": manifest.rejected,
        }
    return found | scan.main_group() | {"problems": problems}


def _take_totals(contents: tally.RecordTally, version: StoredVersion) -> None:
    """Replace a sample's counts with those of the manifest and the index."""
    manifest, labelled = version.manifest, version.records.where("label <> ''")
    channels = next((size[2] for size in contents.sizes), manifest.options.images.channels)
    contents.sizes = Counter({(h, w, channels): n for (w, h), n in version.image_sizes().items()})
    unlabelled = (s for s in manifest.shards if not declared.is_labelled(manifest, s.split))
    contents.unlabelled = sum(shard.records for shard in unlabelled)
    contents.continuous = version.annotation.continuous
    if manifest.classes:
        totals = ClassCounts(manifest.shards).totals
        contents.class_names = {str(id_): name for id_, name in enumerate(manifest.classes)}
        contents.labels = Counter({id_: totals[int(id_)] for id_ in contents.class_names})
    elif contents.continuous:
        ends = "SELECT min(x), max(x) FROM (SELECT label::DOUBLE x FROM rows) WHERE NOT isnan(x)"
        if None not in (found := query(ends, rows=labelled).lines()[0]):
            contents.label_range = tally.Range(*found)
    else:
        counts = query("SELECT label, count(*) FROM rows GROUP BY ALL", rows=labelled)
        contents.labels = Counter(dict(counts.lines()))


def _image(layout: foreign.ImageLayout, contents: tally.RecordTally) -> dict[str, Any]:
    keys, sizes = ("height", "width", "channels", "records"), contents.sizes.most_common()
    return {
        "key": layout.key,
        "stored": layout.form,
        "base64": layout.base64,
        "description": layout.description,
        "formats": [name for name, _ in contents.formats.most_common()],
        "sizes": [dict(zip(keys, (*size, count), strict=True)) for size, count in sizes],
    }


def _label(key: str, contents: tally.RecordTally) -> dict[str, Any]:
    labels = [] if contents.continuous else sorted(contents.labels, key=label_order)
    return {
        "key": key,
        "counts": {label: contents.labels[label] for label in labels},
        "names": contents.class_names,
        "range": contents.label_range.to_json() if contents.continuous else None,
        "unlabelled": contents.unlabelled,
    }
