"""Run a backbone with torch: on a GPU, or in float32 as the reference for the fast paths."""

import threading
from typing import Any, Self

import numpy as np
import timm
import torch
from numpy.typing import NDArray
from safetensors.torch import load
from torch import Tensor, nn

from tepal.backbones.covariance import compute_unit_roots
from tepal.backbones.schema import IntermediateFeature
from tepal.backbones.spec import Backbone, NetworkSpec
from tepal.utils.errors import TepalError


class Embedder(nn.Module):
    """Maps (batch, size, size, 3) pixels to (batch, rows, width), as the int8 graph does."""

    mean: Tensor
    std: Tensor
    projection: Tensor
    output_indices: Tensor
    output_factors: Tensor

    def __init__(self, spec: NetworkSpec, network: nn.Module) -> None:
        super().__init__()
        self.intermediate_features = spec.intermediate_features
        self.network: Any = network
        self.register_buffer("mean", 255 * torch.tensor(spec.mean)[:, None, None])
        self.register_buffer("std", 255 * torch.tensor(spec.std)[:, None, None])
        self.has_covariance = spec.covariance is not None
        if spec.covariance:
            indices, factors = spec.covariance.build_output_layout()
            self.register_buffer("projection", torch.tensor(spec.covariance.projection))
            self.register_buffer("output_indices", torch.tensor(indices))
            self.register_buffer("output_factors", torch.tensor(factors))

    @classmethod
    def from_backbone(cls, backbone: Backbone) -> Self:
        spec = backbone.spec
        if not timm.is_model(spec.architecture):
            raise TepalError(f"This timm has no network {spec.architecture!r}. Upgrade timm.")
        network = timm.create_model(spec.architecture, num_classes=0, **spec.arguments)
        state = load(backbone.weights.read())
        missing_keys = network.state_dict().keys() - state.keys()
        if missing_keys and backbone.graph and backbone.graph_holds_blocks:
            from tepal.backbones.onnx.block_weights import read_block_weights

            blocks = read_block_weights(backbone.graph.read())
            state |= {key: torch.from_numpy(blocks.pop(key)) for key in missing_keys}
        network.load_state_dict(state)
        return cls(spec, network).eval()

    def forward(self, pixels: Tensor) -> Tensor:
        if not self.intermediate_features:
            return self.network(self._normalize_pixels(pixels)).flatten(1)[:, None]
        tokens = self.embed_patches(pixels)
        features: dict[IntermediateFeature, Tensor] = {}
        for index, block in enumerate(self.network.blocks):
            features |= self.extract_intermediate_features(tokens, index)
            block_input, tokens = tokens, block(tokens)
        rows = self.stack_features(tokens, features)
        if self.has_covariance:
            with torch.autocast(pixels.device.type, enabled=False):  # the iteration needs float32
                return torch.cat([rows.float(), self.pool_covariance(block_input.float())], dim=1)
        return rows

    def pool_covariance(self, tokens: Tensor) -> Tensor:
        """Return the rows of `PatchCovariance` for the last block's input `tokens`."""
        patches = tokens[:, self.network.num_prefix_tokens :]
        patches = nn.functional.layer_norm(patches, patches.shape[-1:], eps=1e-6) @ self.projection
        patches = patches - patches.mean(dim=1, keepdim=True)
        identity = torch.eye(patches.shape[2], device=patches.device)
        roots = compute_unit_roots(patches.mT @ patches, identity)
        return roots.flatten(1)[:, self.output_indices] * self.output_factors

    def embed_patches(self, pixels: Tensor) -> Tensor:
        """Return the tokens that enter a ViT's first block."""
        patches = self.network.patch_embed(self._normalize_pixels(pixels))
        return self.network.norm_pre(self.network._pos_embed(patches))

    def extract_intermediate_features(
        self, tokens: Tensor, block_count: int
    ) -> dict[IntermediateFeature, Tensor]:
        """Return the features that are read from `tokens`, the output of `block_count` blocks."""
        prefix_count, shape = self.network.num_prefix_tokens, tokens.shape[-1:]
        selected = {"class": tokens[:, :1], "patches": tokens[:, prefix_count:]}
        return {
            feature: nn.functional.layer_norm(selected[feature.token], shape, eps=1e-6).mean(1)
            for feature in self.intermediate_features
            if feature.block_count == block_count
        }

    def stack_features(self, tokens: Tensor, features: dict[IntermediateFeature, Tensor]) -> Tensor:
        """Stack the pooled `tokens` of the last block with the intermediate `features`."""
        output = self.network.forward_head(self.network.norm(tokens), pre_logits=True)
        return torch.stack([output, *(features[key] for key in self.intermediate_features)], dim=1)

    def _normalize_pixels(self, pixels: Tensor) -> Tensor:
        return (pixels.permute(0, 3, 1, 2) - self.mean) / self.std


class TorchEngine:
    def __init__(self, backbone: Backbone, device: str, *, float16: bool) -> None:
        self.device, self.float16 = torch.device(device), float16
        self.name = f"torch-{self.device.type}-{'float16' if float16 else 'float32'}"
        self.batch_size = 1 if self.device.type == "cpu" else 32
        self.embedder = Embedder.from_backbone(backbone).to(self.device)
        self.lock = threading.Lock()

    def run(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        # Every batch has the same shape: another shape may select kernels that round differently.
        padded = np.zeros((self.batch_size, *pixels.shape[1:]), np.uint8)
        padded[: len(pixels)] = pixels
        with self.lock, torch.inference_mode():
            batch = torch.from_numpy(padded).to(self.device)
            with torch.autocast(self.device.type, torch.float16, enabled=self.float16):
                features = self.embedder(batch).float()
            is_finite = features.isfinite().all(dim=(1, 2), keepdim=True)
            if self.float16 and not is_finite.all():  # float16 overflowed on these photos
                features = torch.where(is_finite, features, self.embedder(batch))
            return features[: len(pixels)].cpu().numpy()
