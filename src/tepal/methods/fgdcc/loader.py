"""Load the batches of training steps and of evaluation passes. A view is an augmented photo.

Every random value is a function of the seed and the step, and is drawn for the whole batch. The
result is therefore independent of restarts, of the number of processes and of the micro-batch size.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from math import ceil
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import interpolate

from tepal.methods.fgdcc.augmentation import (
    ViewParameters,
    augment_batch,
    compute_decode_size,
    sample_views,
)
from tepal.methods.fgdcc.config import FgdccConfig
from tepal.methods.fgdcc.distributed import ProcessGroup
from tepal.methods.fgdcc.plan import TrainingPlan
from tepal.methods.fgdcc.sampler import Sampler
from tepal.utils.arrays import IndexArray
from tepal.utils.errors import TepalError
from tepal.utils.parallel import count_cores, map_ordered

MAX_WORKERS = 16


class Batch(NamedTuple):
    pixels: Tensor  # (photos, size, size, 3), uint8
    labels: Tensor
    photo_indices: Tensor
    sample_indices: Tensor  # into `Sampler.sample_photos`; its length for an epoch's final padding
    drop_path_scales: Tensor  # (photos, trained blocks, 2); it stays on the host
    keep_masks: Tensor  # (photos, 2, width): the dropout of the classifiers and of the autoencoder

    def to_device(self, device: torch.device) -> "Batch":
        batch = Batch(*(field.to(device, non_blocking=True) for field in self))
        return batch._replace(drop_path_scales=self.drop_path_scales)


@dataclass(frozen=True, kw_only=True)
class BatchLoader:
    read_pixels: Callable[[int], NDArray[np.uint8]]  # thread-safe; at `compute_decode_size`
    sampler: Sampler
    feature_width: int
    config: FgdccConfig
    plan: TrainingPlan
    group: ProcessGroup
    seed: int

    def __post_init__(self) -> None:
        if self.plan.batch_size < self.group.world_size:
            raise TepalError(
                f"A batch of {self.plan.batch_size} is too small for {self.group.world_size} "
                "processes. Raise batch in the config."
            )

    @property
    def steps_per_epoch(self) -> int:
        return ceil(len(self.sampler.sample_photos) / self.plan.batch_size)

    def iterate_steps(self, steps: range) -> Iterator[list[Batch]]:
        """Yield this rank's part of each of `steps`, as augmented micro-batches on the device."""
        sample_epoch = lru_cache(2)(partial(self.sampler.sample_epoch, seed=self.seed))

        def load_step(step: int) -> list[tuple[Batch, ViewParameters]]:
            return self._load_step(step, sample_epoch(step // self.steps_per_epoch))

        for micro_batches in self._prefetch_batches(load_step, steps):
            yield [self._augment_on_device(batch, views) for batch, views in micro_batches]

    def iterate_clean_views(self, photos: IndexArray) -> Iterator[tuple[IndexArray, Tensor]]:
        """Yield indices into `photos` and the unaugmented pixels, for this rank's part."""
        parts = self._split_for_rank(len(photos))
        part_pixels = self._prefetch_batches(
            lambda indices: self._load_pixels(photos[indices]), parts
        )
        for indices, pixels in zip(parts, part_pixels, strict=True):
            images = pixels.to(self.group.device, non_blocking=True).permute(0, 3, 1, 2).float()
            images = interpolate(images, self.plan.train_size, mode="bilinear")
            yield indices, images.permute(0, 2, 3, 1).round().to(torch.uint8).contiguous()

    def _load_step(
        self, step: int, epoch_samples: IndexArray
    ) -> list[tuple[Batch, ViewParameters]]:
        config, plan, batch_size = self.config, self.plan, self.plan.batch_size
        rng = np.random.default_rng([self.seed, 2, step])
        positions = step % self.steps_per_epoch * batch_size + np.arange(batch_size)
        samples = epoch_samples[positions % len(epoch_samples)]
        photos = self.sampler.sample_photos[samples]
        samples = np.where(positions < len(epoch_samples), samples, len(epoch_samples))
        views = sample_views(config.augmentation, batch_size, rng)
        keep_probability = (
            1 - np.linspace(0, plan.drop_path, plan.block_count, dtype=np.float32)[:, None]
        )
        drop_path_scales = (
            rng.random((batch_size, plan.block_count, 2)) < keep_probability
        ) / keep_probability
        dropout_rates = [[config.regularization.dropout], [config.autoencoder.input_dropout]]
        keep_masks = rng.random((batch_size, 2, self.feature_width), np.float32) >= dropout_rates
        fields = self.sampler.labels[photos], photos, samples, drop_path_scales, keep_masks

        def select_rows(
            arrays: Iterable[np.ndarray | Tensor], rows: IndexArray
        ) -> Iterator[Tensor]:
            tensors = (torch.from_numpy(np.asarray(array)[rows]) for array in arrays)
            return map(Tensor.pin_memory, tensors) if self.group.device.type == "cuda" else tensors

        return [
            (
                Batch(self._load_pixels(photos[rows]), *select_rows(fields, rows)),
                ViewParameters(*select_rows(views, rows)),
            )
            for rows in self._split_for_rank(batch_size)
        ]

    def _load_pixels(self, photos: IndexArray) -> Tensor:
        size = compute_decode_size(self.config.augmentation, self.plan.train_size)
        pin_memory = self.group.device.type == "cuda"
        batch = torch.empty((len(photos), size, size, 3), dtype=torch.uint8, pin_memory=pin_memory)
        for pixels, photo in zip(batch.numpy(), photos, strict=True):
            pixels[:] = self.read_pixels(photo)
        return batch

    def _augment_on_device(self, batch: Batch, views: ViewParameters) -> Batch:
        batch = batch.to_device(self.group.device)
        pixels = augment_batch(batch.pixels, views, self.config.augmentation, self.plan.train_size)
        return batch._replace(pixels=pixels)

    def _split_for_rank(self, count: int) -> list[IndexArray]:
        """Return this rank's indices below `count`, in micro-batches."""
        indices = np.arange(self.group.rank, count, self.group.world_size)
        size = self.plan.micro_batch_size
        return [indices[start : start + size] for start in range(0, len(indices), size)]

    def _prefetch_batches[T, R](self, load: Callable[[T], R], keys: Iterable[T]) -> Iterator[R]:
        worker_count = min(count_cores(), 2 if self.group.device.type == "cpu" else MAX_WORKERS)
        return map_ordered(load, keys, worker_count=worker_count, prefetch_count=worker_count + 1)
