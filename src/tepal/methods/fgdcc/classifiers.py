"""The trainable classifiers: one for the species, and one for the subclasses of each species and K.

Subclasses are the K k-means clusters of a species, and a slot is a cluster's index among them.
The subclass classifiers are rows of one matrix, so a batch needs one product and one gather.
"""

import numpy as np
import torch
from torch import Tensor, nn

from tepal.heads.kmeans import MAX_SUBCLASSES
from tepal.heads.subclass_head import SubclassHead, build_subclass_slots, logsumexp_subclasses
from tepal.heads.subclasses import ClusterCountMask


class Classifiers(nn.Module):
    """`mask` selects the K of each species that have a subclass classifier; None selects none.

    If `is_product`, all subclasses share one softmax, and a species' probability is their sum.
    """

    def __init__(
        self, species_count: int, width: int, mask: ClusterCountMask | None, *, is_product: bool
    ) -> None:
        super().__init__()
        self.species = nn.Linear(width, species_count)
        self.subclasses: nn.Linear | None = None
        self.is_product = is_product
        if mask is None:
            return
        slot_mask = np.tri(MAX_SUBCLASSES, dtype=bool)  # (K, slots)
        has_row = mask[:, :, None] & slot_mask
        # For each species, K and slot: the row in `self.subclasses`, or -1
        row_indices = np.where(has_row, has_row.cumsum().reshape(has_row.shape) - 1, -1)
        self.subclass_species = np.repeat(np.arange(species_count), has_row.sum(axis=(1, 2)))
        self.subclasses = nn.Linear(width, len(self.subclass_species))
        self.row_indices, self.slot_mask, self.subclass_slots = (
            nn.Buffer(torch.tensor(table), persistent=False)
            for table in (row_indices, slot_mask, build_subclass_slots(self.subclass_species))
        )

    def forward(
        self, features: Tensor, labels: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Return the species logits, and subclass logits with shape (photos, K, slots).

        The subclasses are those of `labels`, or else of the predicted species (FGDCC paper, Eq. 6).
        """
        logits = self.species(features)
        if self.subclasses is None:
            return logits, None
        offsets = self.subclasses(features)
        if self.is_product:  # the species logit is common to its subclasses, so it factors out
            logits = logits + logsumexp_subclasses(offsets, self.subclass_slots)
        rows = self.row_indices[logits.argmax(dim=1) if labels is None else labels]
        subclass_logits = offsets.gather(1, rows.clamp(min=0).flatten(1)).view(rows.shape)
        # A K for which the predicted species has no classifier gets uniform logits.
        return logits, (subclass_logits * (rows >= 0)).masked_fill(~self.slot_mask, -torch.inf)

    @torch.no_grad()
    def load_head(self, head: SubclassHead, *, temperature: float) -> None:
        """Copy the weights of `head`, rescaled from inputs of unit norm to inputs of unit RMS."""
        divisor = self.species.in_features**0.5 * temperature
        self.species.weight.copy_(torch.tensor(head.species_weights / divisor))
        self.species.bias.zero_()
        bias = self.species.bias
        if self.subclasses is not None and self.is_product:
            self.subclasses.weight.copy_(torch.tensor(head.subclass_offsets / divisor))
            bias = self.subclasses.bias
        bias.copy_(torch.tensor(head.subclass_bias / temperature))

    def to_head(self, *, fold_centring: bool) -> SubclassHead:
        """Return the head for unit vectors, with a LayerNorm's centring if `fold_centring`."""

        def to_arrays(layer: nn.Linear) -> tuple[np.ndarray, np.ndarray]:
            weight = layer.weight - fold_centring * layer.weight.mean(dim=1, keepdim=True)
            weight = layer.in_features**0.5 * weight
            return weight.numpy(force=True), layer.bias.numpy(force=True).copy()

        weights, bias = to_arrays(self.species)
        species, offsets = np.arange(len(bias)), np.zeros_like(weights)
        if self.subclasses is not None and self.is_product:
            offsets, subclass_bias = to_arrays(self.subclasses)
            species = self.subclass_species
            bias = bias[species] + subclass_bias
        return SubclassHead(weights, offsets, bias, species, build_subclass_slots(species))
