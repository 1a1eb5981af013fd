"""The network on NumPy computes what its publishers' code does."""

import numpy as np

from foldpack.records.images.embedding import Embedder
from tests.support.models import tiny_dinov2

# From Dinov2Model in Hugging Face's transformers, for the same weights and pixels.
EXPECTED = [
    *(-0.169, 0.224, -0.240, -0.200, -0.079, 0.269, 0.449, 0.046),
    *(0.136, -0.207, -0.297, -0.291, 0.251, -0.135, 0.424, -0.214),
]


def test_a_vector_is_that_of_the_reference_implementation(tmp_path):
    pixels = (np.arange(32 * 32 * 3) * 7 % 251).reshape(32, 32, 3).astype(np.uint8)
    vectors = Embedder(str(tiny_dinov2(tmp_path / "model"))).embed([255 - pixels, pixels])
    assert np.allclose(vectors[1], EXPECTED, atol=1e-3)
