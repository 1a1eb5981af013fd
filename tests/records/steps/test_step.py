"""A step's fingerprint, and its journey to a process that has none of the user's files."""

import functools
import os
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest

from foldpack import InputError, Sample, Step
from foldpack.records.options import Options

STEPS = """
import dataclasses, functools, random, re
from os import environ
from random import gauss
import numpy as np
import neighbour

MARGIN, NAMES = 2, {"cat", "dog", "emu", "yak"}
UNSEEDED = np.random.default_rng(), random.Random(), np.random.rand, gauss, environ
SEEDED = np.random.default_rng(41)

@dataclasses.dataclass
class Gain:
    by: float = 1.0

    def of(self, image):
        return image * self.by

@functools.cache
def model():
    return np.full(3, 7)

def crop(sample, gain=Gain(), pattern=re.compile("x+")):
    assert sample.label in NAMES and UNSEEDED and SEEDED
    inner = sample.image[MARGIN:, neighbour.LEFT :]
    return np.minimum(gain.of(inner) + model(), 255).astype("uint8")
"""


def save(folder, steps=STEPS, neighbour="LEFT = 1\n"):
    folder.mkdir(exist_ok=True)
    (folder / "steps.py").write_text(steps)
    (folder / "neighbour.py").write_text(neighbour)
    return f"{folder}/steps.py:crop"


def load(reference):
    try:
        return Options.parse(step=reference).images.step[0]
    finally:
        sys.modules.pop("neighbour", None)


def python(code, *arguments, **environment):
    command = [sys.executable, "-P", "-B", "-c", code, *map(str, arguments)]
    return subprocess.check_output(command, env=os.environ | environment, text=True).strip()


def test_a_fingerprint_is_the_same_in_another_process_and_place(tmp_path):
    code = (
        "import sys; from foldpack.records.steps.step import from_caller;"
        "print(from_caller(sys.argv[1])[0].fingerprint)"
    )
    moved = save(tmp_path / "b", "# A comment, and other line numbers.\n\n" + STEPS)
    found = {python(code, moved, PYTHONHASHSEED=seed) for seed in "12"}
    np.random.seed(0)
    assert found == {load(save(tmp_path / "a")).fingerprint}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("= 2, {", "= 3, {"),
        ('"yak"', '"gnu"'),
        ("1.0", "1.5"),
        ("image * self", "image + self"),
        ("full(3, 7)", "full(3, 8)"),
        ("x+", "x*"),
        ("rng(41)", "rng(42)"),
        ("minimum", "maximum"),
        ("LEFT = 1", "LEFT = 0"),
    ],
)
def test_any_edit_changes_it(tmp_path, old, new):
    edited = save(tmp_path / "b", STEPS.replace(old, new), "LEFT = 1\n".replace(old, new))
    assert load(edited).fingerprint != load(save(tmp_path / "a")).fingerprint


@pytest.mark.parametrize("line", ["import neighbour", "from neighbour import LEFT"])
def test_it_covers_a_module_that_the_function_imports_itself(tmp_path, monkeypatch, line):
    def step(folder, neighbour):
        reference = save(tmp_path / folder, steps, neighbour)
        monkeypatch.syspath_prepend(tmp_path / folder)
        return load(reference)

    steps = f"def crop(sample):\n    import this, no_such_module\n    {line}\n"
    assert step("a", "LEFT = 1") == step("b", "LEFT = 1") != step("c", "LEFT = 2")
    assert "this" not in sys.modules


def test_it_covers_an_edit_that_only_the_workers_would_import(tmp_path, monkeypatch):
    def step(sample):
        import neighbour

        return neighbour.LEFT

    save(tmp_path, "LEFT = 1", "from steps import LEFT")
    monkeypatch.syspath_prepend(tmp_path)
    try:
        before = Step(step)
        assert Step(step) == before
        save(tmp_path, "LEFT = 2", "from steps import LEFT")
        assert Step(step) != before
    finally:
        del sys.modules["neighbour"], sys.modules["steps"]


def test_a_folder_with_no_init_file_is_the_users_own(tmp_path):
    def step(folder, left):
        reference = save(tmp_path / folder, "import loose.cut\ncrop = lambda _: loose.cut.LEFT")
        (tmp_path / folder / "loose").mkdir()
        (tmp_path / folder / "loose/cut.py").write_text(f"LEFT = {left}")
        try:
            return load(reference)
        finally:
            del sys.modules["loose"], sys.modules["loose.cut"]

    assert step("a", 1) == step("b", 1) != (edited := step("c", 2))
    assert edited(None) == 2


def test_library_functions_of_one_name_differ():
    assert Step(functools.partial(np.fft.fft)) == Step(functools.partial(np.fft.fft))
    assert Step(functools.partial(np.ma.dot)) != Step(functools.partial(np.dot))


def test_a_model_may_be_a_cached_property():
    class Cropper:
        @functools.cached_property
        def model(self):
            return threading.Lock()

        def __call__(self, sample):
            return self.model is self.model

    assert Step(Cropper())(None) is True


def test_it_covers_what_a_function_closes_over():
    def closing(value):
        return Step(lambda sample: sample.image + value)

    assert closing(np.arange(5000)) == closing(np.arange(5000))
    others = [np.arange(5000) % 4999, 1, 1.0, "1", [1], {"a": 1}, functools.partial(max, 1), np.sin]
    assert len({closing(value) for value in (np.arange(5000), np.cos, *others)}) == 10


def test_a_model_is_known_by_its_weights():
    import keras

    def step(start):
        layer = keras.layers.Dense(1, kernel_initializer=start)
        model = keras.Sequential([keras.Input([2]), layer])
        return Step(lambda sample: model(sample.image))

    assert step("ones") == step("ones") != step("zeros")


def test_it_can_be_overridden():
    assert Step(lambda s: 1, fingerprint="v1") == Step(lambda s: 2, fingerprint="v1")


def test_a_step_runs_where_its_files_are_not(tmp_path):
    sample = Sample("a.jpg", np.zeros((5, 4, 3), np.uint8), "cat")
    (tmp_path / "job").write_bytes(pickle.dumps((load(save(tmp_path / "a")), sample)))
    (tmp_path / "a").rename(tmp_path / "gone")
    code = "import pickle, sys; s, x = pickle.load(open(sys.argv[1], 'rb')); print(s(x).sum())"
    assert python(code, tmp_path / "job") == str(3 * 3 * 3 * 7)


def test_stored_options_never_import_code(tmp_path):
    reference = save(tmp_path, f"open({str(tmp_path / 'ran')!r}, 'w')\ncrop = print")
    with pytest.raises(InputError):
        Options.from_json({"step": [reference]})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("{}/steps.py", "write file.py:function"),
        ("{}/none.py:crop", "there is no file"),
        ("{}/steps.py:crpo", "did you mean crop"),
        ("{}/steps.py:MARGIN", "must be a function"),
        ("no_such_module:f", "ModuleNotFoundError"),
    ],
)
def test_a_wrong_reference(tmp_path, reference, message):
    save(tmp_path)
    with pytest.raises(InputError, match=message):
        load(reference.format(tmp_path))


def test_what_cannot_travel_is_named():
    lock = threading.Lock()
    with pytest.raises(InputError, match=r"can't be sent.*lock"):
        Step(lambda sample: lock)
