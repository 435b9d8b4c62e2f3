"""A Vision Transformer whose last blocks, or all of them, are trained: f_θ in the paper."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from timm.layers import Attention
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from tepal.backbones.onnx.engine import OnnxEngine
from tepal.backbones.schema import IntermediateFeature
from tepal.backbones.spec import Backbone, NetworkSpec, concatenate_features
from tepal.backbones.torch.conversion import build_prefix_graph, convert_network, get_vit_layout
from tepal.backbones.torch.engine import Embedder
from tepal.methods.fgdcc.blocks import run_block, select_branch_photos
from tepal.methods.fgdcc.config import FgdccConfig
from tepal.methods.fgdcc.plan import TrainingPlan
from tepal.utils.errors import TepalError
from tepal.utils.parallel import count_cores, map_ordered


def load_vit(backbone: Backbone) -> Any:
    vit = Embedder.from_backbone(backbone).network
    if type(vit) is not VisionTransformer or any(
        type(block) is not Block or type(block.attn) is not Attention for block in vit.blocks
    ):
        raise TepalError(
            f"fgdcc trains plain Vision Transformers, and {backbone.spec.name} is not one. "
            "Use another backbone, or the method frozen."
        )
    return vit


def enable_mean_pooling(spec: NetworkSpec, vit: Any) -> Backbone:
    """Make `vit` output only the mean of its patch tokens, and return it as a backbone."""
    fc_norm = isinstance(vit.norm, nn.Identity)
    arguments = spec.arguments | {"global_pool": "avg", "fc_norm": fc_norm}
    vit.global_pool, vit.attn_pool = "avg", None
    return convert_network(
        replace(spec, arguments=arguments, intermediate_features=(), covariance=None), vit
    )


def scale_features(vectors: Tensor, config: FgdccConfig) -> Tensor:
    """Map unit `vectors` to the input of the classifiers and the autoencoder, with an RMS of 1."""
    features = vectors * vectors.shape[1] ** 0.5
    if config.features == "patches":
        return nn.functional.layer_norm(features, features.shape[1:])
    return features


class TrainableVit(nn.Module):
    """On a CPU, ONNX Runtime runs the frozen blocks in int8, unless `float32` is set."""

    def __init__(
        self,
        spec: NetworkSpec,
        vit: Any,
        config: FgdccConfig,
        plan: TrainingPlan,
        *,
        is_cpu: bool,
        float32: bool,
    ) -> None:
        super().__init__()
        if plan.train_size != spec.size:
            vit.set_input_size((plan.train_size, plan.train_size))
            arguments = spec.arguments | {"img_size": plan.train_size}
            spec = replace(spec, size=plan.train_size, arguments=arguments)
        # Gradients train the first-order features. Only a refitted head reads the covariance.
        self.covariance = spec.covariance if config.final_head == "refit" else None
        spec = replace(spec, covariance=None)
        self.spec, self.config, self.plan = spec, config, plan
        self.embedder = Embedder(spec, vit).eval()  # all randomness comes with the batch
        self.feature_weights = nn.Buffer(torch.tensor(spec.feature_weights), persistent=False)
        self.frozen_depth = depth = len(vit.blocks) - plan.block_count
        for name, parameter in vit.named_parameters():
            parameter.requires_grad_(not depth or self.get_layer_index(name) > depth)
        graph = build_prefix_graph(spec, vit, depth) if depth and is_cpu and not float32 else None
        self.frozen_engine = OnnxEngine(graph) if graph else None
        self.pools_class_token = vit.global_pool == "token" and bool(get_vit_layout(vit))
        for block in vit.blocks if is_cpu else ():
            block.attn.fused_attn = False  # on a CPU, the fused kernel's gradient is far slower
        self.train_block = torch.compile(run_block, dynamic=False) if plan.compile else run_block

    def get_layer_index(self, parameter_name: str) -> int:
        """Return 0 before the blocks, `i + 1` in block `i`, and the depth plus 1 after them."""
        module, *submodules = parameter_name.split(".")
        if module == "blocks":
            return int(submodules[0]) + 1
        return len(self.embedder.network.blocks) + 1 if module in ("norm", "fc_norm") else 0

    def forward(self, pixels: Tensor, drop_path_scales: Tensor | None = None) -> Tensor:
        """Return the features of `pixels`. The arguments are those of a `Batch`."""
        embedder, blocks = self.embedder, self.embedder.network.blocks
        device_type = "cuda" if pixels.is_cuda else "cpu"
        selections = {}
        if drop_path_scales is not None and self.plan.drop_path:
            by_trained_block = select_branch_photos(drop_path_scales, pixels.device)
            selections = dict(enumerate(by_trained_block, start=self.frozen_depth))
        with torch.autocast(device_type, torch.bfloat16, self.plan.use_bfloat16):
            if self.frozen_engine:
                tokens, intermediates = self._run_frozen_blocks(self.frozen_engine, pixels)
            else:
                tokens, intermediates = embedder.embed_patches(pixels), {}
            for index in range(self.frozen_depth if self.frozen_engine else 0, len(blocks)):
                intermediates |= embedder.extract_intermediate_features(tokens, index)
                class_token_only = self.pools_class_token and index == len(blocks) - 1
                inputs = blocks[index], tokens, selections.get(index, ()), class_token_only
                if not torch.is_grad_enabled():  # irregular batch sizes, not worth compiling for
                    tokens = run_block(*inputs)
                elif self.config.performance.activation_checkpointing:
                    tokens = checkpoint(self.train_block, *inputs, use_reentrant=False)
                else:
                    tokens = self.train_block(*inputs)
            parts = embedder.stack_features(tokens, intermediates)
        return scale_features(
            concatenate_features(parts.float(), self.feature_weights), self.config
        )

    def to_backbone(self) -> Backbone:
        return convert_network(
            replace(self.spec, covariance=self.covariance), self.embedder.network.cpu()
        )

    def _run_frozen_blocks(
        self, engine: OnnxEngine, pixels: Tensor
    ) -> tuple[Tensor, dict[IntermediateFeature, Tensor]]:
        """Return the tokens after the frozen blocks, and the intermediate features within them."""
        outputs = map_ordered(
            engine.run,
            pixels.numpy()[:, None],
            worker_count=count_cores(),
            prefetch_count=len(pixels),
        )
        rows = torch.from_numpy(np.concatenate(list(outputs)))
        features = [f for f in self.spec.intermediate_features if f.block_count < self.frozen_depth]
        return rows[:, len(features) :], {feature: rows[:, i] for i, feature in enumerate(features)}
