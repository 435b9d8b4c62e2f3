"""Read the patch tokens of an int8 ViT graph, and pool subsets of them without running it again."""

from math import isqrt

import numpy as np
import onnx
from numpy.typing import NDArray

from tepal.backbones.covariance import compute_unit_roots
from tepal.backbones.onnx.block_weights import ROTATION_NAME
from tepal.backbones.onnx.engine import INPUT_NAME, OnnxEngine
from tepal.backbones.spec import NetworkSpec
from tepal.utils.arrays import Float32Array


class PatchTokenPooler:
    """Adds the tokens that `spec` pools to the outputs of `engine`. `spec` has a covariance."""

    def __init__(self, engine: OnnxEngine, spec: NetworkSpec) -> None:
        self.engine, self.spec = engine, spec
        graph = onnx.load_from_string(engine.graph.read()).graph
        [rotation] = (tensor for tensor in graph.initializer if tensor.name == ROTATION_NAME)
        self.inverse_rotation = onnx.numpy_helper.to_array(rotation)
        # Each block has two norms, and features are pooled from the output of the first.
        norms = [node.output[0] for node in graph.node if node.op_type == "RMSNormalization"][::2]
        block_counts = {
            feature.block_count
            for feature in spec.intermediate_features
            if feature.token == "patches"
        }
        self.block_counts = sorted(block_counts | {len(norms) - 1})
        outputs = [
            onnx.helper.make_tensor_value_info(norms[block_count], onnx.TensorProto.FLOAT, None)
            for block_count in self.block_counts
        ]
        engine.extend_graph(onnx.ModelProto(graph={"output": outputs}).SerializeToString())

    def compute_masked_rows(
        self, pixels: NDArray[np.uint8], masks: NDArray[np.bool_]
    ) -> Float32Array:
        """Return the graph's rows for one photo, once for each of the square `masks`.

        The patch means and the covariance omit the patches at whose centres a mask is True.
        The other rows do not depend on the mask.
        """
        rows, *outputs = self.engine.run_session({INPUT_NAME: pixels})
        side = isqrt(outputs[0].shape[1])  # the few class and register tokens come first
        patches = {
            block_count: tokens[0, -(side**2) :] @ self.inverse_rotation
            for block_count, tokens in zip(self.block_counts, outputs, strict=True)
        }
        centres = (2 * np.arange(side) + 1) * masks.shape[1] // (2 * side)
        weights = (~masks[:, centres[:, None], centres]).reshape(len(masks), -1).astype(np.float32)
        weights /= weights.sum(axis=1, keepdims=True)
        masked_rows = np.repeat(rows[None], len(masks), axis=0)
        for index, feature in enumerate(self.spec.intermediate_features, start=1):
            if feature.token == "patches":
                masked_rows[:, index] = weights @ patches[feature.block_count]
        covariance = self.spec.covariance
        assert covariance
        projected = patches[self.block_counts[-1]] @ covariance.projection
        centred = projected - (weights @ projected)[:, None]
        scatter = (centred * (weights[..., None] > 0)).mT @ centred
        roots = compute_unit_roots(scatter, np.eye(scatter.shape[1], dtype=np.float32))
        indices, factors = covariance.build_output_layout()
        masked_rows[:, -len(indices) :] = roots.reshape(len(masks), -1)[:, indices] * factors
        return masked_rows
