"""What a refresh changes that a reader of last night's version wouldn't expect."""

from collections.abc import Iterator

from foldpack.planning import classes
from foldpack.planning.queries import query
from foldpack.planning.refresh.comparing import Comparison
from foldpack.planning.refresh.previous import Previous
from foldpack.planning.sources.protocol import SourceFacts
from foldpack.records import names
from foldpack.records.errors import FoldpackError, InputError
from foldpack.records.format.manifest import Manifest
from foldpack.records.format.rows import BUILT_IN, TEST_IMAGES
from foldpack.records.options.values import Allowance
from foldpack.records.wording import counted, listed

_A_PLACEHOLDER = 3  # edited images that are all one file
_NEW_OUTPUT = (
    "to number them anew, convert into a new --output; "
    "`folds.csv` with --fold-column fold carries the folds over"
)


def about(
    found: Comparison, facts: SourceFacts, draft: Manifest, previous: Previous, edits: list[str]
) -> Iterator[str]:
    if draft.class_labels:
        cells = classes.label_counts(found.sound, facts)
        yield from _class_ids(facts, draft, classes.resolve(cells, facts, None).rule)
    old = previous.manifest.class_labels
    if dropped := [label for label in old if label not in draft.class_labels]:
        moved = [n for n, label in enumerate(draft.class_labels) if label in old[n + 1 :]]
        yield f"--class-names drops {listed(dropped)}" + (
            f", so {counted(len(moved), 'class has', 'classes have')} another id now\n"
            "  a model that was trained on an earlier version needs that version's classes"
            if moved
            else ""
        )
    for feature in draft.schema.features:
        then = previous.manifest.schema.get(feature.name)
        if then and then.dtype != feature.dtype and feature.name not in BUILT_IN:
            yield (
                f"the kept column {feature.name} was {then.dtype} and is now {feature.dtype}, in "
                "every record"
            )
    yield from edits
    if names.INDEX in previous.damaged:
        yield (
            f"the folds were taken from {names.FOLDS_CSV}, so every image counts as added\n"
            "  an image that was removed earlier may get another fold if it comes back"
        )
    if draft.changes.removed:
        count, ids = found.removed.where("origin = $tests", tests=TEST_IMAGES).first_ids()
        if count:
            yield f"the test split loses {counted(count, 'image')}: {ids}"


def of_edits(found: Comparison, then: Manifest, max_changed: Allowance) -> Iterator[str]:
    """Only a placeholder stops a run, since making every image anew is an ordinary thing to do."""
    edited = found.sound.where("edited AND NOT outdated")
    count, first = edited.first_ids()
    if not count:
        return
    commonest = "SELECT sha256 FROM edited GROUP BY ALL ORDER BY count(*) DESC, min(seq) LIMIT 1"
    alike, ids = query(f"FROM edited WHERE sha256 = ({commonest})", edited=edited).first_ids()
    if alike >= _A_PLACEHOLDER:
        said = f"{alike:,} images were overwritten with one and the same file: {ids}"
        # Among many other edits, they may be duplicates that were all saved again.
        if 2 * alike > count and not max_changed.allows(then.records, then.records):
            remedy = "if that is a placeholder, restore them; if not, pass --max-changed 100% once"
            raise FoldpackError(f"{said}\n  {remedy}")
        yield said
    elif not max_changed.allows(count, then.records):
        yield (
            f"{count:,} of version {then.version}'s {then.records:,} images have other bytes "
            f"now: {first}\n"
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
