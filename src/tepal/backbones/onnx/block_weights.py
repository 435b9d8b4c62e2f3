"""Recover a ViT's blocks from its int8 graph, so that a model stores its network only once."""

import numpy as np
import onnx

from tepal.utils.stored_files import Tensors

ROTATION_NAME = "inverse_rotation"


def read_block_weights(graph: bytes) -> Tensors:
    """Return, under timm's names, blocks that compute what those of `graph` do.

    The graph's norms and LayerScales are folded into its linear layers, so they are identities
    here. The weights keep their rounding to 8 bits.
    """
    initializers = {
        tensor.name: tensor for tensor in onnx.load_from_string(graph).graph.initializer
    }

    def read_constant(name: str) -> np.ndarray:
        return onnx.numpy_helper.to_array(initializers[name])

    def read_linear(name: str) -> tuple[np.ndarray, np.ndarray]:
        weight = read_constant(f"{name}.weight")
        if f"{name}.scales" in initializers:
            weight = weight * read_constant(f"{name}.scales")
        has_bias = f"{name}.bias" in initializers
        return weight.T, read_constant(f"{name}.bias") if has_bias else np.zeros_like(weight[0])

    inverse_rotation, weights = read_constant(ROTATION_NAME), {}
    ones = np.ones(len(inverse_rotation), np.float32)
    for block in (name[: -len(".q.weight")] for name in initializers if name.endswith(".q.weight")):
        for layer, parts in ("attn.qkv", ["q", "k", "v"]), ("mlp.fc1", ["fc1"]):
            matrices, biases = zip(*(read_linear(f"{block}.{part}") for part in parts), strict=True)
            weights[f"{block}.{layer}.weight"] = np.concatenate(matrices) @ inverse_rotation
            weights[f"{block}.{layer}.bias"] = np.concatenate(biases)
        for layer, part in ("attn.proj", "proj"), ("mlp.fc2", "fc2"):
            matrix, bias = read_linear(f"{block}.{part}")
            weights[f"{block}.{layer}.weight"] = inverse_rotation.T @ matrix
            weights[f"{block}.{layer}.bias"] = bias @ inverse_rotation
        for index in 1, 2:
            weights[f"{block}.norm{index}.weight"] = weights[f"{block}.ls{index}.gamma"] = ones
            weights[f"{block}.norm{index}.bias"] = 0 * ones
    return weights
