"""A refresh that finds no change ends before the graph, and any other goes on to it."""

from unittest import mock

import pytest

from tests.support.converting import InProcess
from tests.support.photos import make_set


@pytest.mark.parametrize(
    ("options", "label", "changes"),
    [
        ({"balance": True}, None, False),
        ({"where": "label != 'eel'"}, "eel", False),
        ({}, "dog", True),
    ],
)
def test_only_a_change_starts_the_graph(tmp_path, options, label, changes):
    photos = make_set(tmp_path, {"cat": 6, "dog": 3})
    photos.convert(folds=2, **options)
    if label:
        photos.add("new.jpg", label)
    with mock.patch.object(InProcess, "run", autospec=True, side_effect=InProcess.run) as run:
        assert photos.convert().changed == changes
    assert run.called == changes
