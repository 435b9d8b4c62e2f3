"""The engine's results depend on neither the processor's int8 instructions nor its load."""

import shutil
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import tepal
from tepal.backbones.encoder import BackboneEncoder
from tepal.backbones.onnx import engine
from tepal.backbones.onnx.engine import (
    INPUT_NAME,
    OnnxEngine,
    create_matmul_session,
    has_bounded_pairs,
)
from tepal.backbones.onnx.graph_writer import GraphWriter
from tepal.backbones.onnx.weight_quantization import quantize_patch_kernel, quantize_weight
from tepal.backbones.preparation import prepare_backbone
from tepal.images.decoding import decode_photo


@pytest.fixture
def graph(model):
    return model.parts.encoder_state.graph.read()


def assert_cannot_saturate(weight):
    """Assert that `vpmaddubsw` fits 16 bits for the worst uint8 inputs, and check the kernel."""
    padded = np.pad(weight.astype(int), [(0, len(weight) % 2), (0, 0)])
    for same_sign in np.maximum(padded, 0), np.maximum(-padded, 0):
        assert 255 * (same_sign[::2] + same_sign[1::2]).max() < 2**15
    inputs = 255 * np.concatenate([weight.T > 0, weight.T < 0]).astype(np.uint8)
    actual = create_matmul_session("uint8").run(None, {"a": inputs, "b": weight})[0]
    assert np.array_equal(actual, (inputs.astype(int) - 128) @ weight)


@pytest.mark.parametrize("row_count", [1, 2, 147, 1000])
@pytest.mark.parametrize("offset", [0, 5, -5])
def test_quantize_weight_is_accurate_and_cannot_saturate(row_count, offset):
    weight = np.random.default_rng(0).normal(offset, size=(row_count, 40)).astype(np.float32)
    weight[:, 0] = 0
    quantized, scales = quantize_weight(weight)
    assert_cannot_saturate(quantized)
    assert (np.abs(quantized * scales - weight) <= 0.501 * scales).all()
    assert (np.abs(quantized).max(axis=0)[1:] >= 63).all()


def test_quantize_weight_uses_all_codes_for_pairs_of_opposite_signs():
    quantized, _ = quantize_weight(np.array([[1], [-1], [0.25], [0.25]], np.float32))
    assert quantized.ravel().tolist() == [127, -127, 32, 32]


@pytest.mark.parametrize("patch_size", [7, 14])
def test_quantize_patch_kernel_keeps_sums_and_cannot_saturate(patch_size):
    kernel = np.random.default_rng(0).normal(1, 0.01, (3 * patch_size**2, 50))
    quantized, scales = quantize_patch_kernel(kernel, patch_size)
    assert_cannot_saturate(quantized)
    assert np.abs(quantized.sum(axis=0) - kernel.sum(axis=0) / scales).max() <= 1.5


def test_int8_graph_has_only_bounded_pairs(graph):
    tensors = onnx.load_from_string(graph).graph.initializer
    weights = [onnx.numpy_helper.to_array(tensor) for tensor in tensors]
    int8_weights = [weight for weight in weights if weight.dtype == np.int8]
    assert has_bounded_pairs(graph)
    assert len(int8_weights) > 6
    for weight in int8_weights:
        assert_cannot_saturate(weight)


def test_engine_is_exact_for_unbounded_pairs_of_older_graphs():
    writer = GraphWriter()
    inputs = writer.add_node("Reshape", INPUT_NAME, [4, 12])
    weight = np.full((12, 8), 127, np.int8)
    output = writer.add_node("ms.MatMulIntegerToFloat", inputs, weight, 1.0, 1.0, np.uint8(128))
    graph = writer.serialize(output, input_size=4, output_shape=[4, 8], producer_name="")
    assert not has_bounded_pairs(graph)
    assert (OnnxEngine(graph).run(np.full((1, 4, 4, 3), 255, np.uint8)) == 12 * 127 * 127).all()


