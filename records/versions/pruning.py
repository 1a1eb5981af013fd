"""Deleting old versions: only the files that their manifests list."""

from foldpack.records import names, storage
from foldpack.records.errors import DamageError
from foldpack.records.format.manifest import read_manifest
from foldpack.records.versions import commit, finding, tags


def prune(output: str, keep: int | None) -> None:
    """Delete all but the newest `keep` versions and the tagged ones, and finish any pruning."""
    if keep is None:
        return
    doomed = storage.join(output, commit.WORK, "pruning")
    for version in sorted({*finding.list_versions(output)[:-keep]} - {*tags.read(output).values()}):
        # The manifest goes first, so that no reader sees half a version, but it is also the
        # list of what to delete, so it's moved aside.
        manifest = storage.join(finding.version_folder(output, version), names.MANIFEST)
        try:
            aside = storage.join(doomed, names.version_name(version), names.MANIFEST)
            storage.link_new(manifest, aside)
        except FileNotFoundError:
            continue  # another attempt got there first
        storage.delete(manifest)
    for name in storage.children(doomed).folders:
        _delete_version(storage.join(output, name), listed_in=storage.join(doomed, name))
    storage.delete_empty_folders(doomed)
    commit.clear_work(output, published=0)


def _delete_version(folder: str, listed_in: str) -> None:
    try:
        files = read_manifest(listed_in).files
    except (FileNotFoundError, DamageError):
        return
    if not finding.is_version(folder):
        storage.each(storage.delete, (storage.join(folder, file.file) for file in files))
        storage.delete_empty_folders(folder)
    storage.delete(storage.join(listed_in, names.MANIFEST))
