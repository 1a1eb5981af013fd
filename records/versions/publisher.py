"""Turning finished shards into a version: the side files, the manifest, the commit, the pruning."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any

from foldpack.records import names, storage
from foldpack.records.errors import FoldpackError, InputError
from foldpack.records.format.manifest import Manifest, SideFile
from foldpack.records.format.shard import ShardWriter
from foldpack.records.versions import commit, pruning
from foldpack.records.versions.commit import Target
from foldpack.records.versions.side_files import Content


def publish(
    target: Target,
    draft: Manifest,
    file_paths: Mapping[str, str],
    beside: Callable[[Manifest], Iterable[tuple[str, Content]]],
) -> None:
    """Publish the version that `draft` describes, given where its files are, by name.

    `beside` makes the side files that the draft doesn't list yet.
    """
    manifest = dataclasses.replace(
        draft,
        version=target.version,
        parent=target.parent,
        run=target.run,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
    )
    # A file that comes in blocks is written at once, as its rows are read. Small ones overlap.
    each = (f if isinstance(f[1], bytes) else _save(target, *f) for f in beside(manifest))
    saved = list(storage.overlapped(partial(_unless_saved, target), each, target.output, _held))
    listed = (*draft.side_files, *(file for file, _ in saved))
    manifest = dataclasses.replace(manifest, side_files=listed)
    saved.append(_save(target, names.MANIFEST, manifest.to_bytes()))
    paths = {**file_paths, **{file.file: path for file, path in saved}}
    if len(paths) <= len(manifest.files):
        raise InputError("name_template gives two files one name: put {split} and {shard} in it")
    commit.publish(target, paths)
    pruning.prune(target.output, draft.options.run.keep_versions)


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


def _unless_saved(target: Target, file: tuple[Any, Any]) -> tuple[SideFile, str]:
    return _save(target, *file) if isinstance(file[1], bytes) else file


def _held(file: tuple[Any, Any]) -> int:
    return len(file[1]) if isinstance(file[1], bytes) else 0


def _save(target: Target, name: str, content: Content) -> tuple[SideFile, str]:
    path = target.scratch(storage.name(name))
    with ShardWriter(path) as writer:
        for block in [content] if isinstance(content, bytes) else content:
            writer.write(block)
    return SideFile(name, writer.size, writer.sha256), path
