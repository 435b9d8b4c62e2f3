import itertools
import os
import platform
import shutil
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from helpers import compute_cosines, save_vit

from tepal import TepalError
from tepal.backbones.device import select_device
from tepal.backbones.encoder import BackboneEncoder
from tepal.backbones.preparation import prepare_backbone
from tepal.backbones.torch.engine import TorchEngine
from tepal.images.decoding import decode_photo, hash_content

HAS_GPU = torch.cuda.is_available()


@pytest.fixture
def paths(leaves):
    return sorted(leaves.glob("test/*/*"))


def create_spied_encoder(backbone):
    encoder = BackboneEncoder(backbone)
    encoder.engine.run = Mock(wraps=encoder.engine.run)
    return encoder


def encode_vectors(encoder, photos):
    return np.array([result.vector for result in encoder.encode(photos)], np.float32)


def test_cache_is_keyed_by_content(model, paths, tmp_path, empty_cache):
    encoder = create_spied_encoder(model.parts.encoder_state)
    expected = encode_vectors(encoder, paths[:5])
    assert encoder.engine.run.call_count == 5
    encoder = create_spied_encoder(model.parts.encoder_state)
    shutil.copy(paths[0], tmp_path / "renamed.jpg")
    assert np.array_equal(
        encode_vectors(encoder, [tmp_path / "renamed.jpg", *paths[1:7]])[:5], expected
    )
    assert encoder.engine.run.call_count == 2
    shutil.copy(paths[1], tmp_path / "renamed.jpg")
    assert np.array_equal(encode_vectors(encoder, [tmp_path / "renamed.jpg"])[0], expected[1])


def test_cache_is_keyed_by_weights_engine_and_size(paths, tmp_path):
    results = [
        encode_vectors(BackboneEncoder(prepare_backbone(save_vit(tmp_path, seed))), paths)
        for seed in (1, 2)
    ]
    results.append(encode_vectors(BackboneEncoder(prepare_backbone(tmp_path), float32=True), paths))
    results.append(encode_vectors(BackboneEncoder(prepare_backbone(tmp_path, size=70)), paths))
    assert not any(np.array_equal(*pair) for pair in itertools.combinations(results, 2))


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda content: content[:-9], lambda content: bytes(len(content))]
)
def test_cache_recomputes_corrupt_entries(damage, tiny_vit, paths, empty_cache):
    expected = encode_vectors(BackboneEncoder(prepare_backbone(tiny_vit)), paths)
    for file in empty_cache.rglob("*"):
        if file.is_file() and file.suffix != ".json":
            file.write_bytes(damage(file.read_bytes()))
    assert np.array_equal(
        encode_vectors(BackboneEncoder(prepare_backbone(tiny_vit)), paths), expected
    )


def test_encode_works_with_unwritable_cache(tiny_vit, paths, empty_cache, caplog):
    empty_cache.write_text("not a directory")
    assert np.isfinite(encode_vectors(BackboneEncoder(prepare_backbone(tiny_vit)), paths)).all()
    assert "TEPAL_CACHE" in caplog.text


def test_encode_does_not_cache_bytes(model, paths, empty_cache):
    encode_vectors(BackboneEncoder(model.parts.encoder_state), [paths[0].read_bytes()])
    assert not empty_cache.exists()


def test_encode_caches_no_picture_of_bytes(model, paths, empty_cache):
    encoder = BackboneEncoder(model.parts.encoder_state)
    encoder.cache.put_picture = Mock()
    list(encoder.encode([paths[0].read_bytes(), paths[1]], cache_pictures=True))
    assert [call.args[0] for call in encoder.cache.put_picture.call_args_list] == [
        hash_content(paths[1].read_bytes())
    ]


def test_encode_limits_prefetching(model, paths):
    counter = itertools.count()
    results = model.encoder.encode(paths[0] for _ in counter)
    assert next(results).error is None
    assert next(counter) < 300


def test_torch_engine_float16_batches_match_onnx(model, paths):
    encoder = BackboneEncoder(model.parts.encoder_state)
    encoder.engine = TorchEngine(model.parts.encoder_state, "cpu", float16=True)
    encoder.batch_size = encoder.engine.batch_size = 8
    photos = [path.read_bytes() for path in paths]
    results = list(encoder.encode([photos[0], b"bad", *photos[1:]]))
    assert results.pop(1).error
    batched_vectors = np.array([result.vector for result in results], np.float32)
    assert compute_cosines(batched_vectors, model.embed(paths)).min() > 0.999
    assert np.array_equal(encode_vectors(encoder, photos[3:4])[0], batched_vectors[3])


def test_torch_engine_retries_float16_overflow_in_float32(model, paths):
    engines = [
        TorchEngine(model.parts.encoder_state, "cpu", float16=float16) for float16 in (True, False)
    ]
    for engine in engines:
        engine.embedder.network.blocks[0].mlp.fc1.bias.data[0] = 1e6
    pixels = decode_photo(paths[0].read_bytes(), 56)[None]
    assert np.array_equal(engines[0].run(pixels), engines[1].run(pixels))


@pytest.mark.skipif(not HAS_GPU, reason="no GPU")
def test_encoder_on_gpu_matches_cpu(model, paths, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    encoder = BackboneEncoder(model.parts.encoder_state)
    assert encoder.engine.name == "torch-cuda-float16"
    assert compute_cosines(encode_vectors(encoder, paths), model.embed(paths)).min() > 0.999


@pytest.mark.parametrize("device", ["cuda:99", "gpu"])
def test_select_device_rejects_missing_device(device):
    with pytest.raises(TepalError, match=device):
        select_device(device)


NO_VNNI_SCRIPT = """
import sys, numpy as np
from tepal.backbones.onnx.engine import OnnxEngine, has_int8_saturation
assert has_int8_saturation()
np.save(sys.argv[3], OnnxEngine(open(sys.argv[1], "rb").read()).run(np.load(sys.argv[2])))
"""


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64"
)
def test_onnx_engine_gives_same_vectors_without_vnni(model, model_directory, paths, tmp_path):
    pixels = np.stack([decode_photo(path.read_bytes(), 56) for path in paths[::3]])
    np.save(tmp_path / "in.npy", pixels)
    files = next(model_directory.glob("*.onnx")), tmp_path / "in.npy", tmp_path / "out.npy"
    emulator = ["qemu-x86_64", "-cpu", "Haswell", os.path.abspath(sys.executable)]
    subprocess.run([*emulator, "-c", NO_VNNI_SCRIPT, *files], check=True)
    assert compute_cosines(np.load(files[2]), model.encoder.engine.run(pixels)).min() > 0.9997
