import numpy as np
import pandas as pd
import pytest

import foldpack
from foldpack.records.annotations.spatial.cells import drawing_in
from foldpack.records.images import BadImage
from tests.support import annotated
from tests.support.annotated import as_marked, class_map, fates, objects, placed, save
from tests.support.sources import good, read, refusal, warnings

IMAGES = annotated.marked_photos()
ROWS = [(image.name, label, box) for image in IMAGES for label, box in image.objects]


@pytest.fixture
def table(tmp_path):
    annotated.save_images(tmp_path, IMAGES)

    def written(header, line, more=""):
        lines = (
            line.format(
                n=n, c=c, l=a, t=b, r=x, b=y, w=x - a, h=y - b, cx=(a + x) / 2, cy=(b + y) / 2
            )
            for n, c, (a, b, x, y) in ROWS
        )
        return save(tmp_path / "boxes.csv", "\n".join([header, *lines, more]))

    return written


@pytest.mark.parametrize(
    ("header", "line", "flags"),
    [
        ("file,kind,xmin,xmax,ymin,ymax", "{n},{c},{l},{r},{t},{b}", {}),
        ("Image;Label;X1;Y1;X2;Y2", "{n};{c};{l},0;{t},00;{r};{b}", {}),
        ("image,class,x,y,width,height", "{n},{c},{l},{t},{w},{h}", {}),
        ("image,width,height,class,x,y,w,h", "{n},48,32,{c},{l},{t},{w},{h}", {}),
        ("image,class,x1,y1,x2,y2,width,height", "{n},{c},{l},{t},{r},{b},{w},{h}", {}),
        ("image,class,x_center,y_center,w,h", "{n},{c},{cx},{cy},{w},{h}", {}),
        ("image,class,bbox", '{n},{c},"[{l}.0, {t}, {w}, {h}]"', {"box_format": "xywh"}),
        (
            "image,class,a,b,c,d",
            "{n},{c},{t},{l},{b},{r}",
            {"box_columns": "a,b,c,d", "box_format": "yxyx"},
        ),
    ],
)
def test_each_way_to_write_a_box(table, header, line, flags):
    assert objects(read(table(header, line), **flags)) == as_marked(IMAGES[1:])


@pytest.mark.parametrize(
    "none", ["0.jpg,,,,,", "0.jpg,No finding,0,0,0,0", "0.jpg,,NaN,nan,NA,", ""]
)
def test_each_way_to_write_no_object(table, none):
    file = table("image,class,xmin,ymin,xmax,ymax", "{n},{c},{l},{t},{r},{b}", none)
    source = read(file, unannotated=None if none else "empty")
    assert objects(source) == as_marked(IMAGES)
    assert not fates(source)


@pytest.mark.parametrize(
    ("header", "line", "problem"),
    [
        ("image,class,bbox", '{n},{c},"[{l}, {t}, {w}, {h}]"', "two corners, or a corner"),
        ("image,class,x,y,width,height", "{n},{c},{l},{t},48,32", "may be the image's"),
        ("image,class,x,y,w,h", "{n},{c},0.{l},0.{t},0.{w},0.{h}", "or with a centre"),
    ],
)
def test_numbers_that_could_mean_two_things_stop_the_run(table, header, line, problem):
    message = refusal(read, table(header, line))
    assert problem in message
    assert "--box-format" in message


def test_a_size_that_is_not_the_images_is_noticed_or_followed(table):
    file = table("image,class,width,height,x1,y1,x2,y2", "{n},{c},480,320,{l}0,{t}0,{r}0,{b}0")
    with pytest.raises(BadImage, match=r"is for 480×320, and the image is 48×32"):
        objects(read(file))
    assert objects(read(file, annotation_frame="declared")) == as_marked(IMAGES[1:])


def test_a_score_is_no_class_and_one_box_an_image_may_be_a_table_of_classes(table, tmp_path):
    source = read(table("image,score,x1,y1,x2,y2", "{n},0.{l}5,{l},{t},{r},{b}"))
    assert objects(source)["2.jpg"] == [("object", IMAGES[2].objects[0][1])]
    file = save(tmp_path / "cars.csv", "image,class,x1,y1,x2,y2\n1.jpg,a,1,1,5,5\n2.jpg,b,1,1,5,5")
    assert good(read(file)) == {"1.jpg": "a", "2.jpg": "b"}
    assert "add --label-kind boxes" in warnings(read(file))
    assert "boxes" not in warnings(read(file, label_kind="class"))
    assert objects(read(file, label_kind="boxes"))["2.jpg"] == [("b", (1, 1, 5, 5))]
    save(file, "image,x,y,w,h\n1.jpg,1,1,4,4\n2.jpg,1,2,4,5")
    assert objects(read(file))["2.jpg"] == [("object", (1, 2, 5, 7))]


def test_a_cell_may_be_a_real_list(tmp_path):
    annotated.save_images(tmp_path, IMAGES)
    pd.DataFrame(ROWS, columns=["image", "class", "bbox"]).to_parquet(
        file := tmp_path / "t.parquet"
    )
    assert objects(read(file, box_format="xyxy")) == as_marked(IMAGES[1:])
    pd.DataFrame({"image": ["0.jpg", "1.jpg"], "rle": [[], [1, 2, 33, 2]]}).to_parquet(file)
    assert [found["mask"].sum() for found in placed(read(file)).values()] == [0, 4]


