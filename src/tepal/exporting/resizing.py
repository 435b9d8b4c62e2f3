"""The decoder's resizing as ONNX nodes.

An int8 network amplifies a difference of one intensity level into noise. So these nodes reproduce
Pillow exactly: one axis at a time, with fixed-point weights, and rounding after each pass.
"""

from math import pi

import numpy as np
from onnx import TensorProto

from tepal.backbones.onnx.graph_writer import GraphWriter

FIXED_POINT_SCALE = 2**22
# A side of at least this multiple of the size is first reduced to twice the size by a cheaper
# filter. The decoder's own approximations begin there, and they cannot be reproduced exactly.
MIN_PREREDUCTION_RATIO = 6


def add_resize(graph: GraphWriter, image: str, size: int) -> str:
    """Resize the uint8 `image` from (height, width, 3) to (size, size, 3)."""
    op, axes = graph.add_node, np.array([0, 1])
    planes = op("Unsqueeze", op("Transpose", image, perm=[2, 0, 1]), [0])
    sides = op("Gather", op("Shape", image), axes)
    sides = op("Where", op("GreaterOrEqual", sides, MIN_PREREDUCTION_RATIO * size), 2 * size, sides)
    reduced_shape = op("Concat", [1, 3], sides, axis=0)
    planes = op("Resize", planes, "", "", reduced_shape, mode="linear", antialias=1)
    is_downscale = op("Greater", op("ReduceMin", sides), size)
    vertical_weights, horizontal_weights = (
        _add_filter_weights(graph, op("Gather", sides, axis), size, is_downscale) for axis in axes
    )

    def add_rounding(sums: str) -> str:
        levels = op("Floor", op("Add", sums, _add_float64(graph, 0.5)))
        return op("Clip", levels, _add_float64(graph, 0), _add_float64(graph, 255))

    def add_horizontal_pass(pixels: str) -> str:
        # Older runtimes would fuse a MatMul here into an operator that supports only float32.
        return add_rounding(op("Einsum", pixels, horizontal_weights, equation="chw,sw->chs"))

    def add_vertical_pass(pixels: str) -> str:
        return add_rounding(op("MatMul", vertical_weights, pixels))

    planes = op("Cast", op("Squeeze", planes, [0]), to=TensorProto.DOUBLE)
    horizontal_first = add_vertical_pass(add_horizontal_pass(planes))
    vertical_first = add_horizontal_pass(add_vertical_pass(planes))
    # Pillow 13 starts with the height if that loses over twice as many pixels as the width.
    excess_height, excess_width = (op("Sub", op("Gather", sides, axis), size) for axis in axes)
    is_vertical_first = op("Greater", excess_height, op("Max", op("Mul", excess_width, 2), 0))
    planes = op("Where", is_vertical_first, vertical_first, horizontal_first)
    return op("Transpose", op("Cast", planes, to=TensorProto.UINT8), perm=[1, 2, 0])


def _add_float64(graph: GraphWriter, operand: object) -> str:
    """Store `operand` as a float64 constant, unless it is already a name."""
    if isinstance(operand, str):
        return operand
    return graph.add_constant(np.asarray(operand, np.float64))


def _add_filter_weights(graph: GraphWriter, length: str, size: int, is_downscale: str) -> str:
    """Compute (size, length) weights: Hamming if both sides shrink, and otherwise bicubic."""

    def op(op_type: str, *inputs: object) -> str:
        return graph.add_node(op_type, *(_add_float64(graph, operand) for operand in inputs))

    def add_polynomial(x: str, *coefficients: float) -> str:
        total: object = coefficients[0]
        for coefficient in coefficients[1:]:
            total = op("Add", op("Mul", total, x), coefficient)
        return str(total)

    length = graph.add_node("Cast", length, to=TensorProto.DOUBLE)
    scale = op("Div", length, size)
    centres = op("Mul", np.arange(size)[:, None] + 0.5, scale)
    x = op("Abs", op("Div", op("Sub", op("Range", 0.5, length, 1), centres), op("Max", scale, 1)))
    is_main_lobe = op("Less", x, 1)
    side_lobe = op("Where", op("Less", x, 2), add_polynomial(x, -0.5, 2.5, -4, 2), 0)
    bicubic = op("Where", is_main_lobe, add_polynomial(x, 1.5, -2.5, 0, 1), side_lobe)
    angle = op("Mul", op("Clip", x, 1e-12, 1), pi)
    cosine = op("Sin", op("Add", angle, pi / 2))  # older runtimes lack Cos in float64
    window = add_polynomial(cosine, float(np.float32(0.46)), float(np.float32(0.54)))
    hamming = op("Where", is_main_lobe, op("Mul", op("Div", op("Sin", angle), angle), window), 0)
    weights = op("Where", is_downscale, hamming, bicubic)
    weights = op("Div", weights, graph.add_node("ReduceSum", weights, [1]))
    fixed_point_weights = op("Round", op("Mul", weights, FIXED_POINT_SCALE))
    return op("Div", fixed_point_weights, np.full((size, 1), FIXED_POINT_SCALE))
