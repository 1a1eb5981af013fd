"""Taking images out of an output for good. It needs no source, and decodes nothing.

The new version comes first, with the list of what is erased. Each deletion follows from that
list, so a run that was killed is finished by the next.
"""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from typing import get_args

import numpy as np
import pandas as pd
import pyarrow as pa

from foldpack.planning import cross_checks, publishing
from foldpack.planning.queries import Query, index_table, numbered, patched, query
from foldpack.planning.refresh import rollback
from foldpack.planning.refresh.erased import BYTES, ENTRY, GROUP, ID, Erased
from foldpack.planning.refresh.previous import Previous, index_of
from foldpack.planning.sources.relatives import DAY, PATIENT, VIDEO
from foldpack.records import annotations, names, storage
from foldpack.records.annotations import spelling
from foldpack.records.errors import DamageError, InputError
from foldpack.records.format import framing, index, spreadsheet
from foldpack.records.format.descriptor_files import CATALOGUE, LINKS, DescriptorFiles, PlacedFile
from foldpack.records.format.framing import ShardWriter
from foldpack.records.format.manifest import Changes, Manifest, Shard
from foldpack.records.format.rows import COPY, REPEAT
from foldpack.records.images import provenance
from foldpack.records.images.descriptors import DESCRIPTOR
from foldpack.records.images.faults import Kind
from foldpack.records.versions import commit, finding, inheriting, publisher
from foldpack.records.wording import listed


@dataclass(frozen=True)
class Erasure:
    """What erasing would do."""

    target: commit.Target
    erased: Erased
    publishes: bool
    images: Query  # the newest index's rows that go, without balancing copies
    relatives: Query  # those that stay, though they are near copies or share a group
    versions: dict[int, list[str]]  # those to delete, with their tags


def plan(output: str, ids: Collection[str], groups: Collection[str]) -> Erasure:
    target = commit.next_target(output)
    newest = target.parent_folder or finding.require_version(output)
    numbers = (n for n in finding.numbered_folders(output) if n <= (target.parent or 0))
    folders = {number: finding.version_folder(output, number) for number in numbers}
    whole = {n: rows for n, folder in folders.items() if (rows := _index_if_whole(folder))}
    known, before = numbered(index_of(newest, repair=False)), Erased.of_version(newest)
    union = " UNION ALL BY NAME ".join(f"FROM v{number}" for number in whole)
    ever = query(union, **{f"v{number}": rows for number, rows in whole.items()})
    erased = _with_marks(before, ever, set(ids), {_as_stored(g, ever, before) for g in groups})

    rows = erased.marking(known)
    gone, staying = rows.where("is_erased"), rows.where("NOT is_erased")
    if not staying.where("status = $written", written=index.WRITTEN).count():
        raise InputError(f"no record would be left: delete {storage.shown(output)} instead")
    named = query(
        'SELECT DISTINCT image_name, if("group" IN (SELECT "group" FROM staying), NULL, "group") '
        "FROM ever WHERE is_erased AND origin <> $copy",
        ever=erased.marking(ever),
        staying=staying,
        copy=COPY,
    ).lines()
    erased = erased.hiding((id_ for id_, _ in named), (group for _, group in named if group))
    publishes, tagged = erased != before, finding.read_tags(output)
    versions = {
        number: [tag for tag in tagged if tagged[tag] == number]
        for number, folder in folders.items()
        if (publishes if folder == newest else _holds(folder, whole.get(number), erased))
    }
    links = (f"{link} IN (SELECT {link} FROM gone)" for link in ("duplicate_set", '"group"'))
    alike = staying.where(f"origin <> $copy AND ({' OR '.join(links)})", gone=gone, copy=COPY)
    images = gone.where("origin <> $copy", copy=COPY)
    return Erasure(target, erased, publishes, images, alike, versions)


def _index_if_whole(folder: str) -> Query | None:
    try:
        return index_of(folder, repair=False) if finding.is_version(folder) else None
    except DamageError:
        return None


def _as_stored(group: str, ever: Query, erased: Erased) -> str:
    """A DICOM patient's id, a video's name or a day is stored in another form."""
    patient = PATIENT + provenance.pseudonym(group)
    forms = spelling.canonical(group), patient, VIDEO + group, DAY + group
    stored = (f for f in forms if erased.has(GROUP, f) or ever.where('"group" = $f', f=f).count())
    return next(stored, group)


