"""What a refresh changes that a reader of last night's version wouldn't expect."""

from collections.abc import Iterator

import pandas as pd

from foldpack.planning import classes
from foldpack.planning.refresh.previous import Previous
from foldpack.planning.sources.protocol import SourceFacts
from foldpack.records.errors import InputError
from foldpack.records.format.index import WRITTEN
from foldpack.records.format.manifest import Manifest
from foldpack.records.format.rows import BUILT_IN, TEST_IMAGES
from foldpack.records.wording import counted, listed

_NEW_OUTPUT = (
    "to number them anew, convert into a new --output; "
    "`folds.csv` with --fold-column fold carries the folds over"
)


def about(
    rows: pd.DataFrame, facts: SourceFacts, draft: Manifest, previous: Previous
) -> Iterator[str]:
    if draft.class_labels:
        yield from _class_ids(
            facts, draft, classes.resolve(rows["label"].unique(), facts, None).rule
        )
    for feature in draft.schema.features:
        then = previous.manifest.schema.get(feature.name)
        if then and then.dtype != feature.dtype and feature.name not in BUILT_IN:
            yield (
                f"the kept column {feature.name} was {then.dtype} and is now {feature.dtype}, in "
                "every record\n  correct its new cells, or any parser that names its type"
            )
    known = previous.index
    tests = known.loc[(known["origin"] == TEST_IMAGES) & (known["status"] == WRITTEN), "image_name"]
    if len(gone := tests[~tests.isin(rows.loc[rows["origin"] == TEST_IMAGES, "image_name"])]):
        yield f"the test split loses {counted(len(gone), 'image')}: {listed(gone, 5)}"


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
