"""Fresh conversions give the release's folds, shards, records, manifests and side files."""

import pandas as pd
import pytest

import foldpack
from tests.golden import inputs, pinning
from tests.golden.cases import CASES, PETS

pytestmark = pytest.mark.usefixtures("beams_engine")


@pytest.mark.parametrize("name", CASES)
def test_a_conversion_holds_what_the_release_gave(name, observed):
    contents, _ = observed(name)
    pinned = pinning.read(name)
    assert list(contents) == list(pinned)
    assert pinning.differences(pinned, contents) == []


def test_assign_folds_gives_the_folds_of_the_release():
    names = [f"{n:02d}.png" for n in range(16)]
    table = pd.DataFrame({"image_id": names, "label": inputs.cycle(16, *PETS)})
    index = pinning.read("refreshed")["v0001"]["index"]
    split = index["columns"].index("split")
    pinned = [index["rows"][f"source {name}"][split] for name in names]
    assert [f"fold{n:02d}" for n in foldpack.assign_folds(table, folds=3)["fold"]] == pinned