def _with_marks(erased: Erased, ever: Query, ids: set[str], groups: set[str]) -> Erased:
    """Mark the images, under each id that they have had, and with all the bytes that they had."""

    def having(condition: str, values: set[str]) -> Query:
        return ever.where(condition, given=pa.table({"value": pa.array(values, pa.string())}))

    def distinct(column: str, rows: Query) -> set[str]:
        return set(filter(None, query(f'SELECT DISTINCT "{column}" FROM rows', rows=rows).values()))

    for kind, values, what in ((ID, ids, "id"), (GROUP, groups, "group")):
        found = having(f'"{kind}" IN (FROM given)', values)
        if unknown := sorted(v for v in values - distinct(kind, found) if not erased.has(kind, v)):
            raise InputError(
                f"no version has the {what} {listed(unknown, 5)}, so nothing was erased\n"
                f"  spell it as the column {kind} of {names.INDEX} does"
            )
    ids = ids | distinct(ID, having('"group" IN (FROM given)', groups))
    ids |= distinct("source_name", having("image_name IN (FROM given)", ids))
    rows = having("image_name IN (FROM given) OR source_name IN (FROM given)", ids)
    # A bad file may be the same error page as many others.
    sound = rows.where("coalesce(reject_kind, '') NOT IN $faults", faults=list(get_args(Kind)))
    erased = erased.adding(ID, distinct(ID, rows)).adding(BYTES, distinct(BYTES, sound))
    return erased.adding(GROUP, groups)


def _holds(folder: str, known: Query | None, erased: Erased) -> bool:
    """What is left of a damaged or half-deleted version may hold anything."""
    if known is None:
        return finding.has_remains(folder)
    if erased.marking(known).where("is_erased").count():
        return True
    texts = list(finding.manifest_of(folder).warnings)
    if storage.stat(unused := storage.join(folder, names.UNUSED_CSV)):
        texts += storage.read(unused).decode().splitlines()
    return any(erased.hide(text) != text for text in texts)


def carry_out(erasure: Erasure) -> None:
    target = erasure.target
    if erasure.publishes:
        with publisher.discarding_on_failure(target):
            _publish(target, erasure.erased)
    for version, its_tags in erasure.versions.items():
        folder = finding.version_folder(target.output, version)
        storage.each(storage.delete, (finding.tag_path(target.output, tag) for tag in its_tags))
        storage.delete(storage.join(folder, names.MANIFEST))
        paths = (file.path for file in storage.walk(folder))
        last = storage.join(folder, names.INDEX)
        storage.each(storage.delete, (path for path in paths if path != last))
        storage.delete_all([last], folder)
    work = storage.join(target.output, commit.WORK)
    storage.delete_all((file.path for file in storage.walk(work)), work)


def _publish(target: commit.Target, erased: Erased) -> None:
    previous = Previous.read(target.parent_folder or "")
    if previous.damaged:
        raise DamageError(
            f"{storage.shown(previous.folder)} is damaged: {listed(sorted(previous.damaged))}"
            "\n  mend it with convert --repair, and erase again"
        )
    then = inheriting.as_last_run(target.output, previous.manifest)
    known = erased.marking(numbered(index_table(previous.folder)))
    gone = known.where("is_erased AND origin <> $copy", copy=COPY).frame()
    rows, draft, paths = _with_shards(_staying(known, erased), previous.folder, then, target)
    records = rows.where("status = $written", written=index.WRITTEN)
    tables = dict(_tables(previous, set(gone["image_name"]), erased))
    objects = cross_checks.count_objects(records, annotations.named(then.label_kind))
    if objects.listed is not None:
        tables[names.OBJECTS_CSV] = objects.listed

    # The index has one row for an id, so any further rejected rows only repeated it.
    rejects = Counter(then.rejects) - Counter(gone["reject_kind"])
    rejects -= Counter({REPEAT: rejects.total() - len(tables.get(names.REJECTED_CSV, ()))})
    removed = then.records - draft.records
    lost = removed + then.rejected - rejects.total()
    if lost and then.seen is not None:
        entries = pd.DataFrame([ENTRY] * lost).drop(columns="kind")
        tables[names.UNUSED_CSV] = pd.concat([tables.get(names.UNUSED_CSV), entries])
    carried = [*_descriptors(previous.folder, erased, target), *_undone(previous, erased, target)]
    carried.append(PlacedFile.write(names.ERASED, erased.to_bytes(), target.scratch))
    draft = dataclasses.replace(
        draft,
        side_files=tuple(file.listed for file in carried),
        rejects=dict(rejects),
        unused=dict(Counter(then.unused) + Counter({ENTRY.kind: lost})),
        objects=objects.fates,
        leaks=cross_checks.leaks(records, then.options.folds.duplicates),
        warnings=tuple(map(erased.hide, then.warnings)),
        source_bytes=query("SELECT coalesce(sum(size), 0) FROM rows", rows=records).value(),
        changes=Changes(removed=removed, reused=draft.records),
        repaired=(),
        changed_options=then.changed_options if then.rolled_back_to else {},  # which stay held
    )
    paths |= {file.listed.file: file.path for file in carried}
    csvs = {name: [table] for name, table in tables.items()}
    beside = partial(publisher.side_files, rows.in_order().batches, csvs)
    publisher.publish(target, draft, paths, beside)


