"""A DINOv2 with one small layer and random weights, in the files that the hub would give."""

import json

import numpy as np
from safetensors.numpy import save_file

WIDTH, PATCH = 16, 4


def tiny_dinov2(folder):
    layer = "encoder.layer.0"
    linear = {
        "embeddings.patch_embeddings.projection": (WIDTH, 3, PATCH, PATCH),
        **{f"{layer}.attention.attention.{x}": (WIDTH, WIDTH) for x in ("query", "key", "value")},
        f"{layer}.attention.output.dense": (WIDTH, WIDTH),
        f"{layer}.mlp.fc1": (4 * WIDTH, WIDTH),
        f"{layer}.mlp.fc2": (WIDTH, 4 * WIDTH),
        **dict.fromkeys((f"{layer}.norm1", f"{layer}.norm2", "layernorm"), (WIDTH,)),
    }
    shapes = {
        **{f"{name}.weight": shape for name, shape in linear.items()},
        **{f"{name}.bias": shape[:1] for name, shape in linear.items()},
        **{f"{layer}.layer_scale{n}.lambda1": (WIDTH,) for n in (1, 2)},
        "embeddings.cls_token": (1, 1, WIDTH),
        "embeddings.mask_token": (1, WIDTH),
        "embeddings.position_embeddings": (1, 1 + 11 * 11, WIDTH),
    }
    random = np.random.RandomState(0)  # whose stream never changes
    weights = {
        name: random.normal(len(shape) == 1 and "bias" not in name, 0.3, shape).astype(np.float32)
        for name, shape in shapes.items()
    }
    folder.mkdir()
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    config = {"model_type": "dinov2", "hidden_size": WIDTH, "patch_size": PATCH}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 2, "layer_norm_eps": 1e-6}
    (folder / "config.json").write_text(json.dumps(config | {"image_size": 11 * PATCH}))
    return folder
