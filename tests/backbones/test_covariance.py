"""Compare the pooled patch covariance with its definition."""

import numpy as np
import pytest
import torch
from helpers import TINY_VIT_ARGUMENTS, compute_cosines, save_network, write_table
from PIL import Image
from scipy.linalg import sqrtm, subspace_angles

import tepal
from tepal.backbones.covariance import COVARIANCE_WEIGHT
from tepal.backbones.encoder import BackboneEncoder
from tepal.backbones.onnx.engine import OnnxEngine
from tepal.backbones.preparation import prepare_backbone
from tepal.datasets.source import read_source
from tepal.images.decoding import decode_photo
from tepal.training.training_file import read_training_set

WIDTH, RANK, FIRST_ORDER_WIDTH = 64, 16, 4 * 64


@pytest.fixture(
    scope="module", params=["vit_small_patch14_dinov2", "vit_small_patch14_reg4_dinov2"]
)
def network_and_backbone(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("weights")
    network = save_network(directory, request.param, **TINY_VIT_ARGUMENTS | {"img_size": 112})
    return network, prepare_backbone(directory)


def test_projection_spans_top_singular_vectors_of_last_value_layer(network_and_backbone):
    network, backbone = network_and_backbone
    block = network.blocks[-1]
    with torch.no_grad():
        centred_basis = torch.eye(WIDTH) - 1 / WIDTH
        value_outputs = (centred_basis * block.norm1.weight) @ block.attn.qkv.weight[2 * WIDTH :].T
    expected = np.linalg.svd(value_outputs.numpy())[0][:, :RANK]
    assert subspace_angles(backbone.spec.covariance.projection, expected).max() < 1e-3


@pytest.mark.parametrize(("float32", "min_cosine"), [(True, 0.9999), (False, 0.998)])
def test_vector_ends_with_matrix_root_of_patch_covariance(
    network_and_backbone, float32, min_cosine, leaves
):
    network, backbone = network_and_backbone
    spec = backbone.spec
    pixels = decode_photo((leaves / "test/star leaf/0.jpg").read_bytes(), spec.size)
    normalized = torch.tensor((pixels / 255 - spec.mean) / spec.std).permute(2, 0, 1).float()
    with torch.no_grad():
        [patches] = network.get_intermediate_layers(normalized[None], [len(network.blocks) - 2])
    patches = patches[0].numpy()
    patches = (patches - patches.mean(axis=1, keepdims=True)) / patches.std(axis=1, keepdims=True)
    root = sqrtm(np.cov(patches @ spec.covariance.projection, rowvar=False))
    expected = (root * (2**0.5 + (1 - 2**0.5) * np.eye(RANK)))[np.triu_indices(RANK)]

    [vector] = BackboneEncoder(backbone, float32=float32).compute_vectors(pixels[None])
    first_order, pooled, padding = np.split(vector, [FIRST_ORDER_WIDTH, FIRST_ORDER_WIDTH + 136])
    assert compute_cosines(pooled, expected) > min_cosine
    assert np.linalg.norm(pooled) / np.linalg.norm(first_order) == pytest.approx(COVARIANCE_WEIGHT)
    assert len(padding) == 3 * WIDTH - 136 and not padding.any()


def test_masked_vectors_pool_only_unmasked_patches(network_and_backbone, leaves):
    network, backbone = network_and_backbone
    spec, encoder = backbone.spec, BackboneEncoder(backbone, device="cpu")
    pixels = decode_photo((leaves / "test/star leaf/0.jpg").read_bytes(), spec.size)
    [unmasked] = encoder.compute_vectors(pixels[None])
    masks = np.zeros((2, 64, 64), bool)
    masks[1, :40, 16:] = True
    is_visible = ~masks[1, ::8, ::8].ravel()
    vectors = encoder.compute_masked_vectors(pixels, masks)
    assert np.allclose(vectors[0], unmasked, atol=1e-4)
    assert np.array_equal(encoder.compute_vectors(pixels[None])[0], unmasked)

    def compute_visible_patches(block_count):
        normalized = torch.tensor((pixels / 255 - spec.mean) / spec.std).permute(2, 0, 1).float()
        with torch.no_grad():
            [patches] = network.get_intermediate_layers(normalized[None], [block_count - 1])
        return torch.layer_norm(patches[0], [WIDTH]).numpy()[is_visible]

    for index, feature in enumerate(spec.intermediate_features, start=1):
        whole, masked = vectors.reshape(2, -1, WIDTH)[:, index]
        if feature.token == "class":
            assert np.allclose(masked, whole, atol=1e-5)
        else:
            expected = compute_visible_patches(feature.block_count).mean(axis=0)
            assert compute_cosines(masked, expected) > 0.999 > compute_cosines(whole, expected)
    patches = compute_visible_patches(len(network.blocks) - 1)
    root = sqrtm(np.cov(patches @ spec.covariance.projection, rowvar=False))
    expected = (root * (2**0.5 + (1 - 2**0.5) * np.eye(RANK)))[np.triu_indices(RANK)]
    whole, masked = vectors[:, FIRST_ORDER_WIDTH : FIRST_ORDER_WIDTH + 136]
    assert compute_cosines(masked, expected) > 0.997 > compute_cosines(whole, expected)


def test_heat_map_from_one_inference_is_brightest_on_the_leaf(leaves, tiny_vit, monkeypatch):
    model = tepal.train(leaves, backbone=tiny_vit, size=112)
    monkeypatch.delattr(OnnxEngine, "run")  # which occlusion in grey calls for each window
    photo = Image.new("RGB", (200, 100), (228, 228, 228))
    photo.paste(Image.open(leaves / "test/star leaf/0.jpg").resize((90, 100)), (110, 0))
    red_channel = np.asarray(model.heat_map(photo, "Star Leaf"))[..., 0]
    assert red_channel[:, 450:].mean() > 1.5 * red_channel[:, :100].mean()


@pytest.mark.parametrize("float32", [True, False])
def test_vector_of_uniform_photo_is_finite(network_and_backbone, float32):
    pixels = np.zeros((1, 112, 112, 3), np.uint8)
    [vector] = BackboneEncoder(network_and_backbone[1], float32=float32).compute_vectors(pixels)
    assert np.linalg.norm(vector) == pytest.approx(1)


def test_backbone_has_no_covariance_with_as_few_patches_as_directions(tiny_vit):
    assert prepare_backbone(tiny_vit, size=4 * 14).spec.covariance is None
    assert prepare_backbone(tiny_vit, size=5 * 14).spec.covariance.projection.shape[1] == RANK


def test_model_with_covariance_reloads_extends_and_exports(leaves, tiny_vit, tmp_path):
    trained = tepal.train(leaves, backbone=tiny_vit, size=112)
    trained.save(tmp_path / "model")
    model = tepal.load(tmp_path / "model")
    assert model.embed(leaves / "test").shape == (18, 7 * WIDTH)
    assert model.identify(leaves / "test") == trained.identify(leaves / "test")

    extended = tepal.add(model, leaves / "test")
    records = read_source(leaves)
    table = write_table(tmp_path / "all.csv", "path species", [record[:2] for record in records])
    expected = tepal.train(table, backbone=tiny_vit, size=112).identify(leaves / "test")
    assert [result.candidates for result in extended.identify(leaves / "test")] == [
        result.candidates for result in expected
    ]

    export = tepal.export(model, tmp_path / "model.onnx")
    assert export.agreeing == export.photos and export.largest_difference < 0.01


@pytest.mark.parametrize(("final_head", "row_count"), [("refit", 7), ("trained", 4)])
def test_fine_tuned_model_has_covariance_only_with_refitted_head(
    final_head, row_count, leaves, tiny_vit
):
    config = {"epochs": 1, "keep_better": False, "final_head": final_head}
    model = tepal.train(leaves, method="fgdcc", backbone=tiny_vit, size=112, config=config)
    assert model.embed(leaves / "test").shape[1] == row_count * WIDTH
    assert tepal.evaluate(model, leaves).top1 > 0.6  # chance is 1/6


def test_observations_are_inferred_without_the_covariance(leaves, tiny_vit, tmp_path, monkeypatch):
    """Random covariance rows must not hide that 4 re-exposed frames show one plant."""
    for path in leaves.glob("train/*/[0-3].jpg"):
        (tmp_path / path.parent.name).mkdir(exist_ok=True)
        for gain in range(4):
            pixels = np.asarray(Image.open(path)) * (1 - 0.01 * gain)
            frame = Image.fromarray(pixels.astype(np.uint8))
            frame.save(tmp_path / path.parent.name / f"{path.stem}-{gain}.png")
    monkeypatch.setattr(
        "tepal.datasets.split_groups.find_near_duplicates", lambda _: np.empty((0, 2), int)
    )
    monkeypatch.setenv("TEPAL_CACHE", str(tmp_path / ".cache"))
    run_engine, rng = OnnxEngine.run, np.random.default_rng(0)

    def run_with_random_covariance(engine, pixels):
        rows = run_engine(engine, pixels)
        rows[:, 4:] = rng.normal(size=rows[:, 4:].shape)
        return rows

    prepare_backbone(tiny_vit, size=112)
    monkeypatch.setattr(OnnxEngine, "run", run_with_random_covariance)
    parts = tepal.train(tmp_path, backbone=tiny_vit, size=112).parts
    groups = read_training_set(parts.training_file, parts.taxonomy).groups
    assert np.bincount(groups).min() >= 4
