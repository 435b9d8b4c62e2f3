"""Reduce a photo's features to the code that K-means clusters, with an autoencoder or PCA."""

from itertools import pairwise

import torch
from torch import Tensor, nn

# The widths of the encoder's layers for ViT-H, by the width of the code (FGDCC paper, III-E)
PAPER_WIDTHS = {256: (1280, 1024, 768, 512, 256), 384: (1280, 1024, 768, 384)}


def compute_layer_widths(feature_width: int, paper_code_width: int) -> list[int]:
    """Return the paper's layer widths, scaled to an input of `feature_width`."""
    widths = PAPER_WIDTHS[paper_code_width]
    return [max(round(width * feature_width / widths[0]), 2) for width in widths]


class Autoencoder(nn.Module):
    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.encoder, self.decoder = _build_mlp(widths), _build_mlp(widths[::-1])

    def forward(self, features: Tensor) -> Tensor:
        return self.encoder(features)


class Pca(nn.Module):
    def __init__(self, feature_width: int, code_width: int) -> None:
        super().__init__()
        self.centre = nn.Buffer(torch.zeros(feature_width))
        self.axes = nn.Buffer(torch.zeros(feature_width, code_width))

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.centre) @ self.axes

    def refit(self, features: Tensor, centroids: Tensor) -> Tensor:
        """Fit the axes to `features`, and return `centroids` in the new coordinates."""
        centroid_features = centroids @ self.axes.T + self.centre
        self.centre.copy_(features.mean(dim=0))
        covariance = torch.cov(features.T, correction=0).cpu().double()
        variances, axes = torch.linalg.eigh(covariance)
        axes *= variances > 1e-6 * variances[-1]  # with few photos, the others are rounding noise
        self.axes.copy_(axes[:, -self.axes.shape[1] :])
        return self.forward(centroid_features)


def _build_mlp(widths: list[int]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for input_width, output_width in pairwise(widths):
        layers += [nn.Linear(input_width, output_width), nn.GELU()]
    return nn.Sequential(*layers[:-1], nn.LayerNorm(widths[-1], elementwise_affine=False))
