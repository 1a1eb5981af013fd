"""The commands on an output's versions."""

import contextlib
import dataclasses
import itertools
import json
import re
from typing import Any

from foldpack.cli.command import JSON, command, flag, path
from foldpack.records import names, storage
from foldpack.records.errors import InputError
from foldpack.records.format.manifest import read_manifest
from foldpack.records.versions import finding
from foldpack.records.wording import byte_size, counted, printable

_OUTPUT = flag("output", "OUT", "the --output of a conversion", type=path)
_VERSION = "such as 3, v0003 or a tag"
_MOST_IDS, _SHOWN, _AT_ONCE = 50, 10, 10_000
_COUNTS = ("records", "rejected", "added", "removed", "relabelled", "edited", "renamed")
_DRAWING = re.compile(r"(?<=\}) #[0-9a-f]{16}$")  # the hash that follows an image's objects
_HEADINGS = {"columns": "with other values in their columns", "moved": "moved to another split"}


@command(_OUTPUT, JSON)
def versions(output: str, as_json: bool) -> None:
    """List an output's versions, and what changed in each."""
    from foldpack import counting, summary

    newest, tagged = finding.require_version(output), finding.read_tags(output)
    folders = [finding.version_folder(output, n) for n in finding.list_versions(output)] or [newest]
    entries, notes, seen = [], [""], set[tuple[str, str]]()
    rows = [["version", "created (UTC)", "size", "adds", *_COUNTS]]
    manifests = storage.overlapped(read_manifest, folders, output)
    for folder, manifest in zip(folders, manifests, strict=True):
        # Names for one file on a disk have one stamp, while a bucket holds each copy apart.
        hashes = {storage.join(folder, file.file): file.sha256 for file in manifest.files}
        files = {(hashes.get(f.path, f.path), f.stamp): f.size for f in storage.walk(folder)}
        adds = sum(size for file, size in files.items() if file not in seen)
        seen |= files.keys()
        own = [tag for tag, version in tagged.items() if version == manifest.version]
        about = {"tags": own, "adds_bytes": adds, "rolled_back_to": manifest.rolled_back_to}
        entry: dict[str, Any] = summary.figures(manifest, folder) | about
        entry |= {"created": manifest.created}
        entries.append(entry)
        when, sizes = manifest.created[:16].replace("T", " "), (entry["bytes"], adds)
        counts = (f"{entry[count]:,}" for count in _COUNTS)
        rows.append([names.version_name(manifest.version), when, *map(byte_size, sizes), *counts])
        lines = [*(f"Tagged {tag}" for tag in own), *summary.causes(manifest)]
        notes.append("".join(f"\n  {line}" for line in lines))
    text = "\n".join(map("".join, zip(counting.columns(rows), notes, strict=True)))
    print(json.dumps({"versions": entries}) if as_json else text)


@command(_OUTPUT, flag("others", "VERSION", "a number, a tag or a path", nargs="*"), JSON)
def diff(output: str, others: list[str], as_json: bool) -> None:
    """List the options, classes and records that two versions differ in.

      foldpack diff out                # the last two
      foldpack diff out 1 approved     # by number or tag
      foldpack diff out/v0001 other

    One VERSION alone is compared with the newest. --json lists every change.
    """
    newest, numbers = finding.require_version(output), finding.list_versions(output)
    if len(others) > 2 or (not others and len(numbers) < 2):
        raise InputError(
            f"diff needs two versions, and has {len(others) or 1}\n"
            "  write foldpack diff OUT 1 2, or foldpack diff OUT/v0001 OTHER"
        )
    if len(others) == 1 and (other := finding.find_version(storage.normalise(others[0]))):
        folders = [newest, other]
    else:
        asked = (finding.named_version(output, name) for name in others or [str(numbers[-2])])
        folders = [*(finding.version_folder(output, number) for number in asked), newest]
    _print_difference(folders[0], folders[1], as_json)