def test_flags_take_columns_about_images_and_refuse_those_about_objects(table):
    file = table("image,class,x1,y1,x2,y2,site,area", "{n},{c},{l},{t},{r},{b},s{n[0]},{w}")
    source = read(file, where="site != 's1'", group_column="site")
    assert good(source, "group") == {f"{n}.jpg": f"s{n}" for n in range(2, 8)}
    for test in ("area > 15", "`class` == 'cat'"):
        assert "--where chooses whole images" in refusal(read, file, where=test)
    assert "its rows differ under area" in set(read(file, keep_columns="area").rows.reason)


def test_a_decimal_comma_holds_for_the_sizes_too_and_lookalike_classes_get_a_warning(table):
    file = table("image;class;width;height;x1;y1;x2;y2", "{n};{c};4.800;32;{l},5;{t};{r}00;{b}")
    assert "--decimal-mark" in refusal(read, file)
    source = read(save(file, file.read_text().replace("cat", "Cat", 1)), decimal_mark="comma")
    assert objects(source, (4800, 32))["2.jpg"] == [("dog", (24.5, 10, 4400, 30))]
    assert "'Cat'" in warnings(source)


def test_sorting_the_table_changes_no_label(tmp_path):
    before = good(read(file := annotated.box_table(tmp_path, IMAGES)))
    header, *lines = file.read_text().splitlines()
    assert good(read(save(file, "\n".join([header, *lines[::-1]])))) == before


def test_each_row_gets_its_images_fold_with_no_images():
    rows = [(name, label, *box) for name, label, box in ROWS]
    given = pd.DataFrame(rows, columns=["image", "class", "xmin", "ymin", "xmax", "ymax"])
    found = foldpack.assign_folds(given := given.sample(frac=1, random_state=0), folds=2)
    assert found.drop(columns="fold").equals(given)
    assert set(found.groupby("image").fold.nunique()) == {1}
    assert np.ptp(pd.crosstab(found["class"], found.fold).to_numpy(), axis=1).max() <= 1


def class_maps(source):
    found = placed(source).values()
    return [np.array(list(map(int, one["label"])))[one["mask"]] for one in found]


def test_run_lengths_count_from_one_down_the_columns(tmp_path):
    file = annotated.run_table(tmp_path, IMAGES)
    assert np.array_equal(class_maps(read(file)), list(map(class_map, IMAGES)))
    joined = file.read_text().replace("ImageId,", "ImageId_").replace(".jpg,", ".jpg_")
    assert np.array_equal(class_maps(read(save(file, joined))), list(map(class_map, IMAGES)))


def test_runs_along_the_rows_are_noticed(tmp_path):
    file = annotated.run_table(tmp_path, IMAGES, order="C")
    with pytest.raises(BadImage, match="--run-order"):
        placed(read(file))
    assert np.array_equal(class_maps(read(file, run_order="rows")), list(map(class_map, IMAGES)))


def test_several_runs_of_one_class_are_instances(tmp_path):
    annotated.save_images(tmp_path, IMAGES[:2])
    lines = ["0.jpg,", *(f"1.jpg,{runs}" for runs in ("1 2 33 2", "100 5", "1530 9", "7 x"))]
    source = read(save(tmp_path / "ships.csv", "\n".join(["ImageId,EncodedPixels", *lines])))
    assert objects(source) == {
        "0.jpg": [],
        "1.jpg": [("object", (0, 0, 2, 2)), ("object", (3, 3, 4, 8))],
    }
    assert fates(source) == {"unreadable": 2}


def with_runs(folder, *lines):
    annotated.save_images(folder, IMAGES[:1])
    return save(folder / "t.csv", "\n0.jpg,".join(["ImageId,ClassId,EncodedPixels", *lines]))


def test_the_class_0_is_not_the_background(tmp_path):
    (found,) = placed(read(with_runs(tmp_path, "0,1 5", "1,40 3"))).values()
    assert found["label"] == ["background", "0", "1"]
    assert np.bincount(found["mask"].ravel()).tolist()[1:] == [5, 3]


def test_classes_that_overlap_keep_a_mask_each_or_are_listed_as_covered(tmp_path):
    source = read(file := with_runs(tmp_path, "1,3 2", "2,1 9", "3,8 4"))
    assert placed(source)["0.jpg"]["masks"].sum(axis=(1, 2)).tolist() == [2, 9, 4]
    assert "classes overlap" in warnings(source)
    assert fates(read(file, label_kind="mask")) == {"covered": 1}


def test_runs_that_count_from_the_last_one_are_not_taken_for_starts(tmp_path):
    assert fates(read(with_runs(tmp_path, "1,500 2 29 4 27 6"))) == {"unreadable": 1}


def test_a_crowd_is_marked_and_is_no_class(table):
    source = read(table("image,x1,y1,x2,y2,iscrowd,difficult", "{n},{l},{t},{r},{b},1,0"))
    (shape,) = drawing_in(good(source, "detail")["1.jpg"]).shapes
    assert (shape.name, shape.crowd, shape.difficult) == ("object", True, False)


def test_sources_that_share_a_folder_do_not_call_each_others_images_empty(tmp_path):
    extra = annotated.box_table(tmp_path, IMAGES[5:7]).rename(tmp_path / "extra.csv")
    annotated.save_images(tmp_path, IMAGES)
    tests = save(tmp_path / "test.csv", "image\n7.jpg\n")
    file = annotated.box_table(tmp_path, IMAGES[1:5])
    source = read(file, extra=extra, test_table=tests, unannotated="empty")
    assert sorted(source.rows.image_name) == [image.name for image in IMAGES]
    assert objects(source) == as_marked(IMAGES[:7])
