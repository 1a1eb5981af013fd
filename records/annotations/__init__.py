"""The kinds of label. Code elsewhere asks an `Annotation`, never which one it has.

Nothing here imports pandas or TensorFlow up front, since opening a version needs neither.
"""

from dataclasses import replace

from foldpack.records.annotations import label_lists
from foldpack.records.annotations.annotation import Annotation, LabelColumns, ParsedLabels
from foldpack.records.annotations.spatial.kinds import BOXES, INSTANCES, KEYPOINTS, MASK
from foldpack.records.annotations.whole_image import MULTI_LABEL, ONE_CLASS, REGRESSION, VECTOR
from foldpack.records.errors import InputError
from foldpack.records.options import SourceOptions

__all__ = ["MULTI_LABEL", "ONE_CLASS", "REGRESSION", "UNLABELLED", "Annotation"]

UNLABELLED = Annotation()
_WHOLE_IMAGE = (ONE_CLASS, MULTI_LABEL, REGRESSION, VECTOR, UNLABELLED)
_KINDS = {kind.name: kind for kind in (*_WHOLE_IMAGE, BOXES, INSTANCES, KEYPOINTS, MASK)}

# Up to this share of rows with several marks are slips in one-hot columns; more are multi-label.
_SLIPS = 0.01


def named(name: str) -> Annotation:
    """The kind that a manifest or --label-kind names."""
    return _KINDS[name]


def stated(options: SourceOptions, implied: Annotation | None = None) -> Annotation | None:
    """The kind that --label-kind gives, or else the one that a source's format implies."""
    kind = named(options.label_kind) if options.label_kind else implied
    if kind and not kind.labelled and (options.labels_from_paths or options.label_column):
        flag = "--label-pattern" if options.label_pattern else "--path-pattern's {label}"
        flag = "--label-column" if options.label_column else flag
        raise InputError(f"--label-kind {kind.name} stores no label: drop it or {flag}")
    spatial = [f"--label-kind {kind.name}"] if kind and kind.spatial else options.shape_flags
    if spatial and (options.labels_from_paths or (kind and not kind.spatial)):
        raise InputError(
            f"{spatial[0]} is for boxes or masks, and other flags ask for labels of whole images: "
            "drop one"
        )
    return kind


def are_wanted(options: SourceOptions) -> bool:
    """Whether a source is to be searched for labels at all."""
    return (stated(options) or ONE_CLASS).labelled


def parse(given: LabelColumns, kind: Annotation | None) -> tuple[Annotation, ParsedLabels]:
    """Read labels as that kind, or else as the kind that they show themselves to be."""
    if kind is REGRESSION and (len(given.columns) > 1 or _are_lists(given)):
        kind = VECTOR
    if kind is None and given.options.label_separator and len(given.columns) == 1:
        kind = MULTI_LABEL
    if kind is None and (marked := label_lists.marks_in(given)):
        several = int(((marked.ones.sum(axis=1) > 1) & given.usable).sum())
        if several <= _SLIPS * len(given.usable):
            return ONE_CLASS, ONE_CLASS.from_marks(marked, given)
        warning = (
            f"{several:,} of {len(given.usable):,} rows have several classes, so the labels were "
            "read as multi-label; --label-kind class would reject those rows"
        )
        return MULTI_LABEL, replace(MULTI_LABEL.from_marks(marked, given), warnings=(warning,))
    if kind is None:
        kind = MULTI_LABEL if _are_lists(given) else ONE_CLASS
    return kind, kind.parse(given)


def _are_lists(given: LabelColumns) -> bool:
    return label_lists.are_lists(list(given.counts(given.columns[0])))
