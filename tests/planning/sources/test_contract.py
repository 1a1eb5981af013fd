"""What every kind of source must do. A new kind adds a maker, which stores images its way."""

import functools
import pickle

import pandas as pd
import pytest

from foldpack.planning import sources
from foldpack.planning.sources import table_formats
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.planning.work_files import Workspace
from foldpack.records.errors import InputError
from foldpack.records.format import framing, rows
from foldpack.records.options import Options
from tests.support import annotated, oracle, shards
from tests.support.examples import serialise
from tests.support.photos import photo
from tests.support.sources import (
    in_one_and_many_tasks,
    locators,
    new_path,
    read_spec,
    rows_of,
    travelled,
)

IMAGES = [(f"{n}.jpg", ["cat", "dog"][n % 2], photo(n, (16, 12))) for n in range(6)]


def save(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def table(folder, images):
    for name, _, data in images:
        save(folder / name, data)
    lines = "".join(f"{name},{label}\n" for name, label, _ in images)
    save(folder / "labels.csv", f"image,label\n{lines}".encode())
    return folder / "labels.csv"


def split_tables(folder, images):
    table(folder / "train", images[:4])
    table(folder / "val", images[4:])
    return folder


def table_glob(folder, images):
    for number in range(3):
        table(folder, images[2 * number : 2 * number + 2]).rename(folder / f"part-{number}.csv")
    return folder / "part-*.csv"


def class_folders(folder, images):
    for name, label, data in images:
        save(folder / label / name, data)
    return folder


def tfrecords(folder, images):
    def record(name, label, data):
        values = {"image": data, "filename": name.encode(), "label": label.encode()}
        return framing.frame(serialise({k: ("bytes", [v]) for k, v in values.items()}))

    for number in range(3):
        save(folder / f"{number}.tfrec", b"".join(record(*one) for one in images[number::3]))
    return folder


def parquet_files(folder, images):
    for number in range(3):
        shards.parquet(folder / f"{number}.parquet", images[number::3])
    return folder


def webdataset(folder, images):
    for number, kind in enumerate(("tar", "tar.gz", "tar")):
        members = [
            member
            for name, label, data in images[number::3]
            for member in ((name, data), (name.replace("jpg", "cls"), label))
        ]
        shards.tar(folder / f"{number}.{kind}", members)
    return folder


def with_objects(writer):
    """Each image gets two objects of its class."""

    def make(folder, images):
        boxes = [(1, 2, 5, 6), (8, 3, 15, 11)]
        marked = [
            annotated.Marked(name, data, [(label, box) for box in boxes], (16, 12))
            for name, label, data in images
        ]
        return writer(folder, marked)

    return make


def classes_of(read):
    """Without a mask's background, and with its values spelled as the classes that they are."""
    named = {"1": "cat", "2": "dog", "0": ""}
    found = map(read.facts.annotation.classes_in, read.rows["label"])
    return ["".join(named.get(label, label) for label in labels) for labels in found]


MAKERS = {
    "CocoSource": with_objects(annotated.coco),
    "VocSource": with_objects(annotated.voc),
    "CvatSource": with_objects(annotated.cvat),
    "LabelMeSource": with_objects(annotated.labelme),
    "YoloSource": with_objects(annotated.yolo),
    "ObjectTableSource": with_objects(annotated.box_table),
    "MaskSource": with_objects(annotated.mask_images),
    "ParquetImageSource": parquet_files,
    "WebDatasetSource": webdataset,
    "TableSource": table,
    "TableGlobSource": table_glob,
    "SplitTablesSource": split_tables,
    "FolderSource": class_folders,
    "TFRecordSource": tfrecords,
}


@pytest.fixture(params=sources.KINDS, ids=lambda kind: kind.__name__)
def source(request, tmp_path):
    path = MAKERS[request.param.__name__](tmp_path / "data", IMAGES)
    work = Workspace(functools.partial(new_path, tmp_path / "work"))
    found = sources.recognise(
        SourceSpec(str(path), Options(), scratch=str(tmp_path / "scratch"), work=work)
    )
    assert type(found) is request.param
    return found


def test_its_rows_lead_to_their_images_and_labels(source):
    source.check()
    found = (read := read_spec(source.spec)).rows
    assert list(found.columns) == list(rows.SOURCE_COLUMNS)
    assert not found.isna().any().any()
    assert found["image_name"].is_unique
    assert set(found["reject_kind"]) == {""}
    images = [sources.image_in(locator.read(), locator) for locator in locators(found)]
    assert sorted(zip(classes_of(read), images, strict=True)) == sorted(i[1:] for i in IMAGES)
    assert found["size"].tolist() == list(map(len, images))


def test_partitions_can_be_scanned_anywhere_and_in_any_order(source):
    partitions = travelled(source.partitions())
    scans = [travelled(travelled(source).scan(part)) for part in reversed(partitions)][::-1]
    assert not any(data in pickle.dumps(scans) for *_, data in IMAGES)
    assert source.rows(scans).rows.equals(sources.rows_of(source).rows)


def test_its_rows_do_not_depend_on_the_size_of_tasks(source, tmp_path):
    assert len(in_one_and_many_tasks(source.spec, tmp_path / "work", 2).rows) == len(IMAGES)


def test_its_cells_line_up_with_its_rows(source):
    read, lines = read_spec(source.spec), sources.read_cells(source.spec).index
    stands_for = dict.fromkeys(read.facts.first_rows.get(line, line) for line in lines)
    assert list(stands_for) == list(read.rows.row)


def test_stamps_hold_until_an_image_changes(source, tmp_path):
    before = read_spec(source.spec).rows["stamp"]
    assert (before != "").all()
    assert read_spec(source.spec).rows["stamp"].equals(before)
    edited = [(*IMAGES[0][:2], photo("edited", (16, 12))), *IMAGES[1:]]
    MAKERS[type(source).__name__](tmp_path / "data", edited)
    assert read_spec(source.spec).rows["stamp"][0] != before[0]


def test_reading_leaves_the_source_alone(source, tmp_path):
    before = oracle.files(tmp_path / "data")
    read_spec(source.spec)
    assert oracle.files(tmp_path / "data") == before


@pytest.mark.parametrize("flags", [{"group_column": "nothing"}, {"keep_columns": "nothing"}])
def test_the_quick_check_refuses_a_column_that_is_not_there(source, flags):
    flag = "--" + next(iter(flags)).replace("_", "-")
    for step in (sources.check, read_spec):
        with pytest.raises(InputError, match=flag):
            step(SourceSpec(source.spec.path, Options.parse(**flags)))


def test_given_rows_are_read_as_their_table_is_and_can_travel(tmp_path):
    path, options = table(tmp_path, IMAGES), Options()
    part = table_formats.spelled_rows(pd.read_csv(path).to_dict("records")[::-1])
    made = table_formats.of_rows([travelled(part)], str(tmp_path), options.limits)
    source = travelled(sources.of_table(SourceSpec("PCollection", options), made))
    found = rows_of(source).rows
    expected = read_spec(SourceSpec(str(path), options)).rows
    assert found.drop(columns="row").equals(expected.drop(columns="row"))


def test_it_refuses_more_rows_than_the_limit(source):
    with pytest.raises(InputError, match="--max-rows"):
        read_spec(SourceSpec(source.spec.path, Options.parse(max_rows=5)))
