"""Select a run's validation photos, and divide each epoch's views (augmented photos) by species.

Both depend on the cross-validated losses of `frozen_fit`, a head on the backbone before
fine-tuning. Those vary with the machine's rounding, so a checkpoint stores the result.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tepal.datasets.labels import group_by_label
from tepal.datasets.splits import select_validation_photos
from tepal.features.training_set import TrainingSet
from tepal.heads.cross_validation import PrototypeFit
from tepal.methods.fgdcc.config import FgdccConfig, SamplingConfig
from tepal.utils.arrays import Float64Array, IndexArray

DEFAULT_EMPHASIS = 0.7  # the fraction of the views that is allocated by loss
MAX_LOSS_RATIO = 6.0  # to the mean loss: a species that cannot be learnt must not dominate


@dataclass(frozen=True)
class Sampler:
    """A sample is a photo outside the validation set, or a repeat of one of a rare species."""

    labels: IndexArray  # of all photos
    validation_indices: IndexArray
    sample_photos: IndexArray  # the photo index of each sample
    quotas: IndexArray  # each species' views in an epoch; their sum is the number of samples

    @classmethod
    def create_uniform(
        cls, labels: IndexArray, validation_indices: IndexArray, config: SamplingConfig
    ) -> Self:
        """Return a sampler that yields each sample once in an epoch."""
        photos = np.delete(np.arange(len(labels)), validation_indices)
        photos = oversample_rare_species(photos, labels, config.min_species_samples)
        return cls(labels, validation_indices, photos, np.bincount(labels[photos]))

    @classmethod
    def from_tensors(
        cls, tensors: dict[str, Tensor], labels: IndexArray, config: SamplingConfig
    ) -> Self:
        uniform = cls.create_uniform(labels, tensors["held_out"].numpy().copy(), config)
        return replace(uniform, quotas=tensors["quotas"].numpy().copy())

    def to_tensors(self) -> dict[str, Tensor]:
        arrays = {"held_out": self.validation_indices, "quotas": self.quotas}
        return {name: torch.tensor(array) for name, array in arrays.items()}

    def sample_epoch(self, epoch: int, seed: int) -> IndexArray:
        """Return the sample indices of `epoch`. Successive epochs cycle through each species."""
        rng = np.random.default_rng([seed, 3])
        species_samples = group_by_label(self.labels[self.sample_photos])
        selected = [
            rng.permutation(samples)[(epoch * quota + np.arange(quota)) % len(samples)]
            for samples, quota in zip(species_samples, self.quotas, strict=True)
        ]
        order = np.random.default_rng([seed, 1, epoch]).permutation(len(self.sample_photos))
        return np.sort(np.concatenate(selected))[order]


def create_sampler(
    training_set: TrainingSet, config: FgdccConfig, seed: int, frozen_fit: PrototypeFit | None
) -> Sampler:
    """Return a run's sampler. Without `frozen_fit` it is uniform, with a random validation set."""
    labels, losses = training_set.labels, None
    if frozen_fit and frozen_fit.validation:
        losses = np.full(len(labels), np.nan)
        losses[frozen_fit.validation_indices] = frozen_fit.validation.brier_scores
    is_validation = np.zeros(len(labels), bool)
    if config.use_validation_set:
        rng = np.random.default_rng(seed)
        is_validation = select_validation_photos(
            labels, training_set.groups, training_set.validation_mask, rng=rng, losses=losses
        )
    sampler = Sampler.create_uniform(labels, np.flatnonzero(is_validation), config.sampling)
    emphasis = config.sampling.emphasis
    if emphasis == "auto":
        is_applicable = config.initial_head == "frozen" and config.subclasses.views == "clean"
        emphasis = DEFAULT_EMPHASIS if is_applicable else 0.0
    if losses is None or not emphasis:
        return sampler
    losses[is_validation] = np.nan  # validation photos must not influence training
    return replace(sampler, quotas=allocate_quotas(sampler.quotas, labels, losses, emphasis))


def oversample_rare_species(photos: IndexArray, labels: IndexArray, min_count: int) -> IndexArray:
    """Return `photos`, then repeats that bring each species to `min_count` (FGDCC, III-D)."""
    species_photos = (photos[indices] for indices in group_by_label(labels[photos]))
    repeats = (
        np.resize(photo_indices, min_count)[len(photo_indices) :]
        for photo_indices in species_photos
    )
    return np.concatenate([photos, *repeats])


def allocate_quotas(
    counts: IndexArray, labels: IndexArray, losses: Float64Array, emphasis: float
) -> IndexArray:
    """Reallocate the fraction `emphasis` of the views in `counts` by each species' mean loss.

    Adding 1 to the observed and the expected loss limits the effect of a few errors. NaN `losses`
    are ignored. Every species keeps at least one view.
    """
    has_loss = ~np.isnan(losses)
    observed = np.bincount(labels, np.where(has_loss, losses, 0))
    expected = np.bincount(labels, has_loss) * observed.sum() / max(has_loss.sum(), 1)
    loss_ratios = np.minimum((observed + 1) / (expected + 1), MAX_LOSS_RATIO)
    weights = counts * (1 - emphasis + emphasis * loss_ratios)
    cumulative = np.maximum(weights * counts.sum() / weights.sum() - 1, 1e-9).cumsum()
    boundaries = np.rint(cumulative / cumulative[-1] * (counts.sum() - len(counts)))
    return 1 + np.diff(boundaries, prepend=0).astype(np.intp)
