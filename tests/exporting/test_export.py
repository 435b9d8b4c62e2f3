import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import SMALL_FISHER_CONFIG, save_network
from PIL import Image

import tepal
from tepal.backbones.onnx.engine import onnxruntime
from tepal.exporting.graph import build_export_graph


@pytest.fixture(scope="module")
def exported_file(run_cli, model_directory, tmp_path_factory):
    file = tmp_path_factory.mktemp("export") / "model.onnx"
    process = run_cli("export", model_directory, "-o", file)
    assert "agrees with identify on 32 of 32" in process.stdout
    return file


@pytest.mark.parametrize(
    ("size", "tolerance"),
    [
        ((96, 96), 1e-3),
        ((30, 41), 1e-3),
        ((300, 40), 1e-3),
        ((200, 150), 1e-3),
        ((1, 1), 1e-3),
        ((90, 200), 0.1),
        ((2000, 1500), 0.1),
    ],
)
def test_exported_file_matches_identify(exported_file, model, leaves, size, tolerance):
    session = onnxruntime.InferenceSession(exported_file)
    species = json.loads(session.get_modelmeta().custom_metadata_map["species"])
    for path in leaves.glob("test/*/0.jpg"):
        pixels = np.asarray(Image.open(path).resize(size))
        probabilities, unknown_score = session.run(None, {"image": pixels})
        [result] = model.identify(pixels, top=6)
        expected = {candidate.species: candidate.probability for candidate in result.candidates}
        assert dict(zip(species, probabilities, strict=True)) == pytest.approx(
            expected, abs=tolerance
        )
        assert unknown_score == pytest.approx(
            result.unknown_score, abs=10 * tolerance, rel=tolerance
        )


def read_int8_matmul_types(path):
    graph = onnx.load(path).graph
    data_types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    operators = "MatMulIntegerToFloat", "DynamicQuantizeMatMul"
    return {data_types[node.input[1]] for node in graph.node if node.op_type in operators}


def test_export_has_signed_weights_only_if_they_cannot_saturate(exported_file, tmp_path):
    assert read_int8_matmul_types(exported_file) == {onnx.TensorProto.INT8}
    tepal.export(Path(__file__).parents[1] / "model/stored/format-1", tmp_path / "older.onnx")
    assert read_int8_matmul_types(tmp_path / "older.onnx") == {onnx.TensorProto.UINT8}


def test_export_supports_resnet_subclasses_and_format_1(leaves, tiny_vit, tmp_path):
    save_network(tmp_path / "resnet", "test_resnet")
    subclass_config = {"epochs": 1, "keep_better": False, "look_price": 0.01}
    for model in (
        tepal.train(leaves, backbone=tmp_path / "resnet"),
        tepal.train(leaves, backbone=tiny_vit, method="fgdcc", config=subclass_config),
        Path(__file__).parents[1] / "model/stored/format-1",
    ):
        assert tepal.export(model, tmp_path / "model.onnx").agreeing >= 30


def test_export_rejects_fisher_model_unrelated_file_and_wrong_graph(
    model, leaves, tmp_path, monkeypatch
):
    with pytest.raises(tepal.TepalError, match="fisher model has no ONNX export"):
        tepal.export(
            tepal.train(leaves, method="fisher", config=SMALL_FISHER_CONFIG), tmp_path / "f.onnx"
        )
    (tmp_path / "unrelated.onnx").write_bytes(b"another model")
    with pytest.raises(tepal.TepalError, match="not a Tepal export"):
        tepal.export(model, tmp_path / "unrelated.onnx")
    wrong_parts = replace(model.parts, classifier=replace(model.parts.classifier, temperature=9.0))
    monkeypatch.setattr(
        "tepal.exporting.export.build_export_graph",
        lambda _, *arguments: build_export_graph(wrong_parts, *arguments),
    )
    with pytest.raises(tepal.TepalError, match="was not written"):
        tepal.export(model, tmp_path / "new.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["unrelated.onnx"]
