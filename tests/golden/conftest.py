import functools

import pytest

from tests.golden.observing import observe


@pytest.fixture(scope="session")
def observed(tmp_path_factory):
    """A case's contents and order. The case runs once, however many tests ask."""
    return functools.cache(lambda name: observe(name, tmp_path_factory.mktemp("golden")))