def _print_difference(older: str, newer: str, as_json: bool) -> None:
    from foldpack.planning.refresh import difference

    was, now = read_manifest(older), read_manifest(newer)
    options = difference.options_between(was.options, now.options)
    records = difference.between(older, newer, None if as_json else _SHOWN)
    pairs = enumerate(itertools.zip_longest(was.classes, now.classes))
    classes = {id_: pair for id_, pair in pairs if pair[0] != pair[1]}
    if as_json:  # in pieces, since a row takes several times the memory as Python's objects
        head = {"versions": [older, newer], "options": options, "classes": classes}
        print(json.dumps(head).removesuffix("}"), end="")
        for kind, rows in records.rows.items():
            print(f', "{kind}": [', end="")
            for start in range(0, len(rows), _AT_ONCE):
                piece = json.dumps(rows.iloc[start : start + _AT_ONCE].to_dict("records"))[1:-1]
                print(f", {piece}" if start else piece, end="")
            print("]", end="")
        print("}")
        return
    lines = [f"{flag}: {then} -> {later}" for flag, (then, later) in options.items()]
    lines += [f"class {id_}: {a or '(none)'} -> {b or '(none)'}" for id_, (a, b) in classes.items()]
    for kind, rows in records.rows.items():
        if count := records.counts[kind]:
            lines.append(f"{counted(count, 'record')} {_HEADINGS.get(kind, kind)}")
            for name, then, later in rows.itertuples(index=False):
                lines.append(f"  {name}{_detail(kind, then, later)}")
        if count > _SHOWN:
            lines.append("  --json lists them all")
    print(f"{storage.shown(older)} -> {storage.shown(newer)}")
    for line in lines or ["No option, class or record differs."]:
        print(printable(line, 300))


def _detail(kind: str, then: str, later: str) -> str:
    if kind in ("added", "removed"):  # a test image or an extra row may have a fold's row's name
        return f" ({then or later})"
    if kind == "renamed":
        return f" (was {then})"
    if kind not in ("relabelled", "moved"):
        return ""
    then, later = (_DRAWING.sub("", cell) for cell in (then, later))
    return f": {then}, drawn differently" if then == later else f": {then} -> {later}"


@command(_OUTPUT, flag("version", "VERSION", _VERSION), JSON)
def rollback(output: str, version: str, as_json: bool) -> None:
    """Publish an older version's content as the newest.

      foldpack rollback out 3

    Every version stays.
    """
    from foldpack import summary
    from foldpack.planning.refresh.rollback import roll_back

    manifest = read_manifest(folder := roll_back(output, version))
    if as_json:
        described = {"version": manifest.version, "path": folder, "records": manifest.records}
        print(json.dumps(described | vars(manifest.changes)))
        return
    older = names.version_name(manifest.rolled_back_to or 0)
    print(f"Published {storage.shown(folder)}, with the content of {older}")
    print(summary.since_parent(manifest))
    print("A refresh that would bring those changes back will stop, until the source is mended.")


@command(
    _OUTPUT,
    flag("version", "VERSION", _VERSION, nargs="?"),
    flag("name", "NAME", "a new tag, or one to move", nargs="?"),
    flag("--delete", "NAME", "take a tag away; its version stays"),
)
def tag(output: str, version: str, name: str | None, delete: str | None) -> None:
    """Name a version, and keep it from being pruned.

      foldpack tag out 3 approved
      foldpack tag out --delete approved

    OUT/NAME then stands for that version in any command.
    """
    if not (name := delete or name) or (delete and version):
        raise InputError("write foldpack tag OUT VERSION NAME, or foldpack tag OUT --delete NAME")
    file, was = finding.tag_path(output, name), finding.tagged_version(output, name)
    if not delete:
        finding.put_tag(output, name, number := finding.named_version(output, version))
        print(f"{name} now names {storage.shown(finding.version_folder(output, number))}")
    elif was:
        storage.delete(file)
    else:
        raise InputError(f"{storage.shown(output)} has no tag {name}")
    if was and was != finding.tagged_version(output, name):
        print(f"{name} no longer names {names.version_name(was)}")