def _staying(known: Query, erased: Erased) -> Query:
    rows = query(
        """
        SELECT * REPLACE (
            if(count(*) OVER (PARTITION BY duplicate_set) > 1, duplicate_set, NULL) AS duplicate_set
        ), seq AS position, false AS fresh
        FROM known WHERE NOT is_erased
        """,
        known=known,
    )
    reasons = query("SELECT seq, reason FROM rows WHERE reason NOTNULL", rows=rows).lines()
    return patched(rows, [(seq, erased.hide(why)) for seq, why in reasons], ["reason"])


def _with_shards(
    rows: Query, folder: str, then: Manifest, target: commit.Target
) -> tuple[Query, Manifest, dict[str, str]]:
    """Copy the records that stay out of each shard that loses any. Give each file's path too."""
    counts = dict(query("SELECT shard, count(*) FROM rows GROUP BY ALL", rows=rows).lines())
    kept = {shard.file: shard for shard in (*then.shards, *then.augmented) if shard.file in counts}
    paths = {name: storage.join(folder, name) for name in kept}
    touched = [name for name, shard in kept.items() if counts[name] < shard.records]
    text = 'SELECT shard, seq, "offset", length FROM rows WHERE shard IN $touched ORDER BY seq'
    places = query(text, rows=rows, touched=touched).lines() if touched else []
    moved, compression = [], then.options.records.compression
    for name, records in itertools.groupby(places, lambda place: place[0]):
        old, paths[name] = paths[name], target.scratch("shard")
        with storage.open_read(old) as stream, ShardWriter(paths[name], compression) as new:
            for _, seq, offset, length in records:
                stream.seek(offset)
                moved.append((seq, *new.add(framing.unframe(stream.read(length), compression))))
        split, crc32c = kept[name].split, new.crc32c.text
        kept[name] = Shard("", split, new.records, new.size, new.sha256, {}, crc32c)
    copies = {shard.file for shard in then.augmented}
    shards = [(shard, name in copies) for name, shard in kept.items()]
    rows = query(
        "FROM rows LEFT JOIN numbers USING (shard)",
        rows=patched(rows, moved, ["offset", "length"]),
        numbers=pa.table({"shard": list(kept), "shard_number": range(len(kept))}),
    )
    draft, files = publishing.with_shards(then, shards, rows.where("shard NOTNULL"))
    renamed = "SELECT * REPLACE ($files[shard_number + 1] AS shard) FROM rows"
    rows = query(renamed, rows=rows, files=files)
    return rows, draft, dict(zip(files, paths.values(), strict=True))


def _tables(
    previous: Previous, ids: set[str], erased: Erased
) -> Iterator[tuple[str, pd.DataFrame]]:
    for name in names.TABLES:
        if file := PlacedFile.of_version(previous.folder, previous.manifest, name):
            table = spreadsheet.from_csv(file.read("mend it with convert --repair"))
            if "image_name" in table:
                table = table[~table["image_name"].isin(ids)]
            if "set" in table:
                table = table[table["set"].duplicated(keep=False)]
            texts = table.columns.intersection(["entry", "reason"])
            yield name, table.assign(**{text: table[text].map(erased.hide) for text in texts})


def _descriptors(folder: str, erased: Erased, target: commit.Target) -> list[PlacedFile]:
    kept = DescriptorFiles.of_version(folder)
    if not kept.files:
        return []
    catalogue, links, files = kept.catalogue(), kept.links(), []
    stays = ~catalogue["sha256"].map(partial(erased.has, BYTES)).astype(bool)
    for name, its in stays.groupby(catalogue["file"]):
        file = kept.files[str(name)]
        if its.all():
            files.append(file)
        elif its.any():
            rest = np.frombuffer(file.read(), DESCRIPTOR)[its.to_numpy()].tobytes()
            files.append(PlacedFile.write(file.listed.file, rest, target.scratch))
    digests = catalogue.loc[stays, "sha256"]
    links = links[links["one"].isin(digests) & links["other"].isin(digests)]
    kept = DescriptorFiles({}).with_files(*files).with_table(LINKS, links, target.scratch)
    return list(kept.with_table(CATALOGUE, catalogue[stays], target.scratch).files.values())


def _undone(previous: Previous, erased: Erased, target: commit.Target) -> Iterator[PlacedFile]:
    if file := PlacedFile.of_version(previous.folder, previous.manifest, names.ROLLED_BACK):
        held = erased.marking(rollback.from_bytes(file.read()), (ID, BYTES))
        rest = query("SELECT * EXCLUDE (is_erased) FROM held WHERE NOT is_erased", held=held)
        yield PlacedFile.write(names.ROLLED_BACK, rollback.to_bytes(rest.table()), target.scratch)
