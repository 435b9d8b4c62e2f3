"""The two optimisers and their schedules (FGDCC paper, Section III-E)."""

import math
from collections import defaultdict

import torch
from torch import Tensor, nn
from torch.optim import AdamW

from tepal.methods.fgdcc.config import OptimizerConfig
from tepal.methods.fgdcc.model import FgdccModel

AUTOENCODER_MAX_GRADIENT_NORM = 1.0


def compute_schedule(config: OptimizerConfig, progress: float) -> tuple[float, float]:
    """Return the learning rate's factor and the weight decay at a `progress` from 0 to 1."""

    def anneal_cosine(start: float, end: float, fraction: float) -> float:
        return end + (start - end) * (1 + math.cos(math.pi * fraction)) / 2

    warmup = config.warmup_fraction
    if progress < warmup:
        factor = config.initial_lr_factor + (1 - config.initial_lr_factor) * progress / warmup
    else:
        factor = anneal_cosine(1, config.final_lr_factor, (progress - warmup) / (1 - warmup))
    return factor, anneal_cosine(config.initial_weight_decay, config.final_weight_decay, progress)


class Optimizers:
    """One AdamW for the backbone and the classifiers, and one for the autoencoder, if any."""

    def __init__(self, model: FgdccModel) -> None:
        self.config, network = model.config.optimizer, model.network
        self.parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        last_layer = len(network.embedder.network.blocks) + 1
        groups: dict[tuple[float, bool], list[Tensor]] = defaultdict(list)
        autoencoder_parameters = []
        for name, parameter in self.parameters.items():
            if name.startswith("subclasses."):  # the clustering module
                autoencoder_parameters.append(parameter)
                continue
            factor = self.config.head_lr_factor
            if name.startswith("network."):
                layer = network.get_layer_index(name.removeprefix("network.embedder.network."))
                factor = self.config.layer_decay ** (last_layer - layer)
            has_decay = name.endswith("weight") and parameter.ndim > 1
            groups[factor * network.plan.learning_rate, has_decay].append(parameter)
        parameter_groups = [
            {"params": parameters, "peak_lr": peak_lr, "has_decay": has_decay}
            for (peak_lr, has_decay), parameters in groups.items()
        ]
        self.main = AdamW(parameter_groups, fused=True)
        self.max_gradient_norms = {self.main: self.config.max_gradient_norm}
        if autoencoder_parameters:
            learning_rate = model.config.autoencoder.learning_rate
            optimizer = AdamW(autoencoder_parameters, learning_rate, fused=True)
            self.max_gradient_norms[optimizer] = AUTOENCODER_MAX_GRADIENT_NORM

    def step(self, progress: float) -> None:
        lr_factor, weight_decay = compute_schedule(self.config, progress)
        for group in self.main.param_groups:
            group["lr"] = lr_factor * group["peak_lr"]
            group["weight_decay"] = weight_decay * group["has_decay"]
        for optimizer, max_norm in self.max_gradient_norms.items():
            if max_norm:
                nn.utils.clip_grad_norm_(_list_parameters(optimizer), max_norm)
            optimizer.step()
            optimizer.zero_grad()

    def to_tensors(self) -> dict[str, Tensor]:
        """Return the moments and the step counts, under the names of their parameters."""
        return {
            f"{key}/{name}": tensor
            for optimizer in self.max_gradient_norms
            for name, parameter in self.parameters.items()
            for key, tensor in optimizer.state.get(parameter, {}).items()
        }

    @torch.no_grad()
    def load_tensors(self, tensors: dict[str, Tensor]) -> None:
        names = {parameter: name for name, parameter in self.parameters.items()}
        for optimizer in self.max_gradient_norms:
            for parameter in _list_parameters(optimizer):
                if f"step/{names[parameter]}" in tensors:
                    optimizer.state[parameter] = {
                        key: tensors[f"{key}/{names[parameter]}"].to(parameter.device, copy=True)
                        for key in ("step", "exp_avg", "exp_avg_sq")
                    }


def _list_parameters(optimizer: AdamW) -> list[nn.Parameter]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]
