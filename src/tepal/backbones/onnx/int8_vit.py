"""Build an int8 ONNX graph of a plain Vision Transformer, for one photo.

A ViT's few outlier activations leave naive int8 quantization too little resolution for the other
values. Two changes avoid that, and neither needs calibration photos:

- The residual stream is centred and randomly rotated, both folded into the weights (as in QuaRot,
  Ashkboos et al., 2024). Each LayerNorm becomes an RMS norm whose output is close to standard
  normal in every channel, so one fixed scale suits it.
- The MLP's hidden layer, which cannot be rotated, gets a scale for each token.

With class-token pooling, the last block computes only that token. Weights have timm's names.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tepal.backbones.covariance import EPSILON, NEWTON_SCHULZ_STEPS, PatchCovariance
from tepal.backbones.onnx.block_weights import ROTATION_NAME
from tepal.backbones.onnx.engine import BOUNDED_PAIRS_PRODUCER, INPUT_NAME
from tepal.backbones.onnx.graph_writer import GraphWriter
from tepal.backbones.onnx.weight_quantization import quantize_patch_kernel, quantize_weight
from tepal.backbones.registry import VitLayout
from tepal.backbones.schema import IntermediateFeature
from tepal.backbones.spec import NetworkSpec, count_blocks
from tepal.utils.arrays import FloatArray
from tepal.utils.parallel import count_cores, limit_blas_threads, map_ordered
from tepal.utils.stored_files import Tensors

NORM_SCALE = 4 / 127  # 8 bits represent a standard normal value best if it is clipped at 4
ZERO_POINT = np.uint8(128)
GELU_ZERO_POINT = 32  # the codes below it represent GELU's negative values
MIN_GELU_OUTPUT = -0.17
MAX_WORKERS = 4  # each holds several copies of a block's weights


def build_int8_graph(
    spec: NetworkSpec, layout: VitLayout, weights: Tensors, *, block_count: int | None = None
) -> bytes:
    """Return a graph from (size, size, 3) uint8 pixels to (features, width) floats.

    The rows are the network's output, the intermediate features and the covariance. With
    `block_count`, only that many blocks run, and the rows are the earlier features and then the
    centred tokens.
    """
    with limit_blas_threads(1):  # so that rounding does not depend on the number of cores
        return _VitGraphBuilder(spec, layout, weights).build_graph(block_count)


class _Linear(NamedTuple):
    """The layer `x @ weight + bias`, and its weight in int8 with a scale for each column."""

    name: str  # the prefix of its constants, by which `read_block_weights` finds them
    weight: FloatArray
    bias: FloatArray
    int8_weight: NDArray[np.int8]
    scales: FloatArray

    @classmethod
    def from_weight(cls, name: str, weight: FloatArray, bias: FloatArray) -> Self:
        return cls(name, weight, bias, *quantize_weight(weight))


class _Block(NamedTuple):
    """`q`, `k` and `v` split `qkv`. The softmax cancels `k.bias`, and `proj` includes `v.bias`."""

    q: _Linear
    k: _Linear
    v: _Linear
    proj: _Linear
    fc1: _Linear
    fc2: _Linear


class _VitGraphBuilder:
    """Each `add_` method appends nodes, and returns the name of their output."""

    def __init__(self, spec: NetworkSpec, layout: VitLayout, weights: Tensors) -> None:
        self.spec, self.layout, self.weights = spec, layout, weights
        self.graph = GraphWriter()
        self.op = self.graph.add_node
        self.width, _, self.patch_size, _ = weights["patch_embed.proj.weight"].shape
        self.grid_size = spec.size // self.patch_size
        tokens = [weights[name][0] for name in ("cls_token", "reg_token") if name in weights]
        self.prefix_tokens = np.concatenate([np.zeros((0, self.width), np.float32), *tokens])
        self.token_count = len(self.prefix_tokens) + self.grid_size**2
        noise = np.random.default_rng(0).standard_normal((self.width, self.width))
        self.rotation = np.linalg.qr(noise)[0].astype(np.float32)
        self.centred_rotation = self.rotation - self.rotation.mean(axis=0)

    def build_graph(self, block_count: int | None) -> bytes:
        op, depth, features = self.op, count_blocks(self.weights), self.spec.intermediate_features
        residual = self.add_patch_embedding()
        pooled: dict[IntermediateFeature, str] = {}
        block_names = (f"blocks.{index}" for index in range(block_count or depth))
        worker_count = min(count_cores(), MAX_WORKERS)
        blocks = map_ordered(
            self.fold_block, block_names, worker_count=worker_count, prefetch_count=worker_count + 1
        )
        for index, block in enumerate(blocks):
            normalized = self.add_rms_norm(residual)
            for feature in features:
                if feature.block_count == index:
                    pooled[feature] = self.add_pooling(normalized, feature.token)
            if index == depth - 1 and self.layout.pooling == "class":
                residual = self.add_class_token_block(block, residual, normalized)
            else:
                residual = op("Add", residual, self.add_attention(block, normalized))
                residual = op("Add", residual, self.add_mlp(block, residual))
        inverse_rotation = self.graph.add_constant(self.rotation.T, ROTATION_NAME)
        tokens = op("MatMul", residual, inverse_rotation)
        rows = [op("MatMul", pooled[key], inverse_rotation) for key in features if key in pooled]
        if block_count:
            rows, shape = [*rows, tokens], [len(rows) + self.token_count, self.width]
        else:
            output = self.add_pooling(self.add_layer_norm(tokens, "norm"), self.layout.pooling)
            rows = [self.add_layer_norm(output, "fc_norm"), *rows]
            shape = [len(rows), self.width]
            if covariance := self.spec.covariance:
                rows.append(self.add_covariance(normalized, covariance))
                shape[0] += len(covariance.build_output_layout()[0])
        output = op("Reshape", op("Concat", *rows, axis=1), shape)
        return self.graph.serialize(
            output,
            input_size=self.spec.size,
            output_shape=shape,
            producer_name=BOUNDED_PAIRS_PRODUCER,
        )

    def add_patch_embedding(self) -> str:
        """Embed patches and positions, with the input normalization folded into the projection."""
        op, grid_size, patch_size = self.op, self.grid_size, self.patch_size
        patch_count, prefix_tokens = grid_size**2, self.prefix_tokens
        mean, std = np.array(self.spec.mean)[:, None], np.array(self.spec.std)[:, None]
        kernel = self.weights["patch_embed.proj.weight"].transpose(2, 3, 1, 0) / std
        bias = self.weights.get("patch_embed.proj.bias", 0) - (kernel * mean).sum(axis=(0, 1, 2))
        positions = self.weights["pos_embed"][0]
        if len(positions) > patch_count:
            prefix_tokens = prefix_tokens + positions[:-patch_count]
        bias = bias + positions[-patch_count:]

        has_pre_norm = "norm_pre.weight" in self.weights
        rotation = np.eye(self.width) if has_pre_norm else self.centred_rotation
        kernel = (kernel.reshape(-1, self.width) / 255) @ rotation
        int8_kernel, scales = quantize_patch_kernel(kernel, patch_size)
        pixels = op("Slice", INPUT_NAME, [0, 0], [grid_size * patch_size] * 2)
        patches = op("Reshape", pixels, [grid_size, patch_size, grid_size, -1])
        patches = op("Reshape", op("Transpose", patches, perm=[0, 2, 1, 3]), [1, patch_count, -1])
        tokens = op("ms.MatMulIntegerToFloat", patches, int8_kernel, 1.0, scales, ZERO_POINT)
        tokens = op("Add", tokens, bias @ rotation + ZERO_POINT * kernel.sum(axis=0))
        if len(prefix_tokens):
            tokens = op("Concat", (prefix_tokens @ rotation)[None], tokens, axis=1)
        if has_pre_norm:
            tokens = op("MatMul", self.add_layer_norm(tokens, "norm_pre"), self.centred_rotation)
        return tokens

    def add_attention(self, block: _Block, normalized: str) -> str:
        op, head_count, proj = self.op, self.layout.head_count, block.proj
        quantized = op("QuantizeLinear", normalized, NORM_SCALE, ZERO_POINT)
        q = self.add_int8_linear(quantized, block.q, self.add_bias(block.q))
        k, v = self.add_int8_linear(quantized, block.k), self.add_int8_linear(quantized, block.v)
        context = op("Attention", q, k, v, q_num_heads=head_count, kv_num_heads=head_count)
        weight, scales = self.add_int8_weight(proj)
        return op("ms.DynamicQuantizeMatMul", context, weight, scales, "", self.add_bias(proj))

    def add_mlp(self, block: _Block, residual: str) -> str:
        op, fc2, zero_point = self.op, block.fc2, np.uint8(GELU_ZERO_POINT)
        quantized = op("QuantizeLinear", self.add_rms_norm(residual), NORM_SCALE, ZERO_POINT)
        hidden = self.add_int8_linear(quantized, block.fc1, self.add_bias(block.fc1))
        hidden = self.add_activation(hidden)
        token_scales = op("Mul", op("ReduceMax", hidden, [-1]), 1 / (255 - GELU_ZERO_POINT))
        token_scales = op("Max", token_scales, -MIN_GELU_OUTPUT / GELU_ZERO_POINT)
        zero_points = np.full(self.token_count, zero_point)
        hidden = op(
            "QuantizeLinear", hidden, op("Reshape", token_scales, [-1]), zero_points, axis=1
        )
        weight, scales = self.add_int8_weight(fc2)
        output = op("ms.MatMulIntegerToFloat", hidden, weight, 1.0, scales, zero_point)
        return op("Add", op("Mul", output, token_scales), self.add_bias(fc2))

    def add_class_token_block(self, block: _Block, residual: str, normalized: str) -> str:
        """Run `block` for the class token alone, which is cheap enough for float32.

        With one query, the key and value projections move from all the tokens onto that query.
        """
        op, head_count, width = self.op, self.layout.head_count, self.width

        def add_linear(x: str, layer: _Linear) -> str:
            return op("Add", op("MatMul", x, self.add_float32_weight(layer)), self.add_bias(layer))

        def split_heads(layer: _Linear, axes: list[int]) -> str:  # folded when the graph loads
            weight = op("Reshape", self.add_float32_weight(layer), [width, head_count, -1])
            return op("Transpose", weight, perm=axes)

        k_weight = op("Div", split_heads(block.k, [1, 2, 0]), (width / head_count) ** 0.5)
        v_weight = split_heads(block.v, [1, 0, 2])
        class_token = self.add_pooling(residual, "class")
        query = add_linear(self.add_pooling(normalized, "class"), block.q)
        query = op("MatMul", op("Reshape", query, [head_count, 1, -1]), k_weight)
        query = op("Reshape", query, [1, head_count, -1])
        # Tokens are the rows: a product split by columns rounds differently with more threads.
        scores = op("ms.FusedMatMul", normalized, query, transB=1)
        attention = op("Softmax", op("Transpose", scores, perm=[0, 2, 1]))
        context = op("Reshape", op("MatMul", attention, normalized), [head_count, 1, -1])
        context = op("Reshape", op("MatMul", context, v_weight), [1, 1, -1])
        class_token = op("Add", class_token, add_linear(context, block.proj))
        hidden = self.add_activation(add_linear(self.add_rms_norm(class_token), block.fc1))
        return op("Add", class_token, add_linear(hidden, block.fc2))

    def add_covariance(self, normalized: str, covariance: PatchCovariance) -> str:
        """Pool the patches of the `normalized` tokens, as `Embedder.pool_covariance` does."""
        op, (indices, factors) = self.op, covariance.build_output_layout()
        identity = np.eye(covariance.projection.shape[1])

        def add_unit_scaling(x: str) -> str:
            return op("Div", x, op("Add", op("ReduceL2", x), EPSILON))

        tokens = op("MatMul", normalized, self.rotation.T @ covariance.projection)
        patches = op("Slice", tokens, [len(self.prefix_tokens)], [self.token_count], [1])
        patches = op("Sub", patches, op("ReduceMean", patches, [1]))
        root = add_unit_scaling(op("ms.FusedMatMul", patches, patches, transA=1))
        inverse_root = self.graph.add_constant(identity.astype(np.float32))
        for _ in range(NEWTON_SCHULZ_STEPS):
            step = op("Sub", 1.5 * identity, op("ms.FusedMatMul", inverse_root, root, alpha=0.5))
            root, inverse_root = op("MatMul", root, step), op("MatMul", step, inverse_root)
        values = op("Gather", op("Reshape", add_unit_scaling(root), [-1]), indices[None])
        return op("Mul", values, factors)

    def add_activation(self, hidden: str) -> str:
        if self.layout.activation == "quick_gelu":
            return self.op("ms.QuickGelu", hidden, alpha=1.702)
        # Faster than the exact GELU, from which it differs by under a tenth of an int8 step.
        return self.op("Gelu", hidden, approximate="tanh")

    def add_int8_linear(self, quantized: str, layer: _Linear, bias: str = "") -> str:
        weight, scales = self.add_int8_weight(layer)
        inputs = (quantized, weight, NORM_SCALE, scales, ZERO_POINT, "", bias)
        return self.op("ms.MatMulIntegerToFloat", *inputs)

    def add_int8_weight(self, layer: _Linear) -> tuple[str, str]:
        return (
            self.graph.add_constant(layer.int8_weight, f"{layer.name}.weight"),
            self.graph.add_constant(layer.scales.astype(np.float32), f"{layer.name}.scales"),
        )

    def add_float32_weight(self, layer: _Linear) -> str:
        return self.graph.add_constant(layer.weight.astype(np.float32), f"{layer.name}.weight")

    def add_bias(self, layer: _Linear) -> str:
        return self.graph.add_constant(layer.bias.astype(np.float32), f"{layer.name}.bias")

    def add_rms_norm(self, tokens: str) -> str:
        gain = np.ones(self.width)
        return self.op("RMSNormalization", tokens, gain, epsilon=self.layout.norm_epsilon)

    def add_layer_norm(self, tokens: str, name: str) -> str:
        if f"{name}.weight" not in self.weights:
            return tokens
        gain, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return self.op("LayerNormalization", tokens, gain, bias, epsilon=self.layout.norm_epsilon)

    def add_pooling(self, tokens: str, pooling: str) -> str:
        if pooling == "class":
            return self.op("Slice", tokens, [0], [1], [1])
        weights = (np.arange(self.token_count) >= len(self.prefix_tokens)) / self.grid_size**2
        return self.op("MatMul", weights[None], tokens)  # several times faster than ReduceMean

    def fold_block(self, name: str) -> _Block:
        """Return the block `name`, with its norms, LayerScales and the rotation folded in."""
        weight, bias = self.fold_layer_norm(f"{name}.norm1", f"{name}.attn.qkv")
        names = f"{name}.q", f"{name}.k", f"{name}.v"
        q, k, v = map(_Linear.from_weight, names, np.split(weight, 3, axis=1), np.split(bias, 3))
        weight, bias = self.fold_layer_scale(f"{name}.attn.proj", f"{name}.ls1")
        proj = _Linear.from_weight(f"{name}.proj", weight, bias + v.bias @ weight)
        weight, bias = self.fold_layer_norm(f"{name}.norm2", f"{name}.mlp.fc1")
        fc1 = _Linear.from_weight(f"{name}.fc1", weight, bias)
        weight, bias = self.fold_layer_scale(f"{name}.mlp.fc2", f"{name}.ls2")
        return _Block(q, k, v, proj, fc1, _Linear.from_weight(f"{name}.fc2", weight, bias))

    def fold_layer_norm(self, norm_name: str, linear_name: str) -> tuple[FloatArray, FloatArray]:
        """Merge a LayerNorm's gain and bias into the next layer, which reads rotated tokens."""
        weight, bias = self.get_linear(linear_name)
        gain, norm_bias = self.weights[f"{norm_name}.weight"], self.weights[f"{norm_name}.bias"]
        return (self.rotation.T * gain) @ weight, bias + norm_bias @ weight

    def fold_layer_scale(self, linear_name: str, scale_name: str) -> tuple[FloatArray, FloatArray]:
        """Merge a LayerScale into the previous layer, which writes rotated tokens."""
        weight, bias = self.get_linear(linear_name)
        gain = self.weights.get(f"{scale_name}.gamma", np.ones(1, np.float32))
        transform = gain[:, None] * self.centred_rotation
        return weight @ transform, bias @ transform

    def get_linear(self, name: str) -> tuple[FloatArray, FloatArray]:
        weight = self.weights[f"{name}.weight"].T
        return weight, self.weights.get(f"{name}.bias", np.zeros(weight.shape[1], np.float32))
