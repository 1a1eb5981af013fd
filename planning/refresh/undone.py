"""What a rollback undid, which a refresh must not bring back.

A bad night has good changes too. So only the commonest kind of change to old records is held,
or else the changed options, or else the added images.
"""

import pyarrow as pa
import pyarrow.parquet as pq

from foldpack.planning.queries import Query, query
from foldpack.planning.refresh import difference
from foldpack.planning.refresh.comparing import Comparison
from foldpack.planning.refresh.previous import Previous
from foldpack.records import names, storage
from foldpack.records.errors import FoldpackError
from foldpack.records.format.descriptor_files import PlacedFile
from foldpack.records.options import Options
from foldpack.records.wording import counted

# For each kind, when a row has that change again, and how to say so.
_AGAIN = {
    "relabelled": ("label_changed AND rows.label = held.label", "relabelled"),
    "removed": ("true", "removed"),
    "edited": ("edited AND rows.sha256 = held.sha256", "edited"),
    "columns": ("relabelled AND rows.kept_hash = held.kept_hash", "given other values"),
    "added": ("NOT had_record AND rows.label IS NOT DISTINCT FROM held.label", "added"),
}


def listing(good: str, bad: str, counts: dict[str, int], has_options: bool) -> pa.Table:
    """The changes to hold, of those from one version to the other, which `counts` counts."""
    kind = max((kind for kind in _AGAIN if kind != "added"), key=counts.__getitem__)
    if not counts[kind] and not has_options:
        kind = "added"
    return query(
        """
        SELECT $kind AS kind, origin, coalesce(old_image_name, image_name) AS image_name,
            label, sha256, kept_hash
        FROM changed ORDER BY ALL
        """,
        changed=difference.paired(good, bad).where(f'"{kind}"'),
        kind=kind,
    ).table()


def to_bytes(held: pa.Table) -> bytes:
    pq.write_table(held, buffer := pa.BufferOutputStream(), compression="zstd")
    return bytes(buffer.getvalue())


def from_bytes(content: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)


def check(found: Comparison, options: Options, previous: Previous) -> None:
    then = previous.manifest
    if not (file := PlacedFile.of_version(previous.folder, then, names.ROLLED_BACK)):
        return
    if len(held := from_bytes(file.read("pass --reapply to go on without it"))):
        test, said = _AGAIN[kind := held["kind"][0].as_py()]
        count, ids = _returning(found, held, kind, test).first_ids()
        again = f"{counted(count, 'image')} {said}: {ids}" if count else ""
    else:
        undone, changed = then.changed_options, difference.options_between(then.options, options)
        again = ", ".join(f"{f} {to[1]}" for f, to in changed.items() if to[::-1] == undone.get(f))
    if again:
        raise FoldpackError(
            f"this would bring back what the rollback to version {then.rolled_back_to} undid, so "
            f"{storage.shown(previous.folder)} stands\n  {again}\n"
            "  mend the source or the job; or if these changes are right, pass --reapply once"
        )


def _returning(found: Comparison, held: pa.Table, kind: str, test: str) -> Query:
    rows, same = found.sound, "coalesce(renamed_from, rows.image_name) = held.image_name"
    if kind == "removed":
        rows, same = found.removed, "rows.image_name = held.image_name"
    elif kind == "added":  # under whatever name
        same = "rows.sha256 = held.sha256"
    text = f"FROM rows SEMI JOIN held ON rows.origin = held.origin AND {same} AND {test}"
    return query(text, rows=rows, held=held)
