"""The steps of the search as plain functions. Descriptors pass between them only in files."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from foldpack.planning import progress, sources
from foldpack.planning.arrays import Ints
from foldpack.planning.duplicates.edited import search
from foldpack.planning.labels import Labels
from foldpack.planning.queries import query
from foldpack.records import images, storage
from foldpack.records.cores import threads, usable_cores
from foldpack.records.errors import InputError
from foldpack.records.format.descriptor_files import (
    CATALOGUE,
    FOLDER,
    LINKS,
    DescriptorFiles,
    EditedCopies,
    PlacedFile,
    Scratch,
)
from foldpack.records.format.rows import TEST_IMAGES
from foldpack.records.images.descriptors import CODE_BYTES, DESCRIPTOR, Codes, describe, match
from foldpack.records.locator import LOCATOR_COLUMNS, Locator, locators

_PAIRS_AT_ONCE = 1000

Link = tuple[str, str, float, bool, str]  # a row of links.parquet


@dataclass(frozen=True)
class Described:
    file: PlacedFile
    digests: list[str]  # of its images, in order


@dataclass(frozen=True)
class Candidates:
    """Pairs to confirm, and where their descriptors are."""

    places: list[tuple[str, str, int]]  # a digest, a file, and the descriptor's number in it
    pairs: Ints  # positions in `places`


def choose_images(labels: Labels, previous: str | None) -> tuple[Labels, list[pd.DataFrame]]:
    """The images to describe, with only what is needed to read them."""
    rows = query(
        f"SELECT sha256, {', '.join(LOCATOR_COLUMNS)} FROM rows "
        "WHERE reject_kind IS NULL AND origin <> $tests ORDER BY seq",
        rows=labels.rows,
        tests=TEST_IMAGES,
    ).frame()
    if (rows["path"] == "").any():
        raise InputError(
            "--duplicates edited has to unpack this compressed source, and this run writes "
            "nothing\n  convert it, or see its copies with foldpack audit"
        )
    parts = in_parts(rows, DescriptorFiles.of_version(previous))
    progress.announce(progress.DESCRIBING, total=sum(map(len, parts)))
    return labels, parts


def propose_pairs(
    labels: Labels, described: Iterable[Described | None], previous: str | None
) -> tuple[tuple[Labels, DescriptorFiles], list[Candidates]]:
    kept = DescriptorFiles.of_version(previous)
    kept, batches = propose(kept, filter(None, described), labels.work.scratch)
    return (labels, kept), list(batches)


def link_copies(state: tuple[Labels, DescriptorFiles], confirmed: Iterable[list[Link]]) -> Labels:
    labels, kept = state
    found = conclude(kept, confirmed, labels.work.scratch)
    return replace(labels, facts=replace(labels.facts, edited_copies=found))


def in_parts(rows: pd.DataFrame, kept: DescriptorFiles) -> list[pd.DataFrame]:
    """The images that have no descriptor yet. Row order and workers don't change the parts."""
    rows = rows[~rows["sha256"].isin(kept.catalogue()["sha256"])]
    rows = rows.drop_duplicates("sha256").sort_values("sha256")
    step = part_size(len(rows))
    return [rows.iloc[start : start + step] for start in range(0, len(rows), step)]