@command(
    _OUTPUT,
    flag("ids", "ID", "an image_name, as in folds.csv", nargs="*"),
    flag("--group", "VALUE", "this group's images, now and in future; repeatable", action="append"),
    flag("--from", "FILE", "ids: one a line, or a table's column image_name", dest="file"),
    flag("--yes", "", "don't ask before deleting"),
)
def erase(
    output: str, ids: list[str], group: list[str] | None, file: str | None, yes: bool
) -> None:
    """Take images out of every version, as for a withdrawn consent.

      foldpack erase out 1000015157.jpg 1000201771.jpg
      foldpack erase out --group patient-17

    It publishes a version without them, deletes every version and work file that
    holds them, and keeps later refreshes from bringing them back. If it's
    interrupted, run it again.
    """
    from foldpack.planning import erasing

    ids = [*ids, *(_ids_in(storage.normalise(file)) if file else ())]
    if not (ids or group):
        raise InputError("give the ids to erase, or --group VALUE, or --from a file that has some")
    erasure = erasing.plan(output, ids, group or [])
    count, some = erasure.images.first_ids(_MOST_IDS)
    if erasure.publishes:
        print(f"To erase: {counted(count, 'image')}, with any balancing copies\n  {some}".rstrip())
        print(f"To publish: {storage.shown(erasure.target.folder)}")
    else:
        print("The newest version is without these already")
    if some := erasure.relatives.first_ids(_MOST_IDS)[1]:
        print(f"Near copies, or of the same group, but staying unless you name them too: {some}")
    print("To delete:")
    for number, named in erasure.versions.items():
        folder = storage.shown(storage.join(erasure.target.output, names.version_name(number)))
        print(f"  {folder}, tagged {', '.join(named)}" if named else f"  {folder}")
    print("  any work files, and so the work of a refresh that is running now")
    with contextlib.suppress(EOFError):
        yes = yes or input("This can't be undone. Erase? [y/N] ").strip().lower() in ("y", "yes")
    if not yes:
        raise InputError("nothing was erased\n  answer yes, or pass --yes")
    erasing.carry_out(erasure)
    newest = erasure.target.folder if erasure.publishes else erasure.target.parent_folder
    print(f"Erased. The newest version is {storage.shown(newest or '')}")


def _ids_in(file: str) -> list[str]:
    from foldpack.planning.sources import table_formats
    from foldpack.planning.sources.cell_table import TableOptions
    from foldpack.records.format import spreadsheet

    if not storage.stat(file):
        raise InputError(f"there is no file {storage.shown(file)}, which --from names")
    with contextlib.suppress(UnicodeDecodeError):
        text = storage.read(file).decode("utf-8-sig")
        if "image_name" not in text.lower().replace(" ", "_"):
            return list(filter(None, map(str.strip, text.splitlines())))
    cells = spreadsheet.unescaped(table_formats.load(file, TableOptions(), may_be_empty=True).cells)
    cells = cells.rename(columns=lambda name: name.lower().replace(" ", "_"))
    return list(filter(None, cells.get("image_name", ())))


@command(
    flag("source", "OUT", "an output, or one version in it", type=path),
    flag("destination", "DEST", "the folder that the versions go in", type=path),
    flag("--create-bucket", "", "create DEST's bucket if it's missing"),
    flag("--project", "NAME", "the Google Cloud project of a new bucket"),
    JSON,
)
def copy(
    source: str, destination: str, create_bucket: bool, project: str | None, as_json: bool
) -> None:
    """Copy an output, or one version, to another folder or a bucket."""
    from tqdm import tqdm

    from foldpack.records.versions.copying import Copy

    job, results = Copy(source, destination), []
    storage.check_writable(destination, create_bucket, project)
    with tqdm(total=job.size, unit="B", unit_scale=True, leave=False, disable=None) as bar:
        for copied in job.run(bar.update):
            results.append(dataclasses.asdict(copied))
            if not as_json:
                bar.write(
                    f"{storage.shown(copied.path)}: {copied.sent:,} copied "
                    f"({copied.sent_bytes / 1e6:,.1f} MB), {copied.linked:,} taken from an "
                    f"earlier version, {copied.skipped:,} already there"
                )
    if as_json:
        print(json.dumps({"versions": results}))
