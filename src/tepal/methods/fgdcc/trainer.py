"""A training step, the end of an epoch, and the state that a checkpoint stores.

Subclasses are k-means clusters within a species. They are fitted to a memory bank of features of
the epoch's augmented photos (training views) or of the unaugmented ones (clean views).
"""

from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from tepal.datasets.labels import compute_balanced_weights
from tepal.heads.kmeans import CLUSTER_COUNTS
from tepal.methods.fgdcc.clusters import SubclassClusters
from tepal.methods.fgdcc.loader import Batch, BatchLoader
from tepal.methods.fgdcc.model import METRIC_NAMES, FgdccModel
from tepal.methods.fgdcc.optimizers import Optimizers, compute_schedule


class Trainer:
    def __init__(self, model: FgdccModel, loader: BatchLoader) -> None:
        self.group, self.config, self.plan = loader.group, loader.config, loader.plan
        self.model, self.loader, self.sampler = model.to(self.group.device), loader, loader.sampler
        self.step_count = self.plan.epoch_count * loader.steps_per_epoch
        self.optimizers = Optimizers(model)
        self.parallel_model: Any = model
        if self.group.world_size > 1:
            self.parallel_model = DistributedDataParallel(
                model, broadcast_buffers=False, gradient_as_bucket_view=True
            )
        # This rank's part of the current epoch. The bank's rows of other ranks stay zero.
        self.accumulators = {"totals": torch.zeros(len(METRIC_NAMES), device=self.group.device)}
        if model.subclasses is not None and self.config.subclasses.views == "training":
            shape = len(self.sampler.sample_photos) + 1, model.subclasses.bank_width
            self.accumulators["bank"] = torch.zeros(shape, device=self.group.device)

    def run_step(self, step: int, micro_batches: list[Batch]) -> None:
        """Update the weights once, without synchronising with the device."""
        world_size = self.group.world_size
        for batch in micro_batches:
            defers_sync = world_size > 1 and batch is not micro_batches[-1]
            with self.parallel_model.no_sync() if defers_sync else nullcontext():
                loss, metrics, bank_rows = self.parallel_model(batch)
                (loss * (world_size / self.plan.batch_size)).backward()  # ranks are averaged
            self.accumulators["totals"] += metrics
            if "bank" in self.accumulators:
                self.accumulators["bank"].index_copy_(0, batch.sample_indices, bank_rows)
        self.optimizers.step(step / self.step_count)

    def has_finite_losses(self) -> bool:
        return bool(self.group.reduce_sum(self.accumulators["totals"]).isfinite().all())

    @torch.no_grad()
    def finish_epoch(self, epoch: int) -> dict[str, float]:
        """Update the clusters after `epoch`, which counts from 1, and return its metrics."""
        config, clusters = self.config.subclasses, self.model.subclasses
        steps_per_epoch = self.loader.steps_per_epoch
        totals = self.group.reduce_sum(self.accumulators["totals"])
        means = (totals / (steps_per_epoch * self.plan.batch_size)).tolist()
        metrics = {"epoch": epoch} | self.compute_accuracies()
        metrics |= zip(METRIC_NAMES, means, strict=True)
        progress = (epoch * steps_per_epoch - 1) / self.step_count
        lr_factor, _ = compute_schedule(self.config.optimizer, progress)
        metrics["learning_rate"] = lr_factor * self.plan.learning_rate
        if clusters is None or config.reduction != "autoencoder":
            del metrics["reconstruction_loss"]
        # After the last epoch, clean views would cost an extra pass for clusters that nothing uses.
        skips_update = epoch == self.plan.epoch_count and config.views == "clean"
        if clusters is None:
            del metrics["subclass_loss"], metrics["kmeans_loss"]
        elif epoch % config.update_interval == 0 and not skips_update:
            metrics |= self._update_clusters(clusters, epoch)
        for accumulator in self.accumulators.values():
            accumulator.zero_()
        return metrics

    def compute_accuracies(self) -> dict[str, float]:
        """Return the trained classifiers' top-1 and top-5 accuracies on the validation photos."""
        photos = self.sampler.validation_indices
        if not len(photos):
            return {}
        labels = self.sampler.labels[photos]
        targets = torch.tensor(labels, device=self.group.device)
        ranks = torch.zeros_like(targets)  # the number of species that outscore the true one
        for indices, pixels in self.loader.iterate_clean_views(photos):
            logits, _ = self.model.classifiers(self.model.network(pixels))
            is_not_higher = logits <= logits.gather(1, targets[indices, None])  # false for NaN
            ranks[indices] = (~is_not_higher).sum(dim=1)
        ranks = self.group.reduce_sum(ranks)
        return {
            f"{prefix}top{k}": float(np.average(ranks.numpy(force=True) < k, weights=weights))
            for prefix, weights in (("", None), ("macro_", compute_balanced_weights(labels)))
            for k in (1, 5)
        }

    def to_tensors(self, *, is_finished: bool) -> dict[str, Tensor]:
        """Return the state without the frozen weights. Every rank must call this."""
        tensors = self._get_trained_state() | self.sampler.to_tensors()
        if is_finished:
            return tensors
        sums = {name: self.group.reduce_sum(part) for name, part in self.accumulators.items()}
        return tensors | sums | self.optimizers.to_tensors()

    def load_tensors(self, tensors: dict[str, Tensor]) -> None:
        for name, tensor in self._get_trained_state().items():
            tensor.copy_(tensors[name])
        self.optimizers.load_tensors(tensors)
        for name, accumulator in self.accumulators.items():
            if name in tensors and self.group.is_main:
                accumulator.copy_(tensors[name])

    def _get_trained_state(self) -> dict[str, Tensor]:
        frozen_names = {name for name, p in self.model.named_parameters() if not p.requires_grad}
        return {name: t for name, t in self.model.state_dict().items() if name not in frozen_names}

    def _update_clusters(self, clusters: SubclassClusters, epoch: int) -> dict[str, int]:
        """Cluster the epoch's views or the clean views, and return the counts of empty clusters."""
        photos = self.sampler.sample_photos
        if "bank" in self.accumulators:
            bank = self.accumulators["bank"][:-1]
        else:
            photos = np.unique(photos)
            bank = torch.zeros(len(photos), clusters.bank_width, device=self.group.device)
            for indices, pixels in self.loader.iterate_clean_views(photos):
                bank[indices] = clusters.to_bank_rows(self.model.network(pixels))
        bank = self.group.reduce_sum(bank)
        _, empty_counts = clusters.update(bank, photos, self.group, epoch=epoch)
        return {f"empty_k{k}": int(empty_counts[k - 1]) for k in CLUSTER_COUNTS[1:]}
