"""Build an ONNX graph from nested calls."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

from tepal.backbones.onnx.engine import INPUT_NAME

OPSET = 23  # the first with Attention and RMSNormalization
IR_VERSION = 10


class GraphWriter:
    def __init__(self, name_prefix: str = "") -> None:
        self.name_prefix = name_prefix
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def add_node(self, op_type: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, and return the name of its output.

        Each of `inputs` is a name or a constant, whose floats are stored as float32. An `op_type`
        that starts with `ms.` is one of ONNX Runtime's contrib operators.
        """
        names = [self._resolve_input(operand) for operand in inputs]
        domain = "com.microsoft" if op_type.startswith("ms.") else ""
        output = f"{self.name_prefix}value{len(self.nodes)}"
        op_type = op_type.removeprefix("ms.")
        self.nodes.append(helper.make_node(op_type, names, [output], domain=domain, **attributes))
        return output

    def add_constant(self, array: NDArray[Any], name: str = "") -> str:
        name = name or f"{self.name_prefix}constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def serialize(
        self, output: str, *, input_size: int, output_shape: list[int], producer_name: str
    ) -> bytes:
        """Return the ONNX model that computes `output` from a square uint8 image."""
        input_shape = [input_size, input_size, 3]
        graph = helper.make_graph(
            self.nodes,
            "encoder",
            [helper.make_tensor_value_info(INPUT_NAME, TensorProto.UINT8, input_shape)],
            [helper.make_tensor_value_info(output, TensorProto.FLOAT, output_shape)],
            self.constants,
        )
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name=producer_name
        )
        return bytes(model.SerializeToString())

    def _resolve_input(self, operand: Any) -> str:
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand)
        return self.add_constant(array.astype(np.float32) if array.dtype.kind == "f" else array)
