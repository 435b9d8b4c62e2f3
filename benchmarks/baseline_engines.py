"""Run DINOv2-S in ONNX Runtime and OpenVINO, with all cores per photo and with one."""

import sys
from concurrent.futures import ThreadPoolExecutor

import baseline
import numpy as np
import torch

from tepal.backbones.onnx.engine import onnxruntime  # this import disables its telemetry
from tepal.utils.parallel import count_cores

sys.modules["openvino_telemetry"] = None  # disables OpenVINO's telemetry


def create_engine_runners(pixels, work_directory):
    """Return, by engine name, a function that runs the network on every photo in `pixels`."""
    import openvino
    from onnxruntime.quantization import QuantType, quantize_dynamic

    batches = np.ascontiguousarray((pixels / np.float32(64) - 2).transpose(0, 3, 1, 2))[:, None]
    float32_path, int8_path = work_directory / "float32.onnx", work_directory / "int8.onnx"
    network, example_inputs = baseline.load_network(), (torch.from_numpy(batches[0]),)
    torch.onnx.export(network, example_inputs, float32_path, input_names=["x"], verbose=False)
    quantize_dynamic(
        float32_path, int8_path, weight_type=QuantType.QInt8, op_types_to_quantize=["MatMul"]
    )

    def create_onnxruntime_runner(worker_count):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = count_cores() // worker_count
        session = onnxruntime.InferenceSession(int8_path, options)
        pool = ThreadPoolExecutor(worker_count)
        return lambda: list(pool.map(lambda batch: session.run(None, {"x": batch}), batches))

    def create_openvino_runner(hint):
        model = openvino.Core().compile_model(float32_path, "CPU", {"PERFORMANCE_HINT": hint})
        precision = model.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        queue = openvino.AsyncInferQueue(model)

        def run_batches():
            for batch in batches:
                queue.start_async([batch])
            queue.wait_all()

        return f"OpenVINO {precision}, {hint.lower()}", run_batches

    return {
        "ONNX Runtime int8": create_onnxruntime_runner(1),
        "ONNX Runtime int8, a worker a core": create_onnxruntime_runner(count_cores()),
        **dict(map(create_openvino_runner, ["LATENCY", "THROUGHPUT"])),
    }
