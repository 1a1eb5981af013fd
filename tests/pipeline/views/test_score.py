"""Scores, against scikit-learn and pycocotools called directly."""

import json

import numpy as np
import pandas as pd
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sklearn import metrics

import foldpack
from benchmarks import intervals
from foldpack.views.scoring.tasks import Resamples
from tests.support import annotated
from tests.support.converting import convert
from tests.support.photos import make_set, photo

CLASSES = ["<b>cat", "=dog", "sea lion"]
NAMES = [f"{n}.jpg" for n in range(60)]
CHANCE = np.random.default_rng(0)
TRUTH = CHANCE.integers(3, size=60)
CHANCES = np.exp(CHANCE.normal(size=(60, 3)) + 1.5 * np.eye(3)[TRUTH])
CHANCES /= CHANCES.sum(axis=1, keepdims=True)
SAID = CHANCES.argmax(axis=1)
TABLE = pd.DataFrame(CHANCES, columns=CLASSES).assign(image_name=NAMES)[["image_name", *CLASSES]]


def written(folder, labels, **options):
    rows = [
        {"image": photo(0), "image_name": n, "label": x} for n, x in zip(NAMES, labels, strict=True)
    ]
    return foldpack.write({"fold00": rows[:30], "fold01": rows[30:]}, folder, **options)


def values(found):
    return pytest.approx({name: estimate["value"] for name, estimate in found.items()})


def check_resamples(score, reference, slack=1e-9):
    """A resample's metrics are those of the rows that it drew."""
    count = len(score.task.rows)
    resamples = Resamples(np.arange(count) // 2)
    measured = score.task.measure(np.arange(count), resamples)
    for draw in range(3):
        drawn = np.repeat(np.arange(count), resamples.weights[draw, resamples.blocks].astype(int))
        for name, value in reference(drawn).items():
            near = 0.02 if name == "roc_auc" else slack
            assert measured[name][1][draw] == pytest.approx(value, abs=near), name


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return written(tmp_path_factory.mktemp("score") / "out", TRUTH.tolist(), classes=CLASSES)


def of_classes(at):
    return {
        "accuracy": metrics.accuracy_score(TRUTH[at], SAID[at]),
        "balanced_accuracy": metrics.balanced_accuracy_score(TRUTH[at], SAID[at]),
        "macro_f1": metrics.f1_score(TRUTH[at], SAID[at], average="macro"),
        "roc_auc": metrics.roc_auc_score(TRUTH[at], CHANCES[at], multi_class="ovr"),
        "log_loss": metrics.log_loss(TRUTH[at], CHANCES[at]),
    }


def test_classes_score_as_in_scikit_learn(data):
    score = data.score(TABLE)
    assert of_classes(slice(None)) == values(score.metrics)
    assert of_classes(slice(30, None)) == values(score.folds["fold01"])
    assert all(one["low"] < one["value"] < one["high"] for one in score.metrics.values())
    assert data.score(TABLE[::-1]).metrics == score.metrics
    assert data.score(TABLE[30:], split=1).metrics == score.folds["fold01"]
    check_resamples(score, of_classes)


BY_ID = TABLE.set_axis(["image_name", 0, 1, 2], axis=1)
SAVED = {
    "pandas' index": lambda file: BY_ID.to_csv(file),
    "decimal commas": lambda file: TABLE.to_csv(file, sep=";", decimal=",", index=False),
    "a prefix": lambda file: (
        BY_ID.set_index("image_name").add_prefix("p")[["p2", "p0", "p1"]].to_csv(file)
    ),
    "a title": lambda file: file.write_text(
        "Run 7\n\n" + TABLE.to_csv(index=False).replace("image_name", "Image Name")
    ),
    "parquet": lambda file: TABLE.to_parquet(file),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_table_is_read_as_people_save_it(data, run, tmp_path, save):
    save(tmp_path / "oof.csv")
    found = json.loads(run("score", data.path, tmp_path / "oof.csv", "--json").out)
    assert of_classes(slice(None)) == values(found["metrics"])


@pytest.mark.parametrize(
    "said", [SAID, SAID * 1.0, np.array(CLASSES)[SAID]], ids=["id", "float", "name"]
)
def test_a_prediction_is_a_name_or_an_id(data, said):
    found = data.score(dict(zip(NAMES, said, strict=True))).metrics
    assert found["accuracy"]["value"] == np.mean(SAID == TRUTH)
    assert "roc_auc" not in found


def test_of_two_classes_a_probability_will_do(tmp_path):
    truth, chance = (TRUTH == 1).astype(int), CHANCES[:, 1]
    found = (
        written(tmp_path, truth.tolist()).score({"image_name": NAMES, "prediction": chance}).metrics
    )
    assert found["roc_auc"]["value"] == pytest.approx(metrics.roc_auc_score(truth, chance))
    assert found["accuracy"]["value"] == np.mean((chance > 0.5) == truth)


def test_no_mistake_is_not_certainty(data):
    found = data.score(dict(zip(NAMES, TRUTH, strict=True))).metrics["accuracy"]
    assert found == {"value": 1, "low": pytest.approx(0.9404, abs=1e-4), "high": 1}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.iloc[[*range(60), 7]], "repeats 7.jpg"),
        (TABLE.drop([3, 4]), "2 ids missing: 3.jpg, 4.jpg"),
        (TABLE.replace("5.jpg", "5.png"), "missing: 5.jpg\n  1 id unknown.*: 5.png"),
        (TABLE.drop(columns="=dog"), "needs a column prediction, or"),
        (TABLE.drop(columns="image_name"), "needs a column image_name"),
        (TABLE.replace(CHANCES[9, 1], np.nan), "column =dog .* finite number\n.* 9.jpg"),
        (TABLE.assign(prediction="cow"), "has 'cow', which isn't one of"),
        (TABLE.assign(p0=1, p1=0, p2=0), "keep one set"),
    ],
)
def test_a_misfit_is_refused_by_name(data, table, message):
    for pair in ((table,), (TABLE, table)):
        with pytest.raises(foldpack.InputError, match=message):
            data.score(*pair)


