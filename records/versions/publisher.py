"""Turning finished shards into a version: the side files, the manifest, the commit, the pruning."""

import contextlib
import dataclasses
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime

from foldpack.records import names, storage
from foldpack.records.errors import DamageError, FoldpackError, InputError
from foldpack.records.format.descriptor_files import Content, PlacedFile
from foldpack.records.format.manifest import Manifest, read_manifest
from foldpack.records.versions import commit, finding, tags
from foldpack.records.versions.commit import Target


def publish(
    target: Target,
    draft: Manifest,
    file_paths: Mapping[str, str],
    beside: Callable[[Manifest], Iterable[tuple[str, Content]]],
) -> None:
    """Publish the version that `draft` describes, given where its files are, by name.

    `beside` makes the side files that the draft doesn't list yet.
    """
    now = datetime.now(UTC).isoformat(timespec="seconds")
    manifest = dataclasses.replace(
        draft, version=target.version, parent=target.parent, run=target.run, created=now
    )

    def save(file: tuple[str, Content]) -> PlacedFile:
        return PlacedFile.write(*file, target.scratch)

    def size(file: tuple[str, Content]) -> int:
        """One that comes in blocks is written alone, as its rows are read. Small ones overlap."""
        return len(file[1]) if isinstance(file[1], bytes) else sys.maxsize

    saved = list(storage.overlapped(save, beside(manifest), target.output, size))
    listed = (*draft.side_files, *(file.listed for file in saved))
    manifest = dataclasses.replace(manifest, side_files=listed)
    saved.append(save((names.MANIFEST, manifest.to_bytes())))
    paths = {**file_paths, **{file.listed.file: file.path for file in saved}}
    if len(paths) <= len(manifest.files):
        raise InputError("name_template gives two files one name: put {split} and {shard} in it")
    commit.publish(target, paths)
    prune(target.output, draft.options.run.keep_versions)


@contextlib.contextmanager
def discarding_on_failure(target: Target) -> Iterator[None]:
    """For a run whose work no later run can reuse."""
    try:
        yield
    except BaseException:
        with contextlib.suppress(FoldpackError):  # the first error is the one to report
            if commit.committed_by(target) != target.run:
                commit.discard_own_work(target)
        raise


def prune(output: str, keep: int | None) -> None:
    """Delete all but the newest `keep` versions and the tagged ones, and finish any pruning."""
    if keep is None:
        return
    doomed = storage.join(output, commit.WORK, "pruning")
    for version in sorted({*finding.list_versions(output)[:-keep]} - {*tags.read(output).values()}):
        # The manifest goes first, so that no reader sees half a version, but it is also the
        # list of all that may be deleted, so it's moved aside.
        manifest = f"{names.version_name(version)}/{names.MANIFEST}"
        with contextlib.suppress(FileNotFoundError):  # another attempt got there first
            storage.link_new(storage.join(output, manifest), storage.join(doomed, manifest))
            storage.delete(storage.join(output, manifest))
    for name in storage.children(doomed).folders:
        with contextlib.suppress(FileNotFoundError, DamageError):
            files = read_manifest(storage.join(doomed, name)).files
            if not finding.is_version(folder := storage.join(output, name)):
                storage.delete_all((storage.join(folder, file.file) for file in files), folder)
            storage.delete(storage.join(doomed, name, names.MANIFEST))
    storage.delete_empty_folders(doomed)
    commit.clear_work(output, published=0)
