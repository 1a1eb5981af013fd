"""Finding source TFRecords, and checking the flags against their first records."""

from foldpack.planning.sources import columns, relatives
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.planning.sources.rows import kept
from foldpack.planning.sources.rows.where import words_in
from foldpack.planning.sources.tfrecords.scan import RecordScan, is_extra
from foldpack.records import annotations, storage
from foldpack.records.annotations import Annotation
from foldpack.records.annotations.spatial.kind import Spatial
from foldpack.records.errors import InputError, undecided
from foldpack.records.format.manifest import Manifest, read_manifest
from foldpack.records.reading import foreign
from foldpack.records.wording import listed

# What --fold-column, --split-column and --group-column can take from any version.
_OWN_COLUMNS = ("fold", "split", "group")


def open_source(spec: SourceSpec) -> RecordScan:
    shown, given = storage.shown(spec.path), spec.options.source
    flags = {"--images": given.images, "--strip-prefix": given.strip_prefix}
    for flag, value in (*flags.items(), ("--path-pattern", given.path_pattern)):
        if value:
            raise InputError(f"{shown} holds its own images: drop {flag}")
    label = given.label_column[0] if len(given.label_column) == 1 else None
    hints = foreign.Hints(given.image_column, label, shape=given.shape)
    reader = foreign.Reader(source_files(spec.path, spec.output), hints)
    reader.check_keys({"--image-column": given.image_column})
    reader.require_images()
    needs_label = not (given.label_column or given.label_pattern)
    own = _own_kind(reader) if needs_label and not given.label_kind else None
    kind = annotations.stated(given, own)
    needs_label = needs_label and (kind is None or kind.labelled)
    if isinstance(kind, Spatial):
        _check_shapes(reader, kind, shown)
    for path in reader.paths:
        _check_roles(reader, path, needs_label)
    placing = spec.table_options.placing_columns
    if manifests(reader):  # which know these without a feature
        known = {*_OWN_COLUMNS, *(m.options.folds.named_group for m in manifests(reader))}
        placing = {flag: k for flag, k in placing.items() if k in reader.keys or k not in known}
    reader.check_keys(placing)
    for key in (*given.label_column, *given.keep_columns):
        reader.check_keys(
            {"--label-column" if key in given.label_column else "--keep-columns": key}
        )
    kept.check_names(given.keep_columns, shown)
    if needs_label and not any(reader.roles(path).label for path in reader.paths):
        raise InputError(
            f"found no label in the records of {shown}\n"
            f"  they have {listed(sorted(reader.keys))}\n"
            "  name the feature with --label-column, or give --label-kind none"
        )
    marks = given.label_column if label is None else ()
    # --where may name any feature, apart from those that are columns anyway.
    roles = list(map(reader.roles, reader.paths))
    taken = {"image_name", *(r.label for r in roles), *(r.image.key for r in roles if r.image)}
    free = sorted(reader.keys - taken)
    tested = (key for word in words_in(given.where) for key in columns.named_like(word, free))
    groups = relatives.columns_among(reader.keys, spec.options.folds)
    wanted = (*placing.values(), *given.keep_columns, *marks, *tested, *groups)
    return RecordScan(spec, reader, kind, list(dict.fromkeys(wanted)))


def manifests(reader: foreign.Reader) -> list[Manifest]:
    found = filter(None, map(reader.listing, reader.paths))
    return list({id(own.manifest): own.manifest for own in found}.values())


def source_files(source: str, output: str | None) -> list[str]:
    if folder := foreign.own_version(source):
        return [storage.join(folder, shard.file) for shard in read_manifest(folder).shards]
    reader = foreign.Reader(foreign.find_files(source, output))
    shards = {path: reader.listing(path) for path in reader.paths}
    paths = [p for p, own in shards.items() if not own or own.shard not in own.manifest.augmented]
    if all(is_extra(shards[path]) for path in paths):
        raise InputError(
            f"{storage.shown(source)} has only balancing copies or extra rows: give their version"
        )
    return paths


def _check_shapes(reader: foreign.Reader, kind: Spatial, shown: str) -> None:
    if not all(map(reader.listing, reader.paths)):
        raise InputError(
            f"{kind.plural} aren't read from other programs' TFRecords, such as {shown}\n"
            "  run foldpack export and convert its result, or give --label-kind multi to keep "
            "the classes alone"
        )
    first, *_ = found = manifests(reader)
    for manifest in found:
        stored = annotations.named(manifest.label_kind)
        has_boxes = stored.spatial and not stored.has_background
        if stored is not kind and not (has_boxes and kind is annotations.named("boxes")):
            raise InputError(
                f"{shown} has labels of the kind {manifest.label_kind}, which give no "
                f"{kind.plural}\n  drop --label-kind, or convert its source again"
            )
        if kind.has_points and manifest.legend.keypoints != first.legend.keypoints:
            raise InputError(f"the versions in {shown} have different keypoints: give one of them")


def _check_roles(reader: foreign.Reader, path: str, needs_label: bool) -> None:
    roles = reader.roles(path)
    doubts = {
        "image": (roles.image and roles.image.key, roles.other_images),
        "label": (roles.label, roles.other_labels if needs_label else ()),
    }
    for role, (taken, others) in doubts.items():
        if others:
            raise undecided(
                f"can't tell which feature of {storage.shown(path)} is the {role}\n"
                f"  it could be {listed([taken, *others])}",
                role,
            )


def _own_kind(reader: foreign.Reader) -> Annotation | None:
    """A version's kind of label needn't be guessed again."""
    kinds = {manifest.label_kind for manifest in manifests(reader)}
    if len(kinds) > 1 and any(annotations.named(kind).spatial for kind in kinds):
        raise InputError(
            f"the records have labels of the kinds {listed(sorted(kinds))}\n"
            "  say which to read with --label-kind, or give one version"
        )
    return annotations.named(kinds.pop()) if len(kinds) == 1 else None