def test_classes_of_one_name_are_refused(tmp_path):
    data = written(tmp_path, TRUTH.tolist(), classes=["crane", "crane", "owl"])
    with pytest.raises(foldpack.InputError, match="two classes have one name"):
        data.score(TABLE)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_several_labels(tmp_path):
    truth, said = np.roll(CHANCES, 1, axis=1) + CHANCES > 0.7, CHANCES >= 0.5
    data = written(tmp_path, [np.flatnonzero(row) for row in truth], classes=CLASSES)

    def reference(at):
        return {
            "accuracy": metrics.accuracy_score(truth[at], said[at]),
            "micro_f1": metrics.f1_score(truth[at], said[at], average="micro"),
            "macro_f1": metrics.f1_score(truth[at], said[at], average="macro"),
            "roc_auc": metrics.roc_auc_score(truth[at], CHANCES[at]),
        }

    score = data.score(TABLE)
    assert reference(slice(None)) == values(score.metrics)
    check_resamples(score, reference)
    for cells in (
        ["|".join(np.array(CLASSES)[row]) for row in truth],
        list(map(np.flatnonzero, truth)),
    ):
        assert (
            data.score({"image_name": NAMES, "prediction": cells}).metrics["accuracy"]["value"] == 1
        )
    first = score.mistakes.iloc[0]
    at = NAMES.index(first.image_name)
    assert first.old_label == ("|".join(np.array(CLASSES)[truth[at]]) or "[]")


def of_numbers(truth, said):
    functions = metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
    return lambda at: {
        n: f(truth[at], said[at]) for n, f in zip(("rmse", "mae", "r2"), functions, strict=True)
    }


