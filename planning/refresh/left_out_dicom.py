"""DICOM files that a foldpack which couldn't read them rejected. An upgrade doesn't add them."""

from collections.abc import Iterator

import pandas as pd

from foldpack.planning.arrays import Mask
from foldpack.planning.frames import flags, look_up
from foldpack.planning.sources.rejects import MISSING
from foldpack.planning.sources.vocabulary import DICOM_ENDING
from foldpack.records.format.manifest import Manifest
from foldpack.records.options import Options
from foldpack.records.wording import counted

REASON = "a DICOM file that an earlier foldpack couldn't read: pass --repair once to add it"
_REASON_THEN = "DICOM files aren't read"


def are_among(known: pd.DataFrame) -> Mask:
    return flags((known["reason"] == REASON) | known["reason"].str.startswith(_REASON_THEN))


def held_back(
    rows: pd.DataFrame, known: pd.DataFrame, then: Manifest, options: Options
) -> pd.DataFrame:
    """Keep them rejected, until --repair or a change to the image options."""
    if options.run.repair or then.options.images != options.images or not then.rejects:
        return rows
    before = look_up(rows, known, ("reject_kind", "reason", "sha256"))
    was = are_among(before)
    was &= flags((before["sha256"] == rows["sha256"]) | (before["reject_kind"] == MISSING))
    if then.seen is None:  # only that foldpack left it out, and it never tried ID.dcm for ID
        file, id_ = (rows[name].str.contains(DICOM_ENDING) for name in ("path", "image_name"))
        was |= flags(file & ~id_ & (before["reject_kind"] == MISSING))
    held = was & flags(rows["reject_kind"] == "")
    return rows.assign(
        reject_kind=rows["reject_kind"].mask(held, before["reject_kind"]),
        reason=rows["reason"].mask(held, REASON),
        sha256=rows["sha256"].mask(held, before["sha256"]),
    )


def warnings(rejected: pd.DataFrame) -> Iterator[str]:
    if held := int((rejected["reason"] == REASON).sum()):
        yield (
            f"left out {counted(held, 'DICOM file')} that an earlier foldpack couldn't read\n"
            "  install 'foldpack[dicom]', and pass --repair once"
        )
