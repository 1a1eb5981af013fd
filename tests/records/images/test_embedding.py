"""The network on NumPy computes what its publishers' code does."""

import huggingface_hub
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


def test_a_model_is_fetched_with_a_word_and_only_if_it_is_not_cached(tmp_path, monkeypatch):
    folder, cache, said = tiny_dinov2(tmp_path / "model"), {}, []

    def download(model, name):
        assert said == ["fetching the model some/model from huggingface.co"]
        assert name not in cache
        return cache.setdefault(name, str(folder / name))

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda _, name: cache.get(name))
    for _ in range(2):
        Embedder("some/model", said.append)
    assert (len(said), len(cache)) == (1, 2)
