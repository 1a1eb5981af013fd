"""What a refresh changes that a reader of last night's version wouldn't expect."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from foldpack.planning import classes
from foldpack.planning.coding import distinct
from foldpack.planning.refresh.previous import Previous
from foldpack.planning.sources.protocol import SourceFacts
from foldpack.planning.spreading.sheet import Sheet
from foldpack.records import names
from foldpack.records.errors import FoldpackError, InputError
from foldpack.records.format.manifest import Manifest
from foldpack.records.format.rows import BUILT_IN, TEST_IMAGES
from foldpack.records.wording import counted, listed

_A_PLACEHOLDER = 3  # edited images that are all one file
_NEW_OUTPUT = (
    "to number them anew, convert into a new --output; "
    "`folds.csv` with --fold-column fold carries the folds over"
)


def about(
    rows: Sheet, removed: pd.DataFrame, facts: SourceFacts, draft: Manifest, previous: Previous
) -> Iterator[str]:
    if draft.class_labels:
        cells = distinct(rows.coded("label"))
        yield from _class_ids(facts, draft, classes.resolve(cells, facts, None).rule)
    for feature in draft.schema.features:
        then = previous.manifest.schema.get(feature.name)
        if then and then.dtype != feature.dtype and feature.name not in BUILT_IN:
            yield (
                f"the kept column {feature.name} was {then.dtype} and is now {feature.dtype}, in "
                "every record"
            )
    yield from _edits(rows, draft, previous.manifest)
    if names.INDEX in previous.damaged:
        yield (
            f"the folds were taken from {names.FOLDS_CSV}, so every image counts as added\n"
            "  an image that was removed earlier may get another fold if it comes back"
        )
    if len(gone := removed.loc[removed["origin"] == TEST_IMAGES, "image_name"]):
        yield f"the test split loses {counted(len(gone), 'image')}: {listed(gone, 5)}"


def _edits(rows: Sheet, draft: Manifest, then: Manifest) -> Iterator[str]:
    """Only a placeholder stops a run, since making every image anew is an ordinary thing to do."""
    edited = rows.numbers("edited") & ~rows.numbers("outdated")
    if not (count := int(edited.sum())):
        return
    files = np.where(edited, rows.equal("sha256"), -1)
    sizes = np.append(np.bincount(files[files >= 0]), 0)[files]
    if (alike := int(sizes.max())) >= _A_PLACEHOLDER:
        ids = listed(rows.first(files == files[sizes.argmax()], 5), 5, alike)
        said = f"{alike:,} images were overwritten with one and the same file: {ids}"
        # Among many other edits, they may be duplicates that were all saved again.
        is_most = 2 * alike > count
        if is_most and not draft.options.run.max_changed.allows(then.records, then.records):
            remedy = "if that is a placeholder, restore them; if not, pass --max-changed 100% once"
            raise FoldpackError(f"{said}\n  {remedy}")
        yield said
    elif not draft.options.run.max_changed.allows(count, then.records):
        yield (
            f"{count:,} of version {then.version}'s {then.records:,} images have other bytes "
            f"now: {listed(rows.first(edited, 5), 5, count)}\n"
            "  they keep their labels and folds"
        )


def _class_ids(facts: SourceFacts, draft: Manifest, fresh_rule: str) -> Iterator[str]:
    ids = {label: id_ for id_, label in enumerate(draft.class_labels)}
    if facts.declared_in_order and draft.options.source.class_names:
        for place, label in enumerate(facts.declared_classes):
            if ids[label] != place:
                raise InputError(
                    f"--class-names gives {label} the id {place}, but it has the id {ids[label]} "
                    f"here, and a class keeps its id\n  list the classes in the order of "
                    f"manifest.json; or, {_NEW_OUTPUT}"
                )
    numbers = [label for label in ids if label.isdecimal()]
    shifted = [label for label in numbers if int(label) != ids[label]]
    if shifted and (draft.class_rule == "value" or fresh_rule == "value"):
        yield (
            f"the label {shifted[0]} is stored as the id {ids[shifted[0]]}, since earlier classes "
            f"keep their ids\n  read labels through the manifest's classes; or, {_NEW_OUTPUT}"
        )
