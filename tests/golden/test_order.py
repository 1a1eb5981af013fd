"""The order of the records in shuffled shards, and so those shards' very bytes."""

import pytest

from tests.golden import pinning

pytestmark = pytest.mark.usefixtures("beams_engine")

ORDER = pinning.read("order")


@pytest.mark.parametrize("name", ORDER)
def test_shards_are_in_the_pinned_order(name, observed):
    _, order = observed(name)
    assert order == ORDER[name]
