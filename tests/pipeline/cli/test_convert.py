"""The command line: flags, config files, what is printed, and exit statuses."""

import json
import os
import pty
import re
import shlex
import shutil
import subprocess
import sys
import termios
import textwrap

import numpy as np
import pytest

from foldpack.cli import COMMANDS, main
from foldpack.records.options import DECLARATIONS
from foldpack.runners import local
from tests.support import commands, converting, oracle, scans
from tests.support.photos import make_set
from tests.support.pictures import saved, scene

JOB = ["convert", "train.csv", "--images", "train_images", "--output", "out"]


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(local, "LocalRun", converting.InProcess)
    return make_set(tmp_path)


def test_the_summary_shows_the_folds_and_code_that_loads_them(capsys):
    assert main([*JOB, "--folds", "2"]) == 0
    summary, _, code = capsys.readouterr().out.partition("Load it:\n")
    assert "Published out/v0001: 30 records in 2 shards" in summary
    assert "column image_id, labels from column label" in summary
    rows = [line.split() for line in summary.splitlines()]
    assert ["cat", "10", "10", "20", "0"] in rows
    assert ["dog", "5", "5", "10", "0"] in rows
    exec("\n".join(line.strip() for line in code.splitlines()), names := {})
    assert next(iter(names["val"]))[0].shape == (15, 224, 224, 3)


def test_a_much_larger_output_points_to_keep(photos, capsys):
    for number, name in enumerate(photos.labels):
        photos.add(name, "cat", saved(scene(200, 150, number), quality=40))
    assert main(JOB) == 0
    assert "--encoding keep" in capsys.readouterr().out
    assert main([*JOB, "--encoding", "keep"]) == 0
    assert "--encoding keep" not in capsys.readouterr().out


def test_json_is_one_object_and_versions_lists_the_changes(photos, capsys, tmp_path):
    printed = []
    for name in ("a.jpg", "b.jpg", "b.jpg"):
        photos.add(name, "dog")
        photos.save()
        assert main([*JOB, "--json"]) == 0
        printed.append(json.loads(capsys.readouterr().out))
    keys = ("version", "records", "rejected", "converted", "reused", "changed")
    assert [[one[key] for key in keys] for one in printed] == [
        [1, 31, 0, 31, 0, True],
        [2, 32, 0, 1, 31, True],
        [2, 32, 0, 0, 32, False],
    ]
    assert printed[2]["path"] == str(tmp_path / "out" / "v0002")
    assert main(["versions", "out", "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)["versions"]
    assert [(one["records"], one["added"]) for one in listed] == [(31, 31), (32, 1)]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["covnert"], "did you mean convert"),
        (["convert", "train.csv"], "--output"),
        (["convert", "absent.csv", "--output", "out"], "absent.csv"),
        (
            ["convert", "train.csv", "--images", "images", "--output", "out"],
            "--images train_images",
        ),
        ([*JOB, "more.csv"], "in quotes"),
        (["convert", "train_images", "--output", "train_images/"], "both the source and"),
        ([*JOB, "--fold", "3"], "did you mean --folds"),
        ([*JOB, "--temp_locaton", "x"], "did you mean --temp_location"),
        ([*JOB, "--folds", "many"], "--folds"),
        ([*JOB, "--folds", "1"], "--folds"),
        ([*JOB, "--size", "0x5"], "--size"),
        ([*JOB, "--max-bad", "120%"], "--max-bad"),
        ([*JOB, "--split", "train=0.8,val=0.4"], "1.2"),
        ([*JOB, "--shards-per-fold", "2", "--records-per-shard", "5"], "--records-per-shard"),
        ([*JOB, "--output", "az://bucket/out"], "az://"),
        ([*JOB, "--output", "train.csv/out"], "isn't a folder"),
        ([*JOB, "--config", "absent.toml"], "absent.toml"),
    ],
)
def test_a_wrong_call_exits_2_and_says_why(capsys, tmp_path, words, message):
    assert main(words) == 2
    out, err = capsys.readouterr()
    assert (out, err[:7]) == ("", "error: ")
    assert message in err
    assert "Traceback" not in err
    assert not (tmp_path / "out").exists()


def test_debug_shows_the_traceback(capsys):
    assert main([*JOB, "--folds", "1", "--debug"]) == 2
    assert "Traceback" in capsys.readouterr().err