def part_size(images: int) -> int:
    """Enough parts for the workers to share, and few enough files."""
    return min(max(images // 64, 50), 2000)


def describe_part(
    part: pd.DataFrame, max_pixels: int, scratch: Scratch, tick: Callable[[], None] = lambda: None
) -> Described | None:
    wanted = locators(pa.table(part))
    contents = storage.overlapped(Locator.read, wanted, wanted[0].path, lambda one: one.size)
    found = {}
    for digest, locator, data in zip(part["sha256"], wanted, contents, strict=True):
        try:
            if data is not None:
                found[digest] = describe(sources.image_in(data, locator), max_pixels)
        except images.BadImage:
            pass  # it has changed since it was hashed, and converting will reject it
        tick()
    return save(found, scratch)


def save(descriptors: dict[str, np.void], scratch: Scratch) -> Described | None:
    if not descriptors:
        return None
    content = b"".join(descriptor.tobytes() for descriptor in descriptors.values())
    name = f"{FOLDER}/{hashlib.sha256(''.join(descriptors).encode()).hexdigest()[:16]}.bin"
    return Described(PlacedFile.write(name, content, scratch), list(descriptors))


def propose(
    kept: DescriptorFiles, described: Iterable[Described], scratch: Scratch
) -> tuple[DescriptorFiles, Iterator[Candidates]]:
    """Add the new files to the catalogue, and search all the images for the new ones' copies."""
    catalogue = kept.catalogue()
    first_new = len(catalogue)
    new = sorted({part.file.listed.file: part for part in described}.items())
    if not new:
        return kept, iter(())
    added = (pd.DataFrame({"sha256": part.digests, "file": name}) for name, part in new)
    catalogue = pd.concat([catalogue, *added], ignore_index=True)
    kept = kept.with_files(*(part.file for _, part in new))
    files = [kept.files[name] for name in catalogue["file"].unique()]
    codes, owners = _indexed_codes(files)
    once = ~catalogue["sha256"].duplicated().to_numpy()[owners]  # an audit's parts may overlap
    pairs = search.candidates(codes[once], owners[once], first_new)
    places = catalogue.assign(
        file=catalogue["file"].map({file.listed.file: file.path for file in files}),
        number=catalogue.groupby("file").cumcount(),
    )
    return kept.with_table(CATALOGUE, catalogue, scratch), _in_batches(pairs, places)


def _indexed_codes(files: Sequence[PlacedFile]) -> tuple[Codes, Ints]:
    codes, counts = [np.empty((0, CODE_BYTES), np.uint8)], []
    near = files[0].path
    for content in storage.overlapped(PlacedFile.read, files, near, lambda f: f.listed.bytes):
        descriptors = np.frombuffer(content, DESCRIPTOR)
        used = np.arange(search.INDEXED) < descriptors["count"][:, None]
        codes.append(descriptors["codes"][:, : search.INDEXED][used])
        counts.append(used.sum(axis=1))
    each = np.concatenate(counts)
    return np.concatenate(codes), np.repeat(np.arange(len(each)), each)


def _in_batches(pairs: Ints, places: pd.DataFrame) -> Iterator[Candidates]:
    for start in range(0, len(pairs), _PAIRS_AT_ONCE):
        used, renumbered = np.unique(pairs[start : start + _PAIRS_AT_ONCE], return_inverse=True)
        chosen = list(places.iloc[used].itertuples(index=False, name=None))
        yield Candidates(chosen, renumbered.reshape(-1, 2))


def confirm(batch: Candidates) -> list[Link]:
    def read(place: tuple[str, str, int]) -> np.void:
        content = storage.read(place[1], place[2] * DESCRIPTOR.itemsize, DESCRIPTOR.itemsize)
        descriptor: np.void = np.frombuffer(content, DESCRIPTOR)[0]
        return descriptor

    digests = [digest for digest, _, _ in batch.places]
    descriptors = list(storage.overlapped(read, batch.places, batch.places[0][1]))
    links = []
    for pair in batch.pairs.tolist():
        one, other = sorted(pair, key=digests.__getitem__)  # whichever of them came first
        if found := match(descriptors[one], descriptors[other]):
            links.append((digests[one], digests[other], found.agreement, found.whole, found.edit))
    return links


def conclude(kept: DescriptorFiles, found: Iterable[list[Link]], scratch: Scratch) -> EditedCopies:
    """Add the new links to those that were kept."""
    links = kept.links()
    new = pd.DataFrame(list(itertools.chain(*found)), columns=links.columns).astype(links.dtypes)
    links = pd.concat([links, new]).drop_duplicates(["one", "other"])
    links = links.sort_values(["one", "other"], ignore_index=True)
    files = kept.with_table(LINKS, links, scratch).files
    return EditedCopies(links, tuple(files[name] for name in sorted(files)))


def find_here(labels: Labels, previous: str | None, max_pixels: int) -> Labels:
    """The graph's steps, in this process."""
    describe_here = partial(describe_part, max_pixels=max_pixels, scratch=labels.work.scratch)
    with threads(labels.spec.options.run.workers or usable_cores()) as pool:
        described = pool.map(describe_here, choose_images(labels, previous)[1])
        state, batches = propose_pairs(labels, list(described), previous)
        return link_copies(state, pool.map(confirm, batches))
