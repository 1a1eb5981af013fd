"""The text that ends a conversion."""

import json
from collections.abc import Sequence
from typing import Any

from foldpack.counting import class_table
from foldpack.records import annotations, names, storage
from foldpack.records.annotations.spatial.drawing import FATES, KEPT
from foldpack.records.format.leaks import SOUGHT, about_groups
from foldpack.records.format.manifest import Manifest
from foldpack.records.format.rows import LEAK
from foldpack.records.wording import byte_size, counted, listed, printable

_LARGER, _MUCH_LARGER = 1.1, 1.5


def published(manifest: Manifest, folder: str) -> str:
    stored = sum(shard.bytes for shard in manifest.shards)
    lines = [
        f"Published {storage.shown(folder)}: {_contents(manifest)}",
        *_body(manifest),
        *_objects(manifest, storage.shown(storage.join(folder, names.OBJECTS_CSV))),
        _leaks(manifest),
        _rejects(manifest, f"; see {storage.shown(storage.join(folder, names.REJECTED_CSV))}"),
        *_unused(manifest, f"; see {storage.shown(storage.join(folder, names.UNUSED_CSV))}"),
        f"Size: {byte_size(manifest.source_bytes)} in, {byte_size(stored)} out",
    ]
    image = manifest.options.images
    if stored > _MUCH_LARGER * manifest.source_bytes and image.encoding == "jpeg":
        lines.append(
            "  that is much more than went in: if the images are JPEGs, --encoding keep stores "
            "them as they are"
            if not image.size
            else "  that is much more than went in: a smaller --size, or --encoding keep with "
            "none, stores less"
        )
    return "\n".join([*lines, "", *_loading(manifest, storage.shown(storage.parent(folder)))])


def _objects(manifest: Manifest, path: str) -> list[str]:
    def part(what: str, stored: bool) -> str:
        fates = {
            f: n for f, n in manifest.objects.items() if f in FATES and FATES[f].stored == stored
        }
        total = sum(fates.values()) + manifest.objects.get(KEPT, 0) * stored
        kinds = ", ".join(f"{n:,} {fate.replace('_', ' ')}" for fate, n in fates.items())
        return f"{total:,} {what}" + f" ({kinds})" * bool(kinds)

    if not manifest.objects:
        return []
    where = f"; see {path}" * bool(manifest.objects.keys() - {KEPT})
    return [f"Objects: {part('stored', True)}, {part('left out', False)}{where}"]


def _leaks(manifest: Manifest) -> str:
    found = []
    if dropped := manifest.rejects.get(LEAK):
        found.append(f"{counted(dropped, 'row')} left out of training, in {names.REJECTED_CSV}")
    if manifest.leaks:
        found.append(f"{len(manifest.leaks):,}, listed in {names.MANIFEST}")
    if manifest.loose_frames:
        found.append("likely, between the frames of a video")
    sought = SOUGHT[manifest.options.folds.duplicates]
    return f"Leaks: {'; '.join(found) or 'none found'} (copies sought: {sought})"


def planned(manifest: Manifest, folder: str, difference: Sequence[str], growth: float) -> str:
    """`growth` is how many times their size the images to decode will have when stored."""
    stored, options = sum(shard.bytes for shard in manifest.shards), manifest.options
    lines = [
        f"Would publish {storage.shown(folder)}: {_contents(manifest)}",
        *_body(manifest, difference if manifest.parent else ()),
        _rejects(manifest, ", before any image is converted"),
        *_unused(manifest, ""),
        f"To decode: {counted(manifest.changes.converted, 'image')}",
        f"Size: {byte_size(manifest.source_bytes)} in, about {byte_size(stored)} out"
        + (", before compression" if options.records.compression else ""),
    ]
    if growth > _LARGER and options.images.encoding != "keep":
        lines.append(
            f"  re-encoding will make the images {growth:.1f} times as large; --encoding keep"
            f"{', with no --size,' if options.images.size else ''} stores JPEGs as they are"
        )
    return "\n".join([*lines, "This was a dry run: nothing was written."])


def unchanged(manifest: Manifest, folder: str) -> str:
    headline = "Nothing was published" if manifest.ignored_moves else "Nothing has changed"
    stands = f"{headline}. {storage.shown(folder)} stands: {_contents(manifest)}"
    return "\n".join([stands, *causes(manifest)])


