"""What an image shows, as a vector, from a DINOv2 model.

The network is twelve plain transformer layers. Running them on NumPy spares the extra a
deep-learning framework, and reading only safetensors means that a model can't run code.
"""

import json
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from foldpack.records.errors import InputError
from foldpack.records.images.decoding import decode_legibly
from foldpack.records.images.picture import Pixels
from foldpack.records.options.images import ImageOptions

Floats = NDArray[np.float32]

_FILES = ("config.json", "model.safetensors")
_GRID = 8  # patches a side: half of what the model was trained on, and four times as quick
_MEAN, _SPREAD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32) * 255


class Embedder:
    def __init__(self, model: str, say: Callable[[str], None] = print) -> None:
        """`model` is a folder, or a name on huggingface.co, which is then fetched and cached."""
        settings, weights = _files(model, say)
        try:
            config = json.loads(Path(settings).read_bytes())
            if config["model_type"] != "dinov2" or config.get("use_swiglu_ffn"):
                raise ValueError("it's of another kind")
            self._layers, self._heads = config["num_hidden_layers"], config["num_attention_heads"]
            self._patch, self._epsilon = config["patch_size"], config["layer_norm_eps"]
            stored = safetensors.numpy.load_file(weights)
            self._weights = {name: found.astype(np.float32) for name, found in stored.items()}
            self._positions = self._resized_positions()
            self.embed([np.zeros((_GRID * self._patch,) * 2 + (3,), np.uint8)])
        except (LookupError, OSError, TypeError, ValueError, safetensors.SafetensorError) as error:
            raise InputError(
                f"--model {model} can't be used: {error}\n"
                "  give a DINOv2 model, such as facebook/dinov2-small"
            ) from None

    def pixels(self, data: bytes, max_pixels: int) -> Pixels:
        side = _GRID * self._patch
        options = ImageOptions(encoding="raw", size=(side, side), fit="stretch")
        return decode_legibly(data, options, max_pixels).pixels

    def embed(self, pictures: Sequence[Pixels]) -> Floats:
        """A vector of length 1 for each result of `pixels`."""
        count, patch, weights = len(pictures), self._patch, self._weights
        scaled = (np.stack(pictures) - _MEAN) / _SPREAD
        patches = scaled.reshape(count, _GRID, patch, _GRID, patch, 3).transpose(0, 1, 3, 5, 2, 4)
        flat = patches.reshape(count, _GRID**2, -1)
        tokens = self._linear(flat, "embeddings.patch_embeddings.projection")
        summary = weights["embeddings.cls_token"].repeat(count, axis=0)
        tokens = np.concatenate([summary, tokens], axis=1) + self._positions
        for layer in (f"encoder.layer.{number}" for number in range(self._layers)):
            attended = self._attend(self._norm(tokens, f"{layer}.norm1"), f"{layer}.attention")
            tokens += attended * weights[f"{layer}.layer_scale1.lambda1"]
            wide = _gelu(self._linear(self._norm(tokens, f"{layer}.norm2"), f"{layer}.mlp.fc1"))
            narrow = self._linear(wide, f"{layer}.mlp.fc2")
            tokens += narrow * weights[f"{layer}.layer_scale2.lambda1"]
        vectors = self._norm(tokens[:, 0], "layernorm")
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors

    def _resized_positions(self) -> Floats:
        stored = self._weights["embeddings.position_embeddings"][0]
        side = round((len(stored) - 1) ** 0.5)
        grid = [
            cv2.resize(plane.reshape(side, side), (_GRID, _GRID), interpolation=cv2.INTER_CUBIC)
            for plane in stored[1:].T.copy()
        ]
        return np.vstack([stored[:1], np.reshape(grid, (len(grid), -1)).T], dtype=np.float32)

    def _linear(self, tokens: Floats, name: str) -> Floats:
        weight, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        flat: Floats = tokens.reshape(-1, tokens.shape[-1]) @ weight.reshape(len(bias), -1).T + bias
        return flat.reshape(*tokens.shape[:-1], -1)

    def _norm(self, tokens: Floats, name: str) -> Floats:
        centred: Floats = tokens - tokens.mean(axis=-1, keepdims=True)
        centred /= np.sqrt(np.square(centred).mean(axis=-1, keepdims=True) + self._epsilon)
        centred *= self._weights[f"{name}.weight"]
        centred += self._weights[f"{name}.bias"]
        return centred

    def _attend(self, tokens: Floats, name: str) -> Floats:
        query, key, value = (
            self._linear(tokens, f"{name}.attention.{part}")
            .reshape(*tokens.shape[:2], self._heads, -1)
            .swapaxes(1, 2)
            for part in ("query", "key", "value")
        )
        scores = query @ key.swapaxes(2, 3) / query.shape[-1] ** 0.5
        shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
        mixed = shares @ value / shares.sum(axis=-1, keepdims=True)
        return self._linear(mixed.swapaxes(1, 2).reshape(tokens.shape), f"{name}.output.dense")


def _gelu(values: Floats) -> Floats:
    """The usual approximation, since NumPy has no error function."""
    gate: Floats = 1 + np.tanh(values * (0.7978846 + 0.0356774 * values * values))
    return gate * values / 2


def _files(model: str, say: Callable[[str], None]) -> list[str]:
    if os.path.isdir(model):
        return [os.path.join(model, name) for name in _FILES]
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model):
        raise InputError(f"--model {model} is no folder, nor a name like facebook/dinov2-small")
    import huggingface_hub

    cached = [huggingface_hub.try_to_load_from_cache(model, name) for name in _FILES]
    if len(paths := [path for path in cached if isinstance(path, str)]) == len(_FILES):
        return paths
    say(f"fetching the model {model} from huggingface.co")
    try:
        return [huggingface_hub.hf_hub_download(model, name) for name in _FILES]
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"--model {model} is no folder, and can't be fetched from huggingface.co: {cause}\n"
            f"  without a network, give a folder that holds its {' and '.join(_FILES)}"
        ) from None
