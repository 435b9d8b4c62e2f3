"""The batched code against the paper's equations, written out for one photo at a time."""

import copy
import math

import numpy as np
import pytest
import torch
from helpers import TINY_VIT_ARGUMENTS, compute_cosines, save_network
from sklearn.decomposition import PCA
from torch import nn
from torch.nn.functional import gelu

from tepal.backbones.encoder import BackboneEncoder
from tepal.backbones.spec import concatenate_features
from tepal.methods.fgdcc.config import PAPER_PRESET, FgdccConfig
from tepal.methods.fgdcc.optimizers import compute_schedule
from tepal.methods.fgdcc.reduction import Autoencoder, Pca, compute_layer_widths


def load_first_batch(trainer):
    return next(trainer.loader.iterate_steps(range(1)))[0]


def apply_layer_norm(vector):
    return (vector - vector.mean()) / (vector.var(correction=0) + 1e-5).sqrt()


def apply_mlp(layers, vector):
    *hidden_layers, output_layer = (layer for layer in layers if isinstance(layer, nn.Linear))
    for layer in hidden_layers:
        vector = gelu(layer.weight @ vector + layer.bias)
    return apply_layer_norm(output_layer.weight @ vector + output_layer.bias)


def compute_cross_entropy(logits, label, smoothing=0.0):
    log_probabilities = logits - logits.exp().sum().log()
    return -(1 - smoothing) * log_probabilities[label] - smoothing * log_probabilities.mean()


def compute_patch_mean(embedder, pixels, drop_path_scales):
    """Return f_θ: timm's layers with drop path, then the mean and a LayerNorm."""
    vit = embedder.network
    image = (pixels.permute(2, 0, 1) - embedder.mean) / embedder.std
    tokens = vit._pos_embed(vit.patch_embed(image[None]))
    for block, (attention_scale, mlp_scale) in zip(vit.blocks, drop_path_scales, strict=True):
        tokens = tokens + attention_scale * block.ls1(block.attn(block.norm1(tokens)))
        tokens = tokens + mlp_scale * block.ls2(block.mlp(block.norm2(tokens)))
    return apply_layer_norm(vit.norm(tokens)[0, vit.num_prefix_tokens :].mean(dim=0))


