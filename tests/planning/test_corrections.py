"""--relabel, with tables as the audit, the score and a spreadsheet save them."""

import pytest

from foldpack.planning import labels
from foldpack.planning.queries import query
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.records.errors import InputError
from foldpack.records.options import Options

PETS = "image,label\n001,cat\n002,cat\n-x,dog\nd,dog\n"
AUDIT = "image_name,finding,exclude,detail,split,label,suggested_label,other_image\n"


@pytest.fixture
def corrected(tmp_path):
    def read(table, fixes, **options):
        (tmp_path / "t.csv").write_text(table)
        (tmp_path / "fixes.csv").write_bytes(fixes.encode())
        parsed = Options.parse(relabel=tmp_path / "fixes.csv", duplicates="off", **options)
        found = labels.read_here(SourceSpec(str(tmp_path / "t.csv"), parsed, locate=False))
        cells = query("SELECT label FROM rows ORDER BY seq", rows=found.rows).lines()
        return [cell for (cell,) in cells], [w for w in found.facts.warnings if "fixes.csv" in w]

    return read


@pytest.mark.parametrize(
    "fixes",
    [
        "image_name,label,old_label,confidence,split\n001,dog,cat,0.9,fold00\n'-x,cat,dog,0.8,fold01\n",
        "\ufeffImage Name;Label;Old Label;confidence\r\n1;dog;cat;0,9\r\n;;;\r\n-x;cat;dog;0,8\r\n",
        f"{AUDIT}001,suspect,yes,,,cat,dog,\n001,blur,no,,,cat,,\n,shortcut,no,,,dog,,\n-x,s,no,,,dog,cat,\n",
        "image,label\n001,dog\n-x,cat\n001,dog\n",
    ],
    ids=["score", "spreadsheet", "audit", "plain"],
)
def test_each_form_gives_the_same_labels(corrected, fixes):
    assert corrected(PETS, fixes) == (["dog", "cat", "cat", "dog"], [])


def test_a_correction_that_no_longer_fits_is_reported(corrected):
    fixes = "image_name,label,old_label\nlost,dog,cat\n002,emu,dog\nd,dog,cat\n"
    cells, (gone, stale) = corrected(PETS, fixes)
    assert cells == ["cat", "cat", "dog", "dog"]
    assert gone.endswith("the image is gone: lost")
    assert stale.endswith("the old label has changed: 002 (now cat)")


@pytest.mark.parametrize(
    ("table", "fix", "options", "cell"),
    [
        ("a,0.123456789012\nb,2.5", "1,5;0,123456789", {"label_kind": "regression"}, "1.5"),
        ('a,"[1, 2]"\nb,"[3, 4]"', "[1.5, 2];[1.0, 2.0]", {"label_kind": "vector"}, "[1.5, 2.0]"),
        ("a,big cat|dog\nb,dog", "big cat;", {"label_kind": "multi"}, '["big cat"]'),
        ("a,0\nb,1", "dog;cat", {"class_names": ["cat", "dog"]}, "1"),
        ("a,dgo\nb,cat", "dog;dgo", {"class_names": ["cat", "dog"]}, "dog"),
    ],
)
def test_each_kind_of_label(corrected, table, fix, options, cell):
    fixes = f"image_name;label;old_label\na;{fix}\n"
    cells, warnings = corrected(f"image,label\n{table}\n", fixes, **options)
    assert (cells[0], warnings) == (cell, [])


@pytest.mark.parametrize(
    ("fixes", "options", "message"),
    [
        ("image_name,label\nd,cat\nd,emu\n", {}, "gives d two labels"),
        ("image_name,note\nd,cat\n", {}, "needs the columns image_name and label"),
        ("image_name,label\nd,emu\n", {"class_names": ["cat", "dog"]}, "lacks 'emu'"),
        ("image_name,label\nd,cat\n", {"label_kind": "none"}, "classes and numbers"),
    ],
)
def test_what_is_unclear_is_refused(corrected, fixes, options, message):
    with pytest.raises(InputError, match=message):
        corrected(PETS, fixes, **options)
