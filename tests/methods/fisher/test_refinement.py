from itertools import islice

import numpy as np
import pytest
import torch
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from torch.nn import functional

from tepal.fisher import FisherVector, PolynomialEmbedding
from tepal.methods.fisher.embedding import loss, refinement, trainer
from tepal.methods.fisher.encoding.mixture import fit_mixture
from tepal.methods.fisher.encoding.vectors import compute_fisher_vector


def compute_reference_loss(latent, mixture, labels):
    """Compute the loss in torch, with a separate regression for each photo that is left out."""
    weights, means = torch.tensor(mixture.weights), torch.tensor(mixture.means)
    std = torch.tensor(mixture.variances).sqrt()
    descriptors = functional.normalize(latent, dim=2)[:, :, None]
    logits = torch.distributions.Normal(means, std).log_prob(descriptors).sum(3) + weights.log()
    logits = logits.masked_fill(logits < logits.amax(2, keepdim=True) - 11, -torch.inf)
    posteriors, z_scores = (logits / 2.5).softmax(2)[..., None], (descriptors - means) / std
    vectors = (posteriors * torch.cat([z_scores, (z_scores**2 - 1) / 2**0.5], 3)).mean(1)
    vectors = vectors / weights.sqrt()[:, None]
    vectors = vectors / (vectors.abs() + loss.SQRT_EPSILON).sqrt()
    vectors = vectors / (vectors.square().sum(2, keepdim=True) + loss.EQUALIZATION_EPSILON) ** 0.25
    vectors = functional.normalize((vectors - vectors.mean(0)).flatten(1))
    labels, scores = torch.tensor(labels), []
    for index, vector in enumerate(vectors):
        train_mask = torch.arange(len(labels)) != index
        features, targets = vectors[train_mask], functional.one_hot(labels)[train_mask].double()
        normal_matrix = features.T @ features + loss.RIDGE * torch.eye(len(vector))
        scores.append(vector @ torch.linalg.solve(normal_matrix, features.T @ targets))
    scores = loss.SCORE_SCALE * torch.stack(scores)
    losses = functional.cross_entropy(scores, labels, reduction="none")
    return (losses * (labels.bincount()[labels] > 1)).mean()


def create_skewed_grids(rng, *, photo_count=120, row_count=10):
    """Return two classes that differ in a third moment. CCA compares only the first two."""
    labels, grids = np.arange(photo_count) % 2, rng.normal(size=(photo_count, row_count, 20, 12))
    signs = np.sign(np.abs(grids[..., 0]) - 0.6745) * (2 * labels - 1)[:, None, None]
    grids[..., 11] = np.abs(grids[..., 11]) * signs
    return grids, labels


@pytest.mark.parametrize("seed", range(3))
def test_loss_gradient_matches_torch_autograd(seed):
    rng, labels = np.random.default_rng(seed), np.array([0, 0, 0, 1, 1, 2, 2, 2, 3])
    latent = rng.normal(0.3, 1, (9, 40, 5)).astype(np.float32)
    normalized, backward_norm = loss.normalize_rows(latent)
    mixture = fit_mixture(normalized.reshape(-1, 5), 6, rng=rng)
    vectors, backward_encoding = loss.encode_photos(normalized, mixture)
    actual = backward_norm(backward_encoding(loss.compute_loss_gradient(vectors, labels)))
    tensor = torch.tensor(latent).double().requires_grad_()
    compute_reference_loss(tensor, mixture, labels).backward()
    assert actual.dtype == np.float32
    assert actual == pytest.approx(tensor.grad.numpy(), abs=1e-3 * float(np.abs(actual).max()))


def test_loss_vectors_match_encoder_without_smoothing(monkeypatch):
    monkeypatch.setattr(loss, "SQRT_EPSILON", 1e-12)
    monkeypatch.setattr(loss, "EQUALIZATION_EPSILON", 1e-3)
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300, 4)).astype(np.float32)
    mixture = fit_mixture(rng.normal(size=(900, 4)).astype(np.float32), 5, rng=rng)
    actual = loss.encode_photos(rows[None], mixture)[0].reshape(5, 2, 4).swapaxes(0, 1).ravel()
    expected = compute_fisher_vector(rows, mixture, band_count=0, temperature=2.5, equalization=0.5)
    assert actual / np.linalg.norm(actual) == pytest.approx(expected, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_refinement_separates_classes_that_cca_cannot(seed, monkeypatch):
    """Gradient descent amplifies rounding errors, so another processor acts like another seed.

    With 800 descriptors a photo, every seed's embedding separates the classes. With 200, the
    accuracy would vary between seeds by more than the margin of this test.
    """
    train_set = create_skewed_grids(np.random.default_rng(0), row_count=40)
    test_set = create_skewed_grids(np.random.default_rng(1), photo_count=200, row_count=40)

    def measure_accuracy(epochs):
        embedding = PolynomialEmbedding(2, neighbours=0, refine_epochs=epochs, random_state=seed)
        stages = embedding, FisherVector(8, bands=0, random_state=0), RidgeClassifier(0.1)
        return make_pipeline(*stages).fit(*train_set).score(*test_set)

    assert measure_accuracy(40) > 0.95
    assert measure_accuracy(0) < 0.75
    monkeypatch.setattr(refinement, "LEARNING_RATE", 0)  # the initialisation alone
    assert measure_accuracy(1) < 0.85


@pytest.mark.parametrize("photo_counts", [[1, 1], [3, 60], [1] * 150 + [9] * 5])
def test_batches_cover_all_photos_without_repeats_within_batch(photo_counts):
    labels = np.repeat(range(len(photo_counts)), photo_counts)
    photos = [refinement.QuantizedPhoto(label, index, None) for index, label in enumerate(labels)]
    batch_size, batches = refinement._create_batches(photos, np.random.default_rng(0))
    batches = list(islice(batches, 100))
    assert all(len(batch) == len(set(batch)) == batch_size for batch in batches)
    assert set().union(*batches) == set(photos)


@pytest.mark.parametrize(("species_count", "expected"), [(4, 96), (50, 150), (300, 192)])
def test_batch_size_grows_with_species_count(species_count, expected):
    photos = [refinement.QuantizedPhoto(i % species_count, None, None) for i in range(3000)]
    assert refinement._create_batches(photos, np.random.default_rng(0))[0] == expected


@pytest.mark.parametrize("width", [12, 13])
def test_refinement_skips_embedding_wider_than_descriptor(width):
    grids, labels = create_skewed_grids(np.random.default_rng(0))
    unrefined, refined = (
        PolynomialEmbedding(width, refine_epochs=epochs, random_state=0).fit(grids, labels)
        for epochs in (0, 1)
    )
    is_unchanged = np.array_equal(unrefined.embedding_.components, refined.embedding_.components)
    assert is_unchanged == (width > 12)


def test_embedding_is_independent_of_core_count(monkeypatch):
    grids, labels = create_skewed_grids(np.random.default_rng(0))

    def fit_components(core_count):
        monkeypatch.setattr(trainer, "count_cores", lambda: core_count)
        transformer = PolynomialEmbedding(3, offset=1, refine_epochs=3, random_state=0)
        return transformer.fit(grids, labels).embedding_.components

    assert fit_components(1) == pytest.approx(fit_components(3), abs=1e-3)
