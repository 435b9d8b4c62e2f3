"""Build the ONNX graph of `identify` for one photo, around the encoder's graph or after it."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tepal import __version__
from tepal.backbones.onnx.engine import INPUT_NAME, has_bounded_pairs
from tepal.backbones.onnx.graph_writer import IR_VERSION, OPSET, GraphWriter
from tepal.backbones.spec import Backbone
from tepal.datasets.records import RANKS
from tepal.exporting.resizing import add_resize
from tepal.exporting.unknown_score import add_unknown_score
from tepal.heads.subclass_head import SubclassHead
from tepal.model.parts import ModelParts
from tepal.utils.errors import TepalError
from tepal.utils.stored_files import StoredFile

PRODUCER_NAME = "Tepal"
IMAGE_INPUT = "image"
# For each int8 operator, the index of the input that holds the weights' zero point.
_ZERO_POINT_INDICES = {"MatMulIntegerToFloat": 5, "DynamicQuantizeMatMul": 3}


def get_networks(parts: ModelParts) -> tuple[Backbone, StoredFile, SubclassHead]:
    """Return the backbone, its ONNX graph and the head, or raise `TepalError` without a graph."""
    backbone, head = parts.encoder_state, parts.classifier.head
    if not isinstance(backbone, Backbone) or not isinstance(head, SubclassHead):
        raise TepalError(
            f"A {parts.method.name} model has no ONNX export: its encoder is not a network. "
            "Use tepal serve, or train with --method frozen."
        )
    if not backbone.graph:
        raise TepalError(f"{backbone.name} has no ONNX form. Use tepal serve, or another backbone.")
    return backbone, backbone.graph, head


def build_head_graph(parts: ModelParts, backbone: Backbone, head: SubclassHead) -> bytes:
    """Return the app's graph from the encoder's output to the embedding and the scores."""
    graph = GraphWriter()
    vector, subclass_logits, logits = _add_head(graph, "features", parts, backbone, head)
    values_by_output = {
        "vector": graph.add_node("Reshape", vector, [-1]),
        "subclass_logits": subclass_logits,
        "log_probabilities": graph.add_node("LogSoftmax", logits),
    }
    outputs = []
    for name, value in values_by_output.items():
        graph.nodes.append(helper.make_node("Identity", [value], [name]))
        outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, [None]))
    inputs = [helper.make_tensor_value_info("features", TensorProto.FLOAT, [None, None])]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "head", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
    )
    return bytes(model.SerializeToString())


def build_export_graph(parts: ModelParts, backbone: Backbone, head: SubclassHead) -> bytes:
    assert backbone.graph
    content = backbone.graph.read()
    encoder, graph = onnx.load_from_string(content), GraphWriter("export.")
    if not has_bounded_pairs(content):
        _convert_weights_to_uint8(encoder.graph, graph)
    pixels = add_resize(graph, IMAGE_INPUT, backbone.spec.size)
    graph.nodes += [helper.make_node("Identity", [pixels], [INPUT_NAME]), *encoder.graph.node]

    vector, _, logits = _add_head(graph, encoder.graph.output[0].name, parts, backbone, head)
    probabilities = graph.add_node("Softmax", logits)
    unknown_score = add_unknown_score(graph, parts.calibration, vector, logits)
    graph.nodes.append(helper.make_node("Identity", [probabilities], ["probabilities"]))
    graph.nodes.append(helper.make_node("Identity", [unknown_score], ["unknown_score"]))

    inputs = [helper.make_tensor_value_info(IMAGE_INPUT, TensorProto.UINT8, ["height", "width", 3])]
    outputs = [
        helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, [len(head.slots)]),
        helper.make_tensor_value_info("unknown_score", TensorProto.FLOAT, []),
    ]
    initializers = [*encoder.graph.initializer, *graph.constants]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "identifier", inputs, outputs, initializers),
        opset_imports=encoder.opset_import,
        ir_version=encoder.ir_version,
        functions=encoder.functions,
        producer_name=PRODUCER_NAME,
        producer_version=__version__,
    )
    name_keys = (*RANKS, "common_names", "synonyms")
    metadata = {key: json.dumps(getattr(parts.taxonomy, key)) for key in name_keys}
    metadata |= {"backbone": backbone.name, "backbone_licence": backbone.spec.licence}
    helper.set_model_props(model, metadata)
    return bytes(model.SerializeToString())


def _add_head(
    graph: GraphWriter, rows: str, parts: ModelParts, backbone: Backbone, head: SubclassHead
) -> tuple[str, str, str]:
    """Map the encoder's `rows` to the (1, width) embedding, and subclass and species logits."""
    op, feature_weights = graph.add_node, np.array(backbone.spec.feature_weights)[:, None]

    def add_l2_normalization(rows: str) -> str:
        return op("Div", rows, op("ReduceL2", rows, [-1]))

    first_order_count = len(feature_weights)
    features = add_l2_normalization(op("Slice", rows, [0], [first_order_count]))
    vector = add_l2_normalization(op("Reshape", op("Mul", features, feature_weights), [1, -1]))
    if covariance := backbone.spec.covariance:
        pooled = op("Reshape", op("Slice", rows, [first_order_count], [head.width]), [1, -1])
        pooled = op("Mul", pooled, covariance.weight)
        vector = add_l2_normalization(op("Concat", vector, pooled, axis=1))
    vector = op("Cast", op("Cast", vector, to=TensorProto.FLOAT16), to=TensorProto.FLOAT)
    subclass_logits = op("Reshape", op("MatMul", vector, head.subclass_weights.T), [-1])
    subclass_logits = op("Concat", op("Add", subclass_logits, head.subclass_bias), [-1e30], axis=0)
    logits = op("ReduceLogSumExp", op("Gather", subclass_logits, head.slots), [1], keepdims=0)
    return vector, subclass_logits, op("Div", logits, parts.classifier.temperature)


def _convert_weights_to_uint8(encoder: onnx.GraphProto, graph: GraphWriter) -> None:
    """Replace an older graph's int8 weights, whose sums saturate on x86 without VNNI."""
    initializers, zero_point = {tensor.name: tensor for tensor in encoder.initializer}, ""
    for node in encoder.node:
        if input_index := _ZERO_POINT_INDICES.get(node.op_type):
            weights = initializers[node.input[1]]
            unsigned = (numpy_helper.to_array(weights).astype(np.int16) + 128).astype(np.uint8)
            weights.CopyFrom(numpy_helper.from_array(unsigned, weights.name))
            zero_point = zero_point or graph.add_constant(np.array(128, np.uint8))
            node.input.extend([""] * (input_index + 1 - len(node.input)))
            node.input[input_index] = zero_point