def causes(manifest: Manifest) -> list[str]:
    """What made a version differ from its parent, besides its rows, and what was ignored."""
    lines = [
        f"Changed option {flag}: {printable(then)} then, {printable(now)} now"
        for flag, (then, now) in manifest.changed_options.items()
    ]
    if manifest.rolled_back_to:
        lines.append(f"Rolled back to {names.version_name(manifest.rolled_back_to)}")
    if manifest.repaired:
        damaged = counted(len(manifest.repaired), "damaged file")
        lines.append(f"Rebuilt {damaged}: {listed(manifest.repaired, 5)}")
    if manifest.ignored_moves:
        lines.append(
            f"Ignored: the source gives another split to {counted(manifest.ignored_moves, 'row')}; "
            "--reassign follows it"
        )
    return lines


def since_parent(manifest: Manifest) -> str:
    changes = manifest.changes
    kinds = ["added", "removed", "relabelled", "edited", *(["renamed"] if changes.renamed else [])]
    counts = ", ".join(f"{getattr(changes, kind):,} {kind}" for kind in kinds)
    return f"Since {names.version_name(manifest.parent or 0)}: {counts}"


def figures(manifest: Manifest, path: str) -> dict[str, Any]:
    """A version in numbers, under the names that `Result` has for them."""
    named = ("records", "rejected", "changed_options", "ignored_moves", "repaired")
    return {
        "version": manifest.version,
        "path": path,
        "bytes": sum(shard.bytes for shard in manifest.shards),
        **{name: getattr(manifest, name) for name in named},
        **vars(manifest.changes),
    }


def _contents(manifest: Manifest) -> str:
    return f"{counted(manifest.records, 'record')} in {counted(len(manifest.shards), 'shard')}"


def _body(manifest: Manifest, difference: Sequence[str] = ()) -> list[str]:
    changes = manifest.changes
    lines = [f"Read {printable(manifest.source_description, 500)}"]
    for kind, (black, white) in manifest.scales.items():
        lines.append(f"One scale for the {kind} images: {black:g} is black, and {white:g} white")
    if manifest.parent:
        lines.append(since_parent(manifest))
        lines += [printable(line, 1000) for line in difference]
        lines += causes(manifest)
    if changes.reused:
        lines.append(f"Decoded {changes.converted:,}, and reused {changes.reused:,}")
    lines += ["", *class_table(manifest), "", *about_groups(manifest)]
    if untrained := sum(s.records for s in manifest.shards if s.split != names.home(s.split)):
        lines.append(
            f"Validated on, and never trained on: {counted(untrained, 'row')} of --exclude"
        )
    filled = {id_ for shard in manifest.shards for id_ in shard.class_counts}
    first = int(annotations.named(manifest.label_kind).has_background)
    if empty := [
        name for id_, name in enumerate(manifest.classes) if id_ >= first and id_ not in filled
    ]:
        lines.append(f"Classes without records: {listed(empty)}; --class-names can leave them out")
    if copies := sum(shard.records for shard in manifest.augmented):
        lines.append(f"Balancing copies: {copies:,} in {names.AUGMENTED}/, for training only")
    return lines


def _rejects(manifest: Manifest, rest: str) -> str:
    if not manifest.rejected:
        return "Rejected: none"
    kinds = ", ".join(f"{n:,} {kind.replace('_', ' ')}" for kind, n in manifest.rejects.items())
    return f"Rejected: {manifest.rejected:,} ({kinds}){rest}"


def _unused(manifest: Manifest, rest: str) -> list[str]:
    kinds = ", ".join(f"{n:,} {kind.replace('_', ' ')}" for kind, n in manifest.unused.items())
    return (
        [f"Seen and not used: {sum(manifest.unused.values()):,} ({kinds}){rest}"] if kinds else []
    )


def _loading(manifest: Manifest, output: str) -> list[str]:
    splits = [split.name for split in manifest.splits]
    size = "" if manifest.options.images.fixed_size else ", size=224"
    fold = names.fold_number(splits[0])
    if fold is not None:
        call = f"train, val = data.load(val_fold={fold}, batch_size=32{size})"
    elif {"train", "val"} <= set(splits):
        call = f"train, val = data.load(batch_size=32{size})"
    else:
        call = f'{splits[0]} = data.load_split("{splits[0]}", batch_size=32{size})'
    quoted = json.dumps(output, ensure_ascii=False)
    return ["Load it:", "  import foldpack", f"  data = foldpack.open({quoted})", f"  {call}"]
