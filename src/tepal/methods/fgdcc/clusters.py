"""The subclass targets of training: k-means clusters within each species (FGDCC paper, Eq. 7).

It clusters codes (reduced features) of augmented photos, or of unaugmented ones (clean views).
"""

import numpy as np
import torch
from torch import Tensor, nn

from tepal.datasets.labels import group_by_label
from tepal.heads.kmeans import (
    CLUSTER_COUNTS,
    MAX_SUBCLASSES,
    cluster_species,
    fill_empty_clusters,
    find_nearest_centroids,
)
from tepal.heads.subclasses import select_cluster_counts
from tepal.methods.fgdcc.config import SubclassConfig
from tepal.methods.fgdcc.distributed import ProcessGroup
from tepal.methods.fgdcc.reduction import Autoencoder, Pca, compute_layer_widths
from tepal.utils.arrays import IndexArray
from tepal.utils.parallel import count_cores


class SubclassClusters(nn.Module):
    """The clusters of each species for each K. They are fitted to a memory bank of the photos."""

    def __init__(
        self, config: SubclassConfig, labels: IndexArray, *, width: int, penalty: float, seed: int
    ) -> None:
        super().__init__()
        self.config, self.labels, self.penalty, self.seed = config, labels, penalty, seed
        layer_widths = compute_layer_widths(width, config.code_width)
        code_width = width if config.reduction == "none" else layer_widths[-1]
        self.reduction: nn.Module = nn.Identity()
        self.bank_width = width  # PCA is refitted in each update, so it needs the features
        if config.reduction == "autoencoder":
            self.reduction, self.bank_width = Autoencoder(layer_widths), code_width
        elif config.reduction == "pca":
            self.reduction = Pca(width, code_width)
        shape = int(labels.max()) + 1, MAX_SUBCLASSES  # (species, K)
        self.centroids = nn.Buffer(torch.zeros(*shape, MAX_SUBCLASSES, code_width))
        self.cluster_count_mask = nn.Buffer(torch.zeros(shape, dtype=torch.bool))  # the K in use
        # The cluster of each photo's clean view, for each K
        self.assignments = nn.Buffer(torch.zeros(len(labels), MAX_SUBCLASSES, dtype=torch.long))
        self.cluster_counts = nn.Buffer(torch.tensor(CLUSTER_COUNTS), persistent=False)

    def to_bank_rows(self, features: Tensor) -> Tensor:
        return self.reduction(features) if self.config.reduction == "autoencoder" else features

    def find_targets(self, codes: Tensor, labels: Tensor, photos: Tensor) -> Tensor:
        """Return each photo's cluster within its true species, with shape (photos, K)."""
        if self.config.views == "clean":
            return self.assignments[photos]
        centroids = self.centroids[labels]
        return find_nearest_centroids(codes[:, None], centroids, self.cluster_counts)[:, :, 0]

    def update(
        self, bank: Tensor, photos: IndexArray, group: ProcessGroup, *, epoch: int
    ) -> tuple[IndexArray, IndexArray]:
        """Cluster `bank`, which has a row for each of `photos`, with a warm start after `epoch` 0.

        Return the rows' clusters with shape (rows, K), and the number of empty clusters for each K.
        """
        result = group.broadcast_result(lambda: self._run_kmeans(bank, photos, epoch))
        for buffer in self.buffers():
            group.broadcast_tensor(buffer)
        return result

    @torch.no_grad()
    def _run_kmeans(
        self, bank: Tensor, photos: IndexArray, epoch: int
    ) -> tuple[IndexArray, IndexArray]:
        if isinstance(self.reduction, Pca):
            self.centroids.copy_(self.reduction.refit(bank, self.centroids))
            bank = self.reduction(bank)
        codes, species_rows = bank.numpy(force=True), group_by_label(self.labels[photos])
        centroids, empty_counts = None, np.zeros(self.cluster_count_mask.shape, np.intp)
        if epoch:
            centroids = self.centroids.numpy(force=True).copy()
            rng = np.random.default_rng([self.seed, 3, epoch])
            for species, rows in enumerate(species_rows):
                empty_counts[species] = fill_empty_clusters(codes[rows], centroids[species], rng)
        empty_counts *= self.cluster_count_mask.numpy(force=True)
        clusters = cluster_species(
            codes,
            species_rows,
            seed=self.seed,
            initial_centroids=centroids,
            worker_count=count_cores(),
        )
        self.centroids.copy_(torch.from_numpy(clusters.centroids))
        if self.config.views == "clean":
            self.assignments[photos] = torch.from_numpy(clusters.labels).to(self.assignments.device)
        # A product head has one softmax over all species' subclasses, so its K cannot change.
        if not epoch or self.config.head == "hierarchical":
            criterion = self.config.criterion
            mask = select_cluster_counts(codes, species_rows, clusters, criterion, self.penalty)
            self.cluster_count_mask.copy_(torch.from_numpy(mask))
        return clusters.labels, empty_counts.sum(axis=0)
