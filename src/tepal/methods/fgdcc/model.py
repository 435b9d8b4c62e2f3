"""All trained components as one module, which maps a batch to the losses of the FGDCC paper.

Subclasses are k-means clusters within a species. `quotas` are the species' samples per epoch.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tepal.methods.fgdcc.classifiers import Classifiers
from tepal.methods.fgdcc.clusters import SubclassClusters
from tepal.methods.fgdcc.loader import Batch
from tepal.methods.fgdcc.network import TrainableVit
from tepal.methods.fgdcc.reduction import Autoencoder
from tepal.utils.arrays import IndexArray

METRIC_NAMES = "train_top1", "species_loss", "subclass_loss", "reconstruction_loss", "kmeans_loss"


class FgdccModel(nn.Module):
    """The names of the submodules, parameters and buffers are part of the checkpoint format."""

    def __init__(
        self,
        network: TrainableVit,
        classifiers: Classifiers,
        subclasses: SubclassClusters | None,
        quotas: IndexArray,
    ) -> None:
        super().__init__()
        self.config, self.network = network.config, network
        self.classifiers, self.subclasses = classifiers, subclasses
        # Logit adjustment (Menon et al., 2021): the prior accounts for the species' frequencies,
        # so the classifiers do not learn a bias against rare species.
        log_prior = np.log(quotas / quotas.mean()) * self.config.sampling.adjust_logits
        self.log_prior = nn.Buffer(torch.tensor(log_prior).float(), persistent=False)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the loss and the `METRIC_NAMES`, summed over photos, and the memory bank's rows.

        The autoencoder's input is detached, so the loss is that of Eq. 6 for the backbone and the
        classifiers, and that of Eq. 5 for the autoencoder.
        """
        config, labels, clusters = self.config, batch.labels, self.subclasses
        features = self.network(batch.pixels, batch.drop_path_scales)
        logits, subclass_logits = self.classifiers(
            features * batch.keep_masks[:, 0] / (1 - config.regularization.dropout),
            labels if config.subclasses.route == "true" else None,
        )
        smoothing = config.regularization.label_smoothing
        loss = species_loss = functional.cross_entropy(  # Eq. 6, first term
            logits + self.log_prior, labels, reduction="sum", label_smoothing=smoothing
        )
        subclass_loss = reconstruction_loss = kmeans_loss = logits.new_zeros(())
        bank_rows = None
        if clusters is not None:
            inputs = bank_rows = features = features.detach()
            if isinstance(clusters.reduction, Autoencoder):
                inputs = features * batch.keep_masks[:, 1] / (1 - config.autoencoder.input_dropout)
            codes = clusters.reduction(inputs)
            targets = clusters.find_targets(codes.detach(), labels, batch.photo_indices)
            k_losses = -subclass_logits.log_softmax(dim=2).gather(2, targets[:, :, None])[:, :, 0]
            k_losses = k_losses.masked_fill(~clusters.cluster_count_mask[labels], torch.inf)
            min_losses, best_k = k_losses.min(dim=1)
            subclass_loss = min_losses.sum()  # Eq. 6, second term, at the best K (Section III-B)
            centroids = clusters.centroids[labels, best_k, targets.gather(1, best_k[:, None])[:, 0]]
            kmeans_loss = (codes - centroids).square().sum()  # Eq. 5, the penalty
            loss = loss + subclass_loss
            if isinstance(clusters.reduction, Autoencoder):
                # Eq. 4, summed over features as the penalty is. The penalty would outweigh a mean,
                # and all codes would collapse to one point.
                is_l2 = config.autoencoder.loss == "l2"
                compute_loss = functional.mse_loss if is_l2 else functional.smooth_l1_loss
                reconstruction = clusters.reduction.decoder(codes)
                reconstruction_loss = compute_loss(reconstruction, features, reduction="sum")
                penalty = config.autoencoder.kmeans_weight / 2 * kmeans_loss
                loss, bank_rows = loss + reconstruction_loss + penalty, codes.detach()
        correct_count = (logits.argmax(dim=1) == labels).sum().float()
        metrics = [correct_count, species_loss, subclass_loss, reconstruction_loss, kmeans_loss]
        return loss, torch.stack(metrics).detach(), bank_rows
