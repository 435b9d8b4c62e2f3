"""Convert a torch network to the fastest ONNX graph that reproduces its output."""

import logging
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from timm.layers import Mlp
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from tepal.backbones.onnx.engine import INPUT_NAME, OnnxEngine
from tepal.backbones.onnx.int8_vit import build_int8_graph
from tepal.backbones.registry import PretrainedBackbone, VitLayout
from tepal.backbones.sources import is_open_clip
from tepal.backbones.spec import Backbone, NetworkSpec, enable_vit_features
from tepal.backbones.torch.checkpoint_loader import load_checkpoint_network
from tepal.backbones.torch.engine import Embedder
from tepal.backbones.torch.open_clip_loader import load_open_clip_network
from tepal.backbones.torch.timm_loader import load_timm_network
from tepal.utils.errors import summarize_error
from tepal.utils.logging import logger
from tepal.utils.stored_files import Tensors

MIN_COSINE_SIMILARITY = 0.99  # between the outputs of a graph and of torch
MAX_GRAPH_BYTES = 2_000_000_000  # protobuf's limit
_ACTIVATIONS: dict[str, Any] = {"GELU": "gelu", "GELUTanh": "gelu_tanh", "QuickGELU": "quick_gelu"}


def prepare_with_torch(
    source: str | Path,
    weights_file: Path | None,
    size: int | None,
    entry: PretrainedBackbone | None,
) -> Backbone:
    """Load and convert the network of `source`. A registry `entry` overrides its config."""
    if entry and (checkpoint := entry.checkpoint):
        size = size or entry.size
        spec, network = load_checkpoint_network(source, checkpoint, weights_file, size)
    else:
        load_network = load_open_clip_network if is_open_clip(source) else load_timm_network
        spec, network = load_network(source, weights_file, size or (entry.size if entry else None))
    if entry:
        mean, std = entry.normalization or (spec.mean, spec.std)
        spec = replace(spec, licence=entry.licence, mean=mean, std=std)
    if weights_file:
        spec = replace(spec, name=f"{spec.name} with {weights_file.name}", licence="unknown")
    if type(network) is VisionTransformer:
        spec = enable_vit_features(spec, _get_weights(network))
    return convert_network(spec, network)


def convert_network(spec: NetworkSpec, network: nn.Module) -> Backbone:
    """Return `network`, which must be on the CPU, with an int8 graph, a float32 graph or none."""
    weights, embedder = _get_weights(network), Embedder(spec, network).eval()
    images = _create_test_images(spec.size)
    with torch.inference_mode():
        expected = embedder(torch.from_numpy(images))
    if not expected.isfinite().all():
        raise ValueError("its output is not finite")

    def is_accurate(graph: bytes) -> bool:
        # The covariance of noise has little signal, so its rows would overstate the error.
        similarities = _compute_similarities(graph, images, expected)[: len(spec.feature_weights)]
        return bool(similarities.min() > MIN_COSINE_SIMILARITY)

    layout, parameter_count = get_vit_layout(network), _count_parameters(weights)
    if layout and parameter_count < MAX_GRAPH_BYTES:
        if is_accurate(graph := build_int8_graph(spec, layout, weights)):
            return Backbone.from_weights(spec, weights, lambda: graph, is_int8=True)
        logger.info("%s loses too much accuracy in int8, so it will run in float32.", spec.name)
    try:
        if 4 * parameter_count > MAX_GRAPH_BYTES:
            raise ValueError("it is too large for one ONNX file")
        if not is_accurate(graph := _export_float32_graph(spec, embedder)):
            raise ValueError("its ONNX graph gives different vectors")
    except Exception as error:  # the exporter's errors share no base class
        logger.info("On the CPU, %s will run through torch: %s.", spec.name, summarize_error(error))
        return Backbone.from_weights(spec, weights, lambda: None)
    return Backbone.from_weights(spec, weights, lambda: graph)


def build_prefix_graph(spec: NetworkSpec, network: Any, block_count: int) -> bytes | None:
    """Return an int8 graph of a ViT's first `block_count` blocks, or None if none is accurate."""
    layout, weights = get_vit_layout(network), _get_weights(network)
    if not layout or _count_parameters(weights) >= MAX_GRAPH_BYTES:
        return None
    graph = build_int8_graph(spec, layout, weights, block_count=block_count)
    images = _create_test_images(spec.size)
    with torch.inference_mode():
        tokens = Embedder(spec, network).embed_patches(torch.from_numpy(images))
        tokens = network.blocks[:block_count](tokens)
    similarities = _compute_similarities(graph, images, tokens - tokens.mean(dim=2, keepdim=True))
    return graph if similarities.mean() > MIN_COSINE_SIMILARITY else None


def get_vit_layout(network: Any) -> VitLayout | None:
    """Return the layout of `network`, or None if the int8 graph does not support its layers."""
    if type(network) is not VisionTransformer or network.pos_embed is None:
        return None
    block: Any = network.blocks[0]
    if type(block) is not Block or type(block.mlp) is not Mlp:
        return None
    extra_norms = [block.attn.q_norm, block.attn.norm, block.mlp.norm, network.patch_embed.norm]
    activation = _ACTIVATIONS.get(type(block.mlp.act).__name__)
    if (
        network.global_pool not in ("token", "avg")
        or network.pool_include_prefix
        or getattr(block.attn, "gate", None) is not None
        or not all(isinstance(norm, nn.Identity) for norm in extra_norms)
        or not isinstance(block.norm1, nn.LayerNorm)
        or not activation
    ):
        return None
    return VitLayout(
        head_count=block.attn.num_heads,
        norm_epsilon=block.norm1.eps,
        activation=activation,
        pooling="class" if network.global_pool == "token" else "patches",
    )


def _get_weights(network: nn.Module) -> Tensors:
    return {name: tensor.numpy() for name, tensor in network.state_dict().items()}


def _count_parameters(weights: Tensors) -> int:
    return sum(tensor.size for tensor in weights.values())


def _compute_similarities(graph: bytes, images: NDArray[np.uint8], expected: Tensor) -> Tensor:
    """Return the cosines of the graph's last rows with `expected`, averaged over `images`."""
    actual = torch.from_numpy(OnnxEngine(graph).run(images))[:, -expected.shape[1] :]
    return torch.cosine_similarity(actual, expected, dim=2).mean(0)


class _UnbatchedEmbedder(nn.Module):
    def __init__(self, embedder: Embedder) -> None:
        super().__init__()
        self.embedder = embedder

    def forward(self, pixels: Tensor) -> Tensor:
        return self.embedder(pixels[None].float())[0]


def _export_float32_graph(spec: NetworkSpec, embedder: Embedder) -> bytes:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    pixels = torch.zeros((spec.size, spec.size, 3), dtype=torch.uint8)
    with warnings.catch_warnings(action="ignore"):
        module = _UnbatchedEmbedder(embedder).eval()
        program = torch.onnx.export(module, (pixels,), input_names=[INPUT_NAME], verbose=False)
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # its stack traces hold absolute paths
    return bytes(program.model_proto.SerializeToString())


def _create_test_images(size: int) -> NDArray[np.uint8]:
    """Return four images of colour noise at different scales, for comparing engines."""
    rng = np.random.default_rng(0)
    noises = [rng.integers(0, 256, (side, side, 3), np.uint8) for side in (4, 8, 16, 32)]
    return np.stack([np.asarray(Image.fromarray(noise).resize((size, size))) for noise in noises])
