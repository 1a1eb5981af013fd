import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldpack.records.errors import DamageError
from foldpack.records.format import example
from tests.support.examples import serialise

FEATURES = st.dictionaries(
    st.text(max_size=8),
    st.tuples(st.just("bytes"), st.lists(st.binary(max_size=200), max_size=3))
    | st.tuples(st.just("int64"), st.lists(st.integers(-(2**63), 2**63 - 1), max_size=3))
    | st.tuples(st.just("float"), st.lists(st.floats(width=32, allow_nan=False), max_size=3)),
    max_size=5,
)


@pytest.fixture(scope="module")
def train():
    import tensorflow as tf

    return tf.train


@settings(max_examples=60)
@given(features=FEATURES)
def test_our_bytes_and_tensorflows_parse_equal(train, features):
    theirs = train.Example(
        features={
            "feature": {
                key: {f"{dtype}_list": {"value": values}}
                for key, (dtype, values) in features.items()
            }
        }
    )
    ours = serialise(features)
    assert train.Example.FromString(ours).features == theirs.features
    assert ours == serialise(dict(reversed(features.items())))
    parsed = example.parse(theirs.SerializeToString())
    assert {key: (found.dtype, list(found.values)) for key, found in parsed.items()} == features


def test_a_feature_of_no_type_is_empty():
    assert example.parse(example.assemble([example.entry("a", None, ())])) == {"a": (None, ())}


def test_damaged_bytes_raise_only_damage():
    good = serialise({"a": ("bytes", [b"xyz"]), "b": ("int64", [300]), "é": ("float", [1])})
    chance, refused = random.Random(0), 0
    for _ in range(2000):
        data = bytearray(good)
        data[chance.randrange(len(data))] = chance.randrange(256)
        try:
            example.parse(bytes(data))
        except DamageError:
            refused += 1
    assert refused > 500
