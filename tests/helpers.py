"""Shared test helpers: small random networks in timm's file layout, tables and commands.

torch and timm are imported on use, because the xdist controller also imports this module.
"""

import csv
import json

import numpy as np

from tepal.cli.app import app

TINY_VIT_ARGUMENTS = {"img_size": 56, "embed_dim": 64, "depth": 4, "num_heads": 2}
SMALL_FISHER_CONFIG = {
    "descriptors": ["opponent-sift:2", "colour:pca"],
    "size": 64,
    "patches": [16],
    "pca_width": 12,
    "latent_width": 8,
    "gaussians": 4,
    "samples": 3000,
}


def randomize_parameters(network, seed=0):
    """Randomize all parameters, so that a port that omits a scale or a bias fails its test."""
    import torch

    generator = torch.Generator().manual_seed(seed)
    for name, tensor in network.named_parameters():
        noise = torch.randn(tensor.shape, generator=generator)
        if name.endswith("gamma") or (tensor.ndim == 1 and name.endswith("weight")):
            tensor.data = 0.8 + 0.2 * noise
        elif tensor.ndim in (2, 4):
            tensor.data = noise / tensor[0].numel() ** 0.5
        else:
            tensor.data = 0.2 * noise
    return network.eval()


def save_network(directory, architecture, seed=0, **arguments):
    import timm
    from safetensors.torch import save_file

    network = timm.create_model(architecture, num_classes=0, **arguments)
    randomize_parameters(network, seed)
    directory.mkdir(parents=True, exist_ok=True)
    save_file(network.state_dict(), directory / "model.safetensors")
    size = arguments.get("img_size", 64)
    keys = ("mean", "std", "fixed_input_size", "first_conv", "classifier")
    config = {key: network.pretrained_cfg[key] for key in keys}
    config |= {"input_size": [3, size, size], "num_classes": 0, "license": "cc0-1.0"}
    description = {"architecture": architecture, "model_args": arguments, "pretrained_cfg": config}
    (directory / "config.json").write_text(json.dumps(description))
    return network


def save_vit(directory, seed=0):
    save_network(directory, "vit_small_patch14_dinov2", seed, **TINY_VIT_ARGUMENTS)
    return directory


def write_table(path, header, rows):
    """Write a CSV file whose column names are the words of `header`, and return `path`."""
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header.split(), *rows])
    return path


def read_csv(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def compute_cosines(first, second):
    norms = np.linalg.norm(first, axis=-1) * np.linalg.norm(second, axis=-1)
    return (first * second).sum(axis=-1) / norms


def run_command(*arguments):
    """Run a `tepal` command in this process, and let its exceptions propagate."""
    app(list(map(str, arguments)), standalone_mode=False)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}
