"""What a conversion did, in numbers and as the text that ends it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from foldpack.counting import ClassCounts, class_table
from foldpack.records import annotations, names, storage
from foldpack.records.annotations.spatial.drawing import FATES, KEPT
from foldpack.records.format.leaks import SOUGHT, about_groups
from foldpack.records.format.manifest import Changes, Manifest
from foldpack.records.format.rows import LEAK
from foldpack.records.versions.commit import Unchanged
from foldpack.records.wording import byte_size, counted, listed, printable

_LARGER, _MUCH_LARGER = 1.1, 1.5


@dataclass(frozen=True)
class Result:
    """The outcome of `foldpack.convert`. Print it for the summary that the command gives."""

    version: int  # the newest; in a dry run, or without waiting, the one to come
    path: str  # that version's folder
    changed: bool  # whether this call published it
    records: int = 0
    rejected: int = 0
    converted: int = 0  # records whose image this run decoded
    reused: int = 0  # records taken from the previous version, or from a run that died
    added: int = 0
    removed: int = 0
    relabelled: int = 0
    edited: int = 0
    renamed: int = 0
    warnings: tuple[str, ...] = ()
    dry_run: bool = False
    job_id: str | None = None  # on Dataflow
    bytes: int = 0  # of the shards; in a dry run, an estimate
    # By flag, the values for the previous version and for this one.
    changed_options: dict[str, tuple[str, str]] = field(default_factory=dict, hash=False)
    ignored_moves: int = 0  # rows that keep their split, though the source now gives another
    repaired: tuple[str, ...] = ()  # the previous version's files that were damaged
    _summary: str = field(default="", repr=False, compare=False)

    def __str__(self) -> str:
        return self._summary

    def to_json(self) -> dict[str, Any]:
        """What `foldpack convert --json` prints."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


def published(manifest: Manifest, folder: str) -> Result:
    def see(name: str) -> str:
        return f"; see {storage.shown(storage.join(folder, name))}"

    stored, image = sum(shard.bytes for shard in manifest.shards), manifest.options.images
    lines = [f"Published {storage.shown(folder)}: {_contents(manifest)}", *_origins(manifest)]
    if reused := manifest.changes.reused:
        lines.append(f"Decoded {manifest.changes.converted:,}, and reused {reused:,}")
    lines += _splits(manifest)
    if manifest.objects:
        lost = {f: n for f, n in manifest.objects.items() if f in FATES and not FATES[f].stored}
        mended = {f: n for f, n in manifest.objects.items() if f in FATES and FATES[f].stored}
        kept = manifest.objects.get(KEPT, 0) + sum(mended.values())
        counts = f"{kept:,} stored{_kinds(mended)}, {sum(lost.values()):,} left out{_kinds(lost)}"
        lines.append(f"Objects: {counts}{see(names.OBJECTS_CSV) if lost or mended else ''}")
    lines.append(_leaks(manifest))
    lines += _left_out(manifest, see(names.REJECTED_CSV), see(names.UNUSED_CSV))
    lines.append(f"Size: {byte_size(manifest.source_bytes)} in, {byte_size(stored)} out")
    if stored > _MUCH_LARGER * manifest.source_bytes and image.encoding == "jpeg":
        lines.append(f"  that is much more than went in; {_keeping(manifest)}")
    lines += ["", *_loading(manifest, storage.shown(storage.parent(folder)))]
    return _result(manifest, folder, lines, changed=True)


def planned(manifest: Manifest, folder: str, difference: Sequence[str], growth: float) -> Result:
    """`growth` is how many times their size the images to decode will have when stored."""
    stored, options = sum(shard.bytes for shard in manifest.shards), manifest.options
    reused = manifest.changes.reused
    lines = [
        f"Would publish {storage.shown(folder)}: {_contents(manifest)}",
        *_origins(manifest, difference),
        *_splits(manifest),
        *_left_out(manifest, ", before any image is converted", ""),
        f"To decode: {counted(manifest.changes.converted, 'image')}"
        + (f", and to reuse: {reused:,}" if reused else ""),
        f"Size: {byte_size(manifest.source_bytes)} in, about {byte_size(stored)} out"
        + (", before compression" if options.records.compression else ""),
    ]
    if growth > _LARGER and options.images.encoding != "keep":
        larger = f"re-encoding will make the images {growth:.1f} times as large"
        lines.append(f"  {larger}; {_keeping(manifest)}")
    lines.append("This was a dry run: nothing was written.")
    return _result(manifest, folder, lines, changed=False, dry_run=True)