@pytest.fixture
def sessions(monkeypatch):
    """The thread count and a weak reference of each session, which must not overlap in time."""
    created, create_session = [], engine._create_session

    def record_session(graph, **options):
        assert all(reference() is None for _, reference in created)
        session = create_session(graph, **options)
        created.append((session.get_session_options().intra_op_num_threads, weakref.ref(session)))
        return session

    engine.has_int8_saturation()  # it creates a session once
    monkeypatch.setattr(engine, "_create_session", record_session)
    monkeypatch.setattr(engine, "count_cores", lambda: 2)
    return created


def test_engine_reloads_its_only_session_when_the_load_changes(graph, sessions, monkeypatch):
    onnx_engine, pixels = OnnxEngine(graph), np.zeros((1, 56, 56, 3), np.uint8)
    results = [onnx_engine.run(pixels)]
    run_session = engine.onnxruntime.InferenceSession.run

    def run_slowly(*arguments):
        time.sleep(0.02)  # so that the runs overlap
        return run_session(*arguments)

    with monkeypatch.context() as patch, ThreadPoolExecutor(4) as pool:
        patch.setattr(engine.onnxruntime.InferenceSession, "run", run_slowly)
        results += pool.map(onnx_engine.run, [pixels] * 60)
    assert [thread_count for thread_count, _ in sessions] == [2, 1]
    results += [onnx_engine.run(pixels) for _ in range(30)]
    assert [thread_count for thread_count, _ in sessions] == [2, 1, 2]
    assert all(np.array_equal(result, results[0]) for result in results)


def test_engine_limits_concurrent_runs_of_large_graph(graph, monkeypatch):
    monkeypatch.setattr(engine, "LARGE_GRAPH_BYTES", len(graph) - 1)
    monkeypatch.setattr(engine, "MAX_LARGE_GRAPH_RUNS", 3)
    barrier, active_runs, run_counts = threading.Barrier(3, timeout=30), [], []

    def record_run(session, *_):
        active_runs.append(session)
        barrier.wait()
        time.sleep(0.02)  # so that any further runs overlap
        run_counts.append(len(active_runs))
        active_runs.pop()
        return []

    monkeypatch.setattr(engine.onnxruntime.InferenceSession, "run", record_run)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(OnnxEngine(graph).run_session, [{}] * 6))
    assert max(run_counts) == 3


@pytest.mark.parametrize(("photo_count", "expected"), [(0, []), (1, [2]), (5, [1])])
def test_encode_selects_first_session_by_photo_count(model, sessions, photo_count, expected):
    encoder = BackboneEncoder(model.parts.encoder_state, device="cpu")
    results = list(encoder.encode(np.zeros((photo_count, 56, 56, 3), np.uint8)))
    assert len(results) == photo_count
    assert [thread_count for thread_count, _ in sessions] == expected


@pytest.mark.parametrize("is_deleted", [False, True])
def test_loaded_model_creates_one_session_even_if_its_directory_is_deleted(
    model, model_directory, leaves, tmp_path, is_deleted, request
):
    content = (leaves / "test/star leaf/0.jpg").read_bytes()
    expected, sessions = model.embed(content), request.getfixturevalue("sessions")
    loaded_model = tepal.load(shutil.copytree(model_directory, tmp_path / "model"), device="cpu")
    if is_deleted:
        shutil.rmtree(tmp_path / "model")
    assert np.array_equal(loaded_model.embed(content), expected)
    assert len(sessions) == 1


def test_pretrained_dinov2_gives_same_bits_on_any_number_of_cores(data_directory, monkeypatch):
    pixels = decode_photo(min(data_directory.glob("trees/photos/*")).read_bytes(), 224)[None]
    graph, results = prepare_backbone("dinov2-small").graph.read(), []
    for core_count in 1, 2, 3, 64:
        monkeypatch.setattr(engine, "count_cores", lambda count=core_count: count)
        results.append(OnnxEngine(graph).run(pixels))
    assert all(np.array_equal(result, results[0]) for result in results)
