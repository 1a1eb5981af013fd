"""Serialising a tf.train.Example from plain values."""

from foldpack.records.format import example


def serialise(features):
    """Serialise {key: (dtype, values)}. Equal features give equal bytes."""
    return example.assemble(example.entry(key, *features[key]) for key in sorted(features))
