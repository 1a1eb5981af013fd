"""A nightly job that is only ever given --output, against a plain model of what it must store."""

import pytest

import foldpack
from foldpack.cli import main
from tests.support import oracle
from tests.support.converting import convert
from tests.support.photos import make_set, photo


def test_ten_nights(tmp_path, capsys):
    photos, out = make_set(tmp_path, {"cat": 10, "dog": 10}), tmp_path / "out"
    fixes = tmp_path / "fixes.csv"
    # The model knows each image by the name that it first had.
    labels, names = dict(photos.labels), {name: name for name in photos.labels}
    folds, pixels = {}, {}

    def command(*words):
        capsys.readouterr()
        assert main([words[0], str(out), *map(str, words[1:])]) == 0
        return capsys.readouterr().out

    def check():
        data = foldpack.open(out)
        stored = oracle.records(data.path)
        assert stored.keys() == {names[image] for image in labels}
        for image, label in labels.items():
            record = stored[names[image]]
            assert (data.classes[record["label"][0]], record["width"]) == (label, [16])
            assert folds.setdefault(image, record["split"]) == record["split"]
            assert pixels.setdefault(image, record["image"]) == record["image"]

    def night(**options):
        photos.save()
        result = convert(output=out, **options)
        check()
        return result

    def add(name, label):
        photos.add(name, label)
        labels[name], names[name] = label, name

    # 1: the only run with a source and options.
    photos.convert(size=16, folds=2, keep_versions=2)
    check()
    command("tag", 1, "approved")

    # 2: new images, one with a label that is no class of ours.
    add("new.jpg", "dog")
    add("odd.jpg", "bird")
    assert night().converted == 2

    # 3: a bad export comes with a good image, and is rolled back.
    wrong = dict.fromkeys(["00000.jpg", "00001.jpg", "00002.jpg"], "dog")
    photos.labels |= wrong
    labels |= wrong
    add("late.jpg", "cat")
    night()
    assert "3 records relabelled" in command("diff")
    command("rollback", 2)
    labels |= dict.fromkeys(wrong, "cat")
    del labels["late.jpg"]
    check()

    # 4: the export is only partly mended.
    photos.labels["00000.jpg"] = "cat"
    with pytest.raises(foldpack.FoldpackError, match=r"(?s)2 images relabelled.*--reapply"):
        night()
    check()

    # 5: now it's mended.
    photos.labels |= dict.fromkeys(wrong, "cat")
    labels["late.jpg"] = "cat"
    assert night().added == 1

    # 6: corrections, which the export knows nothing of.
    fixes.write_text("image_name,label,old_label\nodd.jpg,cat,bird\n00010.jpg,cat,dog\n")
    labels |= {"odd.jpg": "cat", "00010.jpg": "cat"}
    assert "Classes without records: bird" in str(night(relabel=fixes))

    # 7: the empty class goes.
    night(class_names=["cat", "dog"])
    assert foldpack.open(out).classes == ["cat", "dog"]
    assert foldpack.open(out, tag="approved").count() == 20

    def rename_all(suffix):
        for image, name in names.items():
            names[image] = f"{image[:-4]}-{suffix}.jpg"
            (photos.images / name).rename(photos.images / names[image])
            photos.labels[names[image]] = photos.labels.pop(name)

    # 8: an export renames every file.
    rename_all("a")
    result = night()
    assert (result.renamed, result.added, result.removed, result.converted) == (23, 0, 0, 0)
    assert "23 records renamed\n" in command("diff")
    assert [path.name for path in sorted(out.glob("v*"))] == ["v0001", "v0007", "v0008"]

    # 9: a consent is withdrawn, and the source still has the image.
    assert "v0001, tagged approved" in command("erase", "00010.jpg", "--yes")
    del labels["00010.jpg"]
    assert not night().changed
    assert [path.name for path in out.glob("v*")] == ["v0009"]

    # 10: every file is renamed again, and another comes.
    rename_all("b")
    photos.add("last.jpg", "dog", photo("last"))
    labels["last.jpg"], names["last.jpg"] = "dog", "last.jpg"
    result = night()
    assert (result.renamed, result.added, result.relabelled, result.converted) == (22, 1, 0, 1)
    assert not any(b"00010" in file for file in oracle.files(out, "**/*.[cj]s*").values())
    command("verify")