def compute_paper_losses(model, batch, *, reconstruction, route):
    """Return Eq. 6, Eq. 5, and the values of K and the outcomes that occurred."""
    classifiers, autoencoder = model.classifiers, model.subclasses.reduction
    eq6, eq5, cases = [], [], set()
    for pixels, y, _, _, drop_path_scales, keep_masks in zip(*batch, strict=True):
        f = compute_patch_mean(model.network.embedder, pixels, drop_path_scales)
        inputs = f * keep_masks[0] / 0.75
        logits = classifiers.species.weight @ inputs + classifiers.species.bias
        s = int(logits.argmax() if route == "predicted" else y)
        code = apply_mlp(autoencoder.encoder, f.detach() * keep_masks[1] / 0.75)
        candidates = []
        for k in 2, 3, 4, 5:
            distances = [((code - m) ** 2).sum() for m in model.subclasses.centroids[y, k - 1, :k]]
            z = min(range(k), key=distances.__getitem__)  # Eq. 7
            rows = slice(15 * s + k * (k - 1) // 2, 15 * s + k * (k + 1) // 2)
            weight, bias = classifiers.subclasses.weight[rows], classifiers.subclasses.bias[rows]
            candidates.append((compute_cross_entropy(weight @ inputs + bias, z), distances[z], k))
        subclass_loss, distance, k = min(candidates, key=lambda candidate: candidate[0])
        cases |= {k, "correct" if logits.argmax() == y else "incorrect"}
        eq6.append(compute_cross_entropy(logits, y, 0.1) + subclass_loss)
        errors = (apply_mlp(autoencoder.decoder, code) - f.detach()).abs()  # Eq. 4
        smooth_l1 = torch.where(errors < 1, errors**2 / 2, errors - 0.5)
        eq5.append((errors**2 if reconstruction == "l2" else smooth_l1).sum() + 0.5 / 2 * distance)
    return sum(eq6) / len(eq6), sum(eq5) / len(eq5), cases


def assert_same_gradients(model, reference):
    parameters = zip(model.named_parameters(), reference.parameters(), strict=True)
    for (name, actual), expected in parameters:
        assert (actual.grad is None) == (expected.grad is None), name
        if actual.grad is not None:
            assert (actual.grad - expected.grad).norm() <= 1e-3 * expected.grad.norm() + 1e-6, name


@pytest.mark.parametrize(
    ("code", "reconstruction", "route"), [(256, "smooth_l1", "predicted"), (384, "l2", "true")]
)
def test_paper_preset_has_losses_and_gradients_of_eq_4_to_7(
    create_trainer, code, reconstruction, route
):
    settings = {"reconstruction": reconstruction, "route": route}
    trainer = create_trainer(preset="paper", batch=48, micro_batch=48, code=code, **settings)
    model, batch = trainer.model, load_first_batch(trainer)
    with torch.no_grad():
        model.classifiers.subclasses.weight *= 5  # so that K = 2 is not always the best
    reference = copy.deepcopy(model)
    eq6, eq5, cases = compute_paper_losses(reference, batch, **settings)
    assert cases == {2, 3, 4, 5, "correct", "incorrect"} and (batch.drop_path_scales == 0).any()
    eq6.backward()
    assert all(parameter.grad is None for parameter in reference.subclasses.parameters())
    eq5.backward()

    loss, metrics, _ = model(batch)
    (loss / 48).backward()
    _, species_loss, subclass_loss, reconstruction_loss, kmeans_loss = (metrics / 48).tolist()
    assert species_loss + subclass_loss == pytest.approx(eq6.item(), rel=1e-4)
    assert reconstruction_loss + 0.25 * kmeans_loss == pytest.approx(eq5.item(), rel=1e-4)
    assert_same_gradients(model, reference)


def test_product_head_is_one_softmax_over_all_subclasses(create_trainer):
    trainer = create_trainer(k_by="silhouette", smoothing=0.0, blocks=2)
    model, batch = trainer.model, load_first_batch(trainer)
    reference = copy.deepcopy(model)
    classifiers, network, clusters = reference.classifiers, reference.network, reference.subclasses
    counts = clusters.cluster_count_mask.int().argmax(dim=1) + 1
    subclass_species = torch.arange(len(counts)).repeat_interleave(counts)
    expected = 0
    for pixels, y, photo_index, *_ in zip(*batch, strict=True):
        f = 16 * concatenate_features(network.embedder(pixels[None]), network.feature_weights)[0]
        logits = classifiers.species.weight @ f + classifiers.species.bias + reference.log_prior
        offsets = classifiers.subclasses.weight @ f + classifiers.subclasses.bias
        subclass = counts[:y].sum() + clusters.assignments[photo_index, counts[y] - 1]
        expected = expected + compute_cross_entropy(logits[subclass_species] + offsets, subclass)
    expected.backward()
    loss, *_ = model(batch)
    loss.backward()
    assert loss.item() == pytest.approx(expected.item(), rel=1e-4)
    assert_same_gradients(model, reference)


@pytest.mark.parametrize(
    "architecture", ["vit_small_patch14_reg4_dinov2", "vit_huge_patch14_gap_224"]
)
@pytest.mark.parametrize(
    "config",
    [
        {"blocks": 1, "look_price": 0.1},
        {"blocks": 2, "train_size": 42, "look_price": 0.1},
        {"preset": "paper"},
    ],
)
def test_stored_model_scores_match_trained_model(create_trainer, tmp_path, architecture, config):
    save_network(tmp_path, architecture, **TINY_VIT_ARGUMENTS)
    trainer = create_trainer(tmp_path, float32=False, **config)
    network, classifiers = trainer.model.network, trainer.model.classifiers
    pixels = load_first_batch(trainer).pixels
    assert (network.frozen_engine is not None) == ("blocks" in config)
    with torch.no_grad():
        features = network(pixels)
        expected = classifiers(features)[0].numpy()
    encoder = BackboneEncoder(network.to_backbone())
    vectors = np.array([photo.vector for photo in encoder.encode(pixels.numpy())], np.float32)
    assert compute_cosines(vectors, features.numpy()).min() > 0.98
    actual = classifiers.to_head(fold_centring="preset" in config).compute_block_scores(vectors)
    assert np.abs(actual - expected).max() < 0.1 * np.abs(expected).max()


def test_autoencoder_has_published_widths():
    assert compute_layer_widths(1280, 256) == [1280, 1024, 768, 512, 256]
    decoder = Autoencoder(compute_layer_widths(1280, 384)).decoder
    widths = [layer.out_features for layer in decoder if isinstance(layer, nn.Linear)]
    assert widths == [768, 1024, 1280]


def test_paper_preset_has_published_schedules():
    config = FgdccConfig.from_settings(PAPER_PRESET).optimizer
    schedule = [compute_schedule(config, epoch / 50) for epoch in (0, 5, 27.5, 50)]
    lr_factors, weight_decays = zip(*schedule, strict=True)
    assert np.multiply(lr_factors, 2.5e-4) == pytest.approx([7.5e-5, 2.5e-4, 1.255e-4, 1e-6])
    assert weight_decays[::3] == pytest.approx([0.05, 0.4])


def test_optimizers_apply_layer_decay_and_separate_autoencoder(create_trainer):
    trainer = create_trainer(preset="paper", warmup=0.0)
    trainer.run_step(0, [load_first_batch(trainer)])
    max_gradient_norms = trainer.optimizers.max_gradient_norms
    main_optimizer, autoencoder_optimizer = max_gradient_norms
    groups = {id(p): group for group in main_optimizer.param_groups for p in group["params"]}
    vit = trainer.model.network.embedder.network
    for parameter, distance_from_output, weight_decay in (
        (vit.pos_embed, 5, 0),
        (vit.blocks[0].mlp.fc1.weight, 4, 0.05),
        (vit.blocks[3].mlp.fc1.bias, 1, 0),
        (trainer.model.classifiers.species.weight, 0, 0.05),
    ):
        assert math.isclose(groups[id(parameter)]["lr"], 2.5e-4 * 0.75**distance_from_output)
        assert math.isclose(groups[id(parameter)]["weight_decay"], weight_decay)
    [group] = autoencoder_optimizer.param_groups
    assert (group["lr"], max_gradient_norms[autoencoder_optimizer]) == (1e-3, 1)
    assert set(group["params"]) == set(trainer.model.subclasses.parameters())


def test_pca_matches_scikit_learn_and_transforms_centroids():
    rng = np.random.default_rng(0)
    features = torch.tensor(rng.normal(size=(200, 3)) @ rng.normal(size=(3, 8)) + 2).float()
    pca = Pca(8, 3)
    pca.refit(features, torch.zeros(1, 3))
    expected = PCA(3).fit_transform(features)
    assert np.allclose(pca(features).flip(1).abs(), np.abs(expected), atol=1e-3)
    assert torch.allclose(pca.refit(features[:20], pca(features[:5])), pca(features[:5]), atol=1e-3)
