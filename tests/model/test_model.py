from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import tepal


def test_identify_gives_same_result_for_every_photo_type(model, leaves):
    path = leaves / "test/star leaf/0.jpg"
    image, content = Image.open(path), path.read_bytes()
    array = np.asarray(Image.open(path))
    photos = [path, str(path), content, image, image, array, bytearray(content)]
    [candidates] = {result.candidates for result in model.identify(photos, top=100)}
    for photo in photos:
        assert model.identify(photo, top=100)[0].candidates == candidates
    probabilities = [candidate.probability for candidate in candidates]
    assert probabilities == sorted(probabilities, reverse=True)
    assert sum(probabilities) == pytest.approx(1)


def test_identify_is_independent_of_batching_and_threads(model, leaves):
    photos = [path.read_bytes() for path in sorted(leaves.glob("*/*/*"))]
    with ThreadPoolExecutor(4) as pool:
        expected = [result.candidates for [result] in pool.map(model.identify, photos)]
    assert [result.candidates for result in model.identify(photos)] == expected


def test_embed_accepts_open_file_and_array_of_paths(model, leaves):
    paths = sorted(leaves.glob("test/*/0.jpg"))
    with paths[0].open("rb") as file:
        assert np.array_equal(model.embed(file), model.embed(paths[0]))
    assert np.array_equal(model.embed(np.array(paths)), model.embed(paths))


def test_embed_accepts_generator_that_reuses_or_closes_its_photo(model, leaves):
    paths = sorted(leaves.glob("test/*/*"))

    def generate_reused_buffers():
        buffer = np.empty((96, 96, 3), np.uint8)
        for path in paths:
            buffer[:] = Image.open(path)
            yield buffer

    def generate_temporary_images():
        for path in paths:
            with Image.open(path) as image:
                yield image

    assert np.array_equal(model.embed(generate_reused_buffers()), model.embed(paths))
    assert np.array_equal(model.embed(generate_temporary_images()), model.embed(paths))


def test_unreadable_photo_is_reported_at_its_index(model, leaves):
    path = leaves / "test/star leaf/0.jpg"
    failure, success = model.identify([b"bad", path])
    assert (failure.answer, failure.candidates, failure.photos) == (None, (), ("<photo 1>",))
    assert "not a photo" in failure.error
    assert [success] == model.identify(path)
    assert model.identify(b"bad") == [failure]
    with pytest.raises(tepal.PhotoError, match="<photo 2>"):
        model.embed([path, b"bad"])


def test_embed_returns_unit_vectors(model, leaves):
    vectors = model.embed(leaves / "test")
    assert vectors.shape == (18, 4 * 64)
    assert np.allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-3)
    assert model.embed([]).shape == (0, 4 * 64)


def test_log_probabilities_rejects_one_dimensional_input(model, leaves):
    with pytest.raises(tepal.TepalError, match="photos ×"):
        model.log_probabilities(model.embed(leaves / "train/round leaf/0.jpg")[0])


def test_float32_model_gives_same_answers_in_int8(leaves, tiny_vit, tmp_path):
    float32_model = tepal.train(leaves, backbone=tiny_vit, float32=True)
    float32_model.save(tmp_path / "model")
    expected = [result.answer for result in float32_model.identify(leaves / "train")]
    int8_results = tepal.load(tmp_path / "model").identify(leaves / "train")
    assert [result.answer for result in int8_results] == expected