def test_numbers(tmp_path):
    truth, said = TRUTH + 0.5, TRUTH + CHANCES[:, 0]
    score = written(tmp_path, truth.tolist()).score({"image_name": NAMES, "prediction": said})
    assert of_numbers(truth, said)(slice(None)) == values(score.metrics)
    check_resamples(score, of_numbers(truth, said))
    worst = np.abs(truth - said).argmax()
    assert score.mistakes.iloc[0][["image_name", "old_label"]].tolist() == [
        NAMES[worst],
        str(truth[worst]),
    ]


def test_several_targets_and_units_of_patients_and_copies(tmp_path):
    for number, name in enumerate(NAMES[:12]):
        annotated.save(tmp_path / name, photo(0 if number == 2 else number))
    rows = pd.DataFrame({"image": NAMES, "a": TRUTH, "b": SAID, "who": np.arange(60) // 2})[:12]
    rows.loc[2, ["a", "b"]] = rows.loc[0, ["a", "b"]]
    options = {"label_column": ["a", "b"], "label_kind": "regression", "group_column": "who"}
    data = foldpack.open(convert(rows, tmp_path / "out", images=tmp_path, folds=2, **options).path)
    said, ids = CHANCES[:12, :2], {"image_name": NAMES[:12]}
    for given in ({"prediction": list(said)}, {"pred_b": said[:, 1], "pred_a": said[:, 0]}):
        score = data.score(ids | given)
        assert of_numbers(rows[["a", "b"]], said)(slice(None)) == values(score.metrics)
    assert score.counts["units"] == 5  # a copy joins the first two of the six patients


def test_the_interval_covers_the_truth_where_rows_alone_do_not():
    assert 0.93 <= intervals.coverage(patients=30, by_patient=True) <= 0.97
    assert intervals.coverage(patients=30, by_patient=False, sets=100) < 0.85


def test_two_files_give_a_paired_difference(data):
    better = SAID.copy()
    mended = np.flatnonzero(SAID != TRUTH)[:7]
    better[mended] = TRUTH[mended]
    score = data.score(TABLE, dict(zip(NAMES, better, strict=True)))
    change = score.difference["accuracy"]
    assert change["value"] == pytest.approx(7 / 60)
    assert change["low"] > 0  # though the two intervals overlap
    assert score.other.metrics["accuracy"]["low"] < score.metrics["accuracy"]["high"]
    assert data.score(TABLE, TABLE).difference["accuracy"] == {"value": 0, "low": 0, "high": 0}


def test_files_of_two_versions_are_compared_on_what_both_have(run, tmp_path):
    photos, files = (
        make_set(tmp_path, {"cat": 5, "dog": 5}),
        [tmp_path / "a.csv", tmp_path / "b.csv"],
    )
    for file in files:
        photos.convert(folds=2, max_changed="100%")
        pd.DataFrame(photos.labels.items(), columns=["image_name", "prediction"]).to_csv(file)
        photos.labels.pop("00000.jpg", None)
        photos.labels["00001.jpg"] = "dog"
        photos.add("new.jpg", "cat")
        photos.add("newer.jpg", "cat")
    found = json.loads(run("score", out := tmp_path / "out", *files, "--json").out)
    assert found["counts"] == {"predicted": 10, "validated": 11, "scored": 9, "units": 9}
    assert found["difference"]["accuracy"]["value"] == pytest.approx(1 / 9)
    old = json.loads(run("score", out / "v0001", *files, "--json").out)
    assert old["difference"]["accuracy"]["value"] == pytest.approx(-1 / 9)
    assert "v0001: score that version" in run("score", out, files[0], status=2).err
    (out / "v0001" / "manifest.json").unlink()  # as pruning does
    assert "has 10 images" in run("score", out, *files).out


def test_boxes_score_as_in_pycocotools(run, shown, tmp_path):
    images, chance = annotated.marked_photos(16), np.random.default_rng(1)
    whole = annotated.coco_json(images)
    for number, one in enumerate(whole["annotations"]):
        one |= {"id": number + 1, "area": 100, "iscrowd": int(number == 3)}
    annotated.save_images(tmp_path, images)
    source = annotated.save(tmp_path / "a.json", json.dumps(whole))
    data = foldpack.open(convert(source, tmp_path / "out", folds=2).path)
    rows = [
        (image.name, label, chance.random(), *box + chance.normal(0, blur, 4).clip(-4, 4))
        for image in images
        for label, box in image.objects
        for blur in (1, 3)
    ]
    table = pd.DataFrame(
        rows, columns=["image_name", "prediction", "score", "xmin", "ymin", "xmax", "ymax"]
    )
    with pytest.raises(foldpack.InputError, match=r"missing: 0\.jpg"):
        data.score(table)
    table = pd.concat([table, pd.DataFrame({"image_name": ["0.jpg"]})])
    score = data.score(table)

    def reference(at):
        truth, objects, found = COCO(), [], []
        for id_, name in enumerate(score.task.rows.index[at]):
            own = (one for one in whole["annotations"] if one["image_id"] == 100 + int(name[:-4]))
            objects += [one | {"image_id": id_} for one in own]
            for _, label, sure, left, top, right, bottom in (r for r in rows if r[0] == name):
                box, category = [left, top, right - left, bottom - top], {"cat": 3, "dog": 7}[label]
                found.append({"image_id": id_, "category_id": category, "bbox": box, "score": sure})
        numbered = [one | {"id": number} for number, one in enumerate(objects, 1)]
        truth.dataset = whole | {
            "info": {},
            "images": [{"id": n} for n in range(len(at))],
            "annotations": numbered,
        }
        truth.createIndex()
        judge = COCOeval(truth, truth.loadRes(found), "bbox")
        for step in (judge.evaluate, judge.accumulate, judge.summarize):
            step()
        return dict(zip(("map", "map50", "map75"), judge.stats, strict=False))

    assert reference(np.arange(16)) == values(score.metrics)
    assert reference(np.flatnonzero(score.task.rows.split == "fold01")) == values(
        score.folds["fold01"]
    )
    check_resamples(score, reference)
    table.to_csv(tmp_path / "oof.csv")
    run("score", data.path, tmp_path / "oof.csv", "--output", tmp_path / "s.html")
    assert shown(tmp_path / "s.html").locator("#mistakes img").count() == len(score.mistakes) > 0
    assert (
        data.score(table[["image_name"]].drop_duplicates().reindex(columns=table.columns)).metrics[
            "map"
        ]["value"]
        == 0
    )


def test_the_page_and_the_mistakes(data, run, shown, tmp_path):
    TABLE.to_csv(tmp_path / "score.csv", index=False)
    run("score", data.path, tmp_path / "score.csv", "--output", tmp_path / "score.html")
    page, wrong = shown(tmp_path / "score.html"), np.flatnonzero(SAID != TRUTH)
    counts = page.locator("#confusion td").all_inner_texts()
    assert list(map(int, counts)) == metrics.confusion_matrix(TRUTH, SAID).ravel().tolist()
    assert page.locator("#confusion tbody th").all_inner_texts() == CLASSES
    surest = wrong[np.argsort(-CHANCES[wrong].max(axis=1))]
    assert [i.get_attribute("alt") for i in page.locator("#mistakes img").all()] == [
        NAMES[n] for n in surest
    ]
    spelled = ["<b>cat", "'=dog", "sea lion"]
    listed = pd.read_csv(tmp_path / "score-mistakes.csv")[["image_name", "label", "old_label"]]
    assert listed.to_numpy().tolist() == [
        [NAMES[n], spelled[SAID[n]], spelled[TRUTH[n]]] for n in surest
    ]
