"""What every kind of label must do. A new kind adds its line to SAMPLES."""

import json
import pickle

import numpy as np
import pytest

from foldpack.records import annotations
from foldpack.records.annotations.annotation import CodedText, LabelColumns
from foldpack.records.annotations.spatial.drawing import Drawing, Shape
from foldpack.records.format import example
from foldpack.records.images.geometry import Geometry
from foldpack.records.options import RecordOptions, SourceOptions
from foldpack.records.options.source import LABEL_KINDS
from foldpack.records.steps.step import Sample
from tests.support.annotated import outline


def drawings(*images):
    """Each class stands in a strip of its own, with a box, an outline and a keypoint."""

    def shape(name):
        left = 2 * ["cat", "dog", "emu"].index(name)
        box = (left, 1, left + 2, 5)
        return Shape(name, box, str([outline(box)]), (left + 1, 2, 2))

    return [
        Drawing([shape(name) for name in names.split()], keypoints=("nose",), background="air")
        for names in images
    ]


DRAWINGS = drawings("dog cat dog", "cat", "", "emu cat", "cat")
STILL = Geometry.unchanged((8, 6))._replace(crop=(0.0, 0.0, 8.0, 6.0))

# A column as a table has it, or as a source has drawn it,
# and what the feature `label` then holds for its first row.
SAMPLES = {
    "class": (["dog", "cat ", "cat", "emu", "dog"], [1]),
    "multi": (["dog|cat", "cat", "[]", "emu|cat", "cat|dog"], [0, 1]),
    "regression": (["2.5", "-1", "1e3", "2.50", "7"], [2.5]),
    "vector": (["[0.5, 2]", "[1, 1]", "[0 1e3]", "[0.50, 2.0]", "[3, -1]"], [0.5, 2.0]),
    "boxes": (DRAWINGS, [1, 0, 1]),
    "instances": (DRAWINGS, [1, 0, 1]),
    "keypoints": (DRAWINGS, [1, 0, 1]),
    "mask": (DRAWINGS, [0, 1, 2]),
    "none": (["", "", "", "", ""], None),
}


def parse(kind, column):
    if kind.spatial:
        column = [kind.spelled(drawing)[0] for drawing in column]
    values, codes = np.unique(column, return_inverse=True)
    options = SourceOptions(label_kind=kind.name)
    coded = CodedText(codes, values.tolist())
    given = LabelColumns(["y"], [coded], np.ones(len(codes), bool), "t.csv", "column y", options)
    found, parsed = annotations.parse(given, kind)
    assert (found, given.rejects) == (kind, [])
    return [parsed.cells.values[code] for code in parsed.cells.codes]


@pytest.fixture(params=LABEL_KINDS)
def kind(request):
    return annotations.named(request.param)


@pytest.fixture
def cells(kind):
    return parse(kind, SAMPLES[kind.name][0])


@pytest.fixture
def placed(kind, cells):
    """The cells as a worker has them, once the image has been decoded."""
    if kind.spatial:
        cells = ["".join(kind.spelled(drawing)) for drawing in SAMPLES[kind.name][0]]
    return [kind.moved(cell, STILL) for cell in cells]


@pytest.fixture
def ids(kind, cells):
    classes = sorted({name for cell in cells for name in kind.classes_in(cell)})
    return {name: id_ for id_, name in enumerate(classes)}


def test_what_it_says_of_itself_is_true(kind, cells, ids):
    assert bool(ids) == kind.has_classes
    assert any(cells) == kind.labelled
    assert kind.exclusive == all(len(kind.classes_in(cell)) == 1 for cell in cells)
    assert pickle.loads(pickle.dumps(kind)).name == kind.name


def test_its_spelling_for_tables_parses_again(kind, cells, ids):
    spelled = list(kind.for_table(cells, list(ids)))
    if kind.spatial:  # a table has only how many there are of each class
        assert list(map(json.loads, spelled)) == list(map(kind.objects_in, cells))
    else:
        assert parse(kind, spelled) == cells


def test_a_cell_does_not_depend_on_the_order_of_the_rows(kind, cells):
    assert parse(kind, SAMPLES[kind.name][0][::-1]) == cells[::-1]


def test_merging_loses_no_class(kind, cells):
    assert kind.merged([cells[0], cells[0]]) == cells[0]
    if kind.accumulates:
        each = {name for cell in cells for name in kind.classes_in(cell)}
        assert set(kind.classes_in(kind.merged(cells))) == each


def test_every_cell_has_a_stratum_and_a_rank_whatever_the_order(kind, cells):
    def observed(distinct):
        counts = np.array([cells.count(cell) for cell in distinct])
        strata, ranks = kind.strata(distinct, counts, seed=3), kind.ranks(distinct, counts)
        lists = np.split(strata.stratum, strata.starts[1:-1])
        assert all(len(found) and found.max() < len(strata.names) for found in lists)
        return {c: (s.tolist(), r) for c, s, r in zip(distinct, lists, ranks, strict=True)}

    assert observed(sorted(set(cells))) == observed(sorted(set(cells), reverse=True))


def test_its_values_fit_its_features(kind, placed, ids):
    options = RecordOptions(
        one_hot=kind.has_classes and not kind.spatial, preset=kind.preset or None
    )
    features = kind.features(len(ids) or 2, options)
    for cell in (*placed, ""):  # an unlabelled test image has the blank
        for feature in features:
            values = kind.values(feature, cell, ids, {})
            assert None in feature.shape or len(values) == np.prod(feature.shape)
            example.entry(feature.key, feature.dtype, values)
    label = next((kind.values(f, placed[0], ids, {}) for f in features if f.name == "label"), None)
    assert label == SAMPLES[kind.name][1]


def test_a_label_stays_when_its_image_does(kind, cells, placed):
    assert [kind.moved(cell, STILL) for cell in placed] == placed
    assert list(map(kind.objects_in, placed)) == list(map(kind.objects_in, cells))
    assert kind.spatial or placed == cells


def test_a_caption_uses_the_classes_names(kind, cells, ids):
    caption = kind.caption(cells[0], {label: label.upper() for label in ids})
    assert bool(caption) == kind.labelled
    assert all(label.upper() in caption for label in kind.classes_in(cells[0]))


def test_a_label_survives_a_step_that_leaves_it_alone(kind, placed, ids):
    features = kind.features(len(ids) or 2, RecordOptions())
    for cell in (*placed, ""):
        sample = Sample("a.jpg", np.zeros((6, 8, 3), np.uint8), **(given := kind.to_sample(cell)))
        after = kind.moved(kind.from_sample(cell, given, sample), STILL)
        assert kind.spatial or after == cell
        for feature in features:
            np.testing.assert_equal(*(kind.values(feature, one, ids, {}) for one in (after, cell)))