def unchanged(newest: Manifest, folder: str, noticed: Unchanged, dry_run: bool = False) -> Result:
    """Tell of this run, and not of the one that made the newest version."""
    changes = Changes(reused=newest.records)
    now = replace(newest, changes=changes, changed_options={}, repaired=(), **vars(noticed))
    headline = "Nothing was published" if now.ignored_moves else "Nothing has changed"
    lines = [f"{headline}. {storage.shown(folder)} stands: {_contents(now)}", *causes(now)]
    return _result(now, folder, lines, changed=False, dry_run=dry_run)


def _result(manifest: Manifest, folder: str, lines: list[str], **rest: Any) -> Result:
    text = "\n".join(lines)
    return Result(**figures(manifest, folder), warnings=manifest.warnings, _summary=text, **rest)


def causes(manifest: Manifest) -> Iterator[str]:
    """What made a version differ from its parent, besides its rows, and what was ignored."""
    for flag, (then, now) in manifest.changed_options.items():
        yield f"Changed option {flag}: {printable(then)} then, {printable(now)} now"
    if manifest.rolled_back_to:
        yield f"Rolled back to {names.version_name(manifest.rolled_back_to)}"
    if files := manifest.repaired:
        yield f"Rebuilt {counted(len(files), 'damaged file')}: {listed(files, 5)}"
    if manifest.ignored_moves:
        rows = counted(manifest.ignored_moves, "row")
        yield f"Ignored: the source gives another split to {rows}; --reassign follows it"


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


def _origins(manifest: Manifest, difference: Sequence[str] = ()) -> Iterator[str]:
    yield f"Read {printable(manifest.source_description, 500)}"
    for kind, (black, white) in manifest.scales.items():
        yield f"One scale for the {kind} images: {black:g} is black, and {white:g} white"
    if manifest.parent:
        yield since_parent(manifest)
        yield from (*(printable(line, 1000) for line in difference), *causes(manifest))


def _splits(manifest: Manifest) -> Iterator[str]:
    yield from ("", *class_table(manifest), "", *about_groups(manifest))
    if untrained := sum(s.records for s in manifest.shards if s.split != names.home(s.split)):
        yield f"Validated on, and never trained on: {counted(untrained, 'row')} of --exclude"
    sizes = ClassCounts(manifest.shards).totals
    first = int(annotations.named(manifest.label_kind).has_background)
    if empty := [name for at, name in enumerate(manifest.classes) if at >= first and not sizes[at]]:
        yield f"Classes without records: {listed(empty)}; --class-names can leave them out"
    if copies := sum(shard.records for shard in manifest.augmented):
        yield f"Balancing copies: {copies:,} in {names.AUGMENTED}/, for training only"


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


def _left_out(manifest: Manifest, of_rejects: str, of_unused: str) -> Iterator[str]:
    rejects = f"{manifest.rejected:,}{_kinds(manifest.rejects)}{of_rejects}"
    yield f"Rejected: {rejects if manifest.rejected else 'none'}"
    if unused := manifest.unused:
        yield f"Seen and not used: {sum(unused.values()):,}{_kinds(unused)}{of_unused}"


def _kinds(counts: Mapping[str, int]) -> str:
    text = ", ".join(f"{count:,} {kind.replace('_', ' ')}" for kind, count in counts.items())
    return text and f" ({text})"


def _keeping(manifest: Manifest) -> str:
    condition = ", with no --size," if manifest.options.images.size else ""
    return f"--encoding keep{condition} stores JPEGs as they are"


def _loading(manifest: Manifest, output: str) -> list[str]:
    splits = [split.name for split in manifest.splits]
    size = "" if manifest.options.images.fixed_size else ", size=224"
    if (kind := annotations.named(manifest.label_kind)).spatial and not kind.has_background:
        size += ', box_format="xyxy"'
    fold = names.fold_number(splits[0])
    if fold is not None:
        call = f"train, val = data.load(val_fold={fold}, batch_size=32{size})"
    elif {"train", "val"} <= set(splits):
        call = f"train, val = data.load(batch_size=32{size})"
    else:
        call = f'{splits[0]} = data.load_split("{splits[0]}", batch_size=32{size})'
    quoted = json.dumps(output, ensure_ascii=False)
    return ["Load it:", "  import foldpack", f"  data = foldpack.open({quoted})", f"  {call}"]
