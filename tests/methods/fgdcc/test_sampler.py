from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tepal.methods.fgdcc.config import FgdccConfig
from tepal.methods.fgdcc.sampler import (
    MAX_LOSS_RATIO,
    allocate_quotas,
    create_sampler,
    oversample_rare_species,
)


def test_oversample_rare_species_repeats_only_given_photos():
    labels = np.array([0, 0, 0, 0, 0, 1, 1, 1, 2])
    photos = oversample_rare_species(np.array([0, 1, 2, 3, 4, 5, 7, 8]), labels, 4)
    assert np.bincount(photos).tolist() == [1, 1, 1, 1, 1, 2, 0, 2, 4]


@given(st.lists(st.integers(1, 40), min_size=1, max_size=9), st.floats(0, 1), st.integers(0, 99))
def test_allocate_quotas_keeps_epoch_length_and_every_species(counts, emphasis, seed):
    counts, rng = np.array(counts), np.random.default_rng(seed)
    labels = np.repeat(range(len(counts)), counts)
    losses = rng.choice([0, 2, np.nan], len(counts))[labels]
    quotas = allocate_quotas(counts, labels, losses, emphasis)
    assert quotas.sum() == counts.sum() and quotas.min() >= 1
    assert np.array_equal(allocate_quotas(counts, labels, losses, 0), counts)
    assert np.array_equal(allocate_quotas(counts, labels, losses * 0, emphasis), counts)


def test_allocate_quotas_favours_species_with_errors_up_to_limit():
    counts, labels = np.full(20, 1000), np.arange(20_000) // 1000

    def compute_quota_ratio(error_count):
        quotas = allocate_quotas(counts, labels, 1.0 * (np.arange(20_000) < error_count), 0.5)
        return quotas[0] / quotas[1]

    assert 1.2 < compute_quota_ratio(1) < 1.6
    assert compute_quota_ratio(1000) == pytest.approx(1 + MAX_LOSS_RATIO, 0.03)


def test_create_sampler_ignores_losses_of_validation_photos():
    indices = np.arange(400)
    labels, is_validation = indices // 100, indices % 5 == 0
    training_set = SimpleNamespace(labels=labels, groups=indices, validation_mask=is_validation)

    def compute_quotas(is_error):
        validation = SimpleNamespace(brier_scores=2.0 * (is_error & (labels == 0)))
        frozen_fit = SimpleNamespace(validation_indices=indices, validation=validation)
        sampler = create_sampler(training_set, FgdccConfig.from_settings({}), 0, frozen_fit)
        assert sampler.validation_indices.tolist() == indices[::5].tolist()
        return sampler.quotas

    assert compute_quotas(is_validation).tolist() == [80] * 4
    assert compute_quotas(indices % 5 == 1)[0] > 100


def test_sample_epoch_meets_quotas_and_cycles_through_samples(create_trainer):
    uniform = create_trainer(emphasis=0.0).sampler
    labels = uniform.labels[uniform.sample_photos]
    assert sorted(uniform.sample_epoch(0, seed=0)) == list(range(len(labels)))
    quotas = uniform.quotas + np.array([10, -5, -5, 0, 0, 0])
    epochs = [replace(uniform, quotas=quotas).sample_epoch(epoch, seed=0) for epoch in range(3)]
    assert all(np.array_equal(np.bincount(labels[samples]), quotas) for samples in epochs)
    view_counts = np.bincount(np.concatenate(epochs), minlength=len(labels))
    assert all(np.ptp(view_counts[labels == species]) <= 1 for species in range(6))


def test_only_default_preset_oversamples_confused_species(create_trainer, ambiguous_table):
    def count_extra_views(sampler):
        return sampler.quotas - np.bincount(sampler.labels[sampler.sample_photos])

    for config in {"preset": "paper"}, {"views": "training"}, {"emphasis": 0}:
        assert not count_extra_views(create_trainer(source=ambiguous_table, **config).sampler).any()
    trainer = create_trainer(source=ambiguous_table)
    assert count_extra_views(trainer.sampler)[:2].min() > 0
    quotas = trainer.sampler.quotas
    assert trainer.model.log_prior.exp().numpy() == pytest.approx(quotas / quotas.mean())
