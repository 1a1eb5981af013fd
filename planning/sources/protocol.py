"""What reading a source gives."""

from dataclasses import dataclass, field

import pandas as pd

from foldpack.records.annotations import Annotation
from foldpack.records.format.schema import Feature
from foldpack.records.reading.foreign import ImageLayout


@dataclass(frozen=True)
class SourceFacts:
    """What holds for a source as a whole."""

    annotation: Annotation
    # How it was read, for the summary: "images from column image_id, labels from column label".
    description: str = ""
    # Classes that the source or --class-names declares, as spelled in the label column.
    declared_classes: tuple[str, ...] = ()
    declared_in_order: bool = False  # whether a list fixed their ids
    class_names: dict[str, str] = field(default_factory=dict)  # label as spelled -> its name
    kept: tuple[Feature, ...] = ()  # each has the column KEPT + its name
    warnings: tuple[str, ...] = ()
    # Where the source is TFRecords: how the file at each row's `path` stores its images.
    layouts: dict[str, ImageLayout] = field(default_factory=dict)


@dataclass(frozen=True)
class SourceRows:
    """Every input row, in the source's order, with the columns of `rows.SOURCE_COLUMNS`."""

    rows: pd.DataFrame
    facts: SourceFacts
