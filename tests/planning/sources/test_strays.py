"""Whatever lies in a source is a record, a part of one, a reject or unused; or it's refused."""

import random
import shutil
from pathlib import Path

import pytest

from foldpack.records.errors import FoldpackError
from tests.planning.sources.test_contract import IMAGES, MAKERS
from tests.support import annotated, shards
from tests.support.annotated import save
from tests.support.photos import photo
from tests.support.sources import good, read, touch

PICTURE = photo("stray", (16, 12))
STRAYS = {
    **dict.fromkeys(("stray.jpg", "stray.PNG", "stray", "stray.dcm", "._stray.jpg"), PICTURE),
    "stray.txt": "0 .5 .5 .2 .2\n",
    "stray.xml": annotated.voc_xml(annotated.marked_photos(2)[1]),
    "stray.json": '{"flags": {}, "shapes": []}',
    "stray.csv": "note,who\nfine,me\n",
    "stray.yaml": "epochs: 3\n",
    **dict.fromkeys(
        ("stray.bin", "stray.tfrec", "stray.parquet", "stray.zip", "Thumbs.db"), "?" * 99
    ),
}
PLACES = ("", "", "", "new", "new/deeper", "test", ".cache")


@pytest.mark.parametrize("kind", MAKERS)
def test_a_stray_file_is_accounted_for(tmp_path, kind):
    chance, accepted = random.Random(kind), 0
    for trial, name in enumerate(chance.sample(sorted(STRAYS), 10)):
        path = MAKERS[kind](root := tmp_path / str(trial), IMAGES)
        folder = chance.choice(sorted({file.parent for file in root.rglob("*")}))
        stray = save(folder / chance.choice(PLACES) / name, STRAYS[name])
        # A table's file may lie anywhere, so only --images makes all of a folder the source's.
        flags = {"images": root} if path.suffix in (".csv", ".json", ".xml") else {}
        try:
            source = read(path, **flags)
        except FoldpackError:
            continue
        rows, unused, accepted = source.rows, source.facts.unused, accepted + 1
        assert source.facts.seen == len(rows) + len(unused)
        assert unused.entry.is_unique
        assert (rows.reject_kind == "").sum() >= len(IMAGES), stray
        is_listed = not {str(stray), str(stray.parent)}.isdisjoint([*unused.entry, *rows.path])
        assert is_listed or rows.image_name.str.contains("stray").any(), stray
        assert all("stray" in e or Path(e).name in ("Thumbs.db", ".cache") for e in unused.entry)
    assert accepted >= 5


@pytest.mark.parametrize("ending", [".dcm", "", ".1.2.840.10008"])
def test_scans_are_not_hidden_by_a_stray_tfrecord(tmp_path, ending):
    names = [f"{label}/{n}{ending}" for label in ("sick", "well") for n in range(2)]
    for name in names:
        save(tmp_path / name, bytes(128) + b"DICM" + bytes(99))
    shutil.copy(MAKERS["TFRecordSource"](tmp_path / "old", IMAGES) / "0.tfrec", tmp_path)
    shutil.rmtree(tmp_path / "old")
    assert list(good(read(tmp_path))) == names


@pytest.mark.parametrize("in_a_table", [False, True])
def test_the_first_of_two_members_with_one_name_is_listed(tmp_path, in_a_table):
    members = [("cat/a.jpg", "old"), ("dog/b.jpg", "b"), ("./cat/a.jpg", "newer")]
    labels = [("labels.csv", "image,label\ncat/a.jpg,x\ndog/b.jpg,y\n")] if in_a_table else []
    shards.tar(tmp_path / "pets.tar", [*members, *labels])
    source = read(tmp_path / "pets.tar")
    assert good(source, "size") == {"cat/a.jpg": 5, "dog/b.jpg": 1}
    ((entry, _, reason),) = source.facts.unused.to_numpy()
    assert "cat/a.jpg" in entry
    assert "a later member" in reason


def test_a_tables_own_files_are_not_unused(tmp_path):
    touch(tmp_path, "a.jpg", "b.jpg")
    path = save(tmp_path / "main.csv", "image,label\na.jpg,x\n")
    more = save(tmp_path / "more.csv", "image,label\nb.jpg,x\n")
    assert read(path, extra=more, class_names=save(tmp_path / "names.txt", "x")).facts.unused.empty