def test_a_config_file_holds_a_job_and_flags_override_it(tmp_path, monkeypatch):
    (tmp_path / "job.toml").write_text(
        'source = "train.csv"\nimages = "train_images"\noutput = "out"\nrunner = "DirectRunner"\n'
        'folds = 3\none-hot = true\nquality = 50\nmax_bad = "2%"\nrename = {label = "y"}\n'
    )
    monkeypatch.chdir(tmp_path / "train_images")  # its paths are relative to the file
    assert main(["convert", "--config", "../job.toml", "--quality", "80"]) == 0
    monkeypatch.chdir(tmp_path)
    flags = ["--folds=3", "--one-hot", "--quality=80", "--rename", "label=y", "--output=flags"]
    assert main([*JOB, *flags]) == 0
    assert oracle.shards("out/v0001") == oracle.shards("flags/v0001")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("folds 5", "isn't valid TOML"),
        ("fods = 5", "did you mean folds"),
        ("folds = 2.5", "--folds"),
    ],
)
def test_a_wrong_config_file_says_why(tmp_path, capsys, text, message):
    (tmp_path / "job.toml").write_text(text)
    assert main([*JOB, "--config", "job.toml"]) == 2
    assert message in capsys.readouterr().err


def test_help_lists_every_option_and_loads_nothing_heavy():
    script = (
        "import sys; from foldpack.cli import main\n"
        f"for words in [[], *([name] for name in {list(COMMANDS)})]:\n"
        "    assert main([*words, '--help-all' if words else '--help']) == 0\n"
        "print({'apache_beam', 'tensorflow', 'pandas', 'numpy', 'PIL'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.splitlines()[-1] == "set()"
    assert all(option.flag in printed for option in DECLARATIONS.values())


def test_the_short_help_fits_a_screen_and_the_overview_groups_the_commands(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert main(["convert", "--help"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 45
    assert sum(line.startswith("  foldpack convert ") for line in lines) == 2
    assert sum(line.startswith("  --") for line in lines) == 12
    assert main(["--help"]) == 0
    overview = capsys.readouterr().out
    assert re.search(r"Manage versions:\n  versions .*\n  diff .*\n  rollback ", overview)
    assert all(f"\n  {name} " in overview for name in COMMANDS)
    assert max(map(len, [*lines, *overview.splitlines()])) <= 80


def test_the_short_help_is_enough_for_a_table_coco_and_dicom(photos, tmp_path, capsys):
    main(["convert", "--help"])
    text = capsys.readouterr().out
    table, coco = re.findall(r"^  foldpack (convert .*)", text, re.MULTILINE)
    refresh = re.search(r"`foldpack (convert .*)`", text)[1]
    (tmp_path / "photos").symlink_to(photos.images)
    images = [{"id": n, "file_name": name} for n, name in enumerate(photos.labels)]
    boxes = [{"image_id": n, "category_id": 1, "bbox": [2, 2, 9, 9]} for n in range(len(images))]
    listed = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "pet"}]}
    (tmp_path / "instances.json").write_text(json.dumps(listed))
    for n in range(10):
        (folder := tmp_path / "scans" / ("ill", "well")[n % 2]).mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(n).integers(0, 4096, (32, 32), np.uint16)
        (folder / f"{n}.dcm").write_bytes(scans.dicom(pixels))
    for words, count in ((table, 30), (coco, 30), ("convert scans --output out", 10)):
        shutil.rmtree("out", ignore_errors=True)
        assert main(shlex.split(words)) == 0
        code = capsys.readouterr().out.partition("Load it:\n")[2]
        exec(textwrap.dedent(code), names := {})
        assert (names["data"].count(), len(next(iter(names["val"]))[0])) == (count, count // 5)
    assert main(shlex.split(refresh)) == 0
    assert "Nothing has changed" in capsys.readouterr().out


def test_a_terminal_gets_a_bar():
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    command = [sys.executable, "-m", "foldpack", *JOB]
    subprocess.run(command, stderr=theirs, stdout=subprocess.DEVNULL, check=True)
    assert "converting 100% |" in os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)


def test_the_demo_runs_twice():
    first, second = commands.run("demo"), commands.run("demo")
    assert first.returncode == second.returncode == 0
    assert "is whole: 600 records" in first.stdout
    assert "Nothing has changed" in second.stdout


def test_folds_and_audit_read_a_jobs_config_file(tmp_path):
    job = 'source = "train.csv"\nimages = "train_images"\noutput = "out"\nfolds = 3\nsize = 64\n'
    (tmp_path / "job.toml").write_text(job)
    flags = ["--config", "job.toml", "--workers", "2"]
    assert main(["folds", *flags, "--output", "folds.csv"]) == 0
    assert {row["fold"] for row in oracle.table(tmp_path / "folds.csv")} == {"0", "1", "2"}
    assert main(["audit", *flags]) == 0
    assert (tmp_path / "audit.html").exists()
    (tmp_path / "job.toml").write_text(job + "fodls = 2\n")
    assert main(["folds", *flags, "--output", "folds.csv"]) == 2
