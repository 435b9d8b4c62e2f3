"""Compare the rate of embedding JPEG files on a GPU with that of timm's loader and eager mode.

    python benchmarks/gpu_embedding.py DIRECTORY ARCHITECTURE...

Weights are random, and both sides use float16. Files repeat, so Tepal's cache is only written.
"""

import itertools
import sys
import time
from pathlib import Path

import timm
import torch
from reporting import print_header, print_row
from step import IMAGE_SIZE, MEAN, STD, PhotoDataset

from tepal.backbones.encoder import BackboneEncoder
from tepal.backbones.spec import Backbone, NetworkSpec, select_intermediate_features
from tepal.images.files import find_photos
from tepal.utils.parallel import count_cores

PHOTO_COUNT, WARM_UP_COUNT, BASELINE_BATCH_SIZE = 16_000, 512, 64


def create_timm_embedder(network, device):
    network = network.to(device).eval()

    @torch.inference_mode()
    def embed_files(paths):
        worker_count = min(count_cores(), 16)
        loader = timm.data.create_loader(
            PhotoDataset(paths),
            (3, IMAGE_SIZE, IMAGE_SIZE),
            BASELINE_BATCH_SIZE,
            num_workers=worker_count,
            device=device,
        )
        loader.loader.multiprocessing_context = "fork"
        loader.loader.pin_memory = device.type == "cuda"
        with torch.autocast(device.type, torch.float16):
            return torch.cat([network(photos) for photos, _ in loader]).cpu()

    return embed_files


def create_tepal_embedder(architecture, network, device):
    spec = NetworkSpec(
        name=architecture,
        licence="",
        architecture=architecture,
        arguments={"img_size": IMAGE_SIZE},
        size=IMAGE_SIZE,
        mean=MEAN,
        std=STD,
        intermediate_features=select_intermediate_features(
            len(network.blocks), has_class_token=network.has_class_token
        ),
    )
    weights = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    backbone = Backbone.from_weights(spec, weights, lambda: None)
    encoder = BackboneEncoder(backbone, device=str(device))
    encoder.cache.get = lambda *_: None
    return lambda paths: [result.vector.shape for result in encoder.encode_files(paths)]


def measure_rate(embed_files, paths):
    embed_files(paths[:WARM_UP_COUNT])
    start = time.perf_counter()
    return len(embed_files(paths)) / (time.perf_counter() - start)


def compare_rates(directory, architectures, device):
    paths = list(itertools.islice(itertools.cycle(sorted(find_photos(directory))), PHOTO_COUNT))
    print_header("Network", "timm", "Tepal", "Ratio")
    for architecture in architectures:
        network = timm.create_model(architecture, img_size=IMAGE_SIZE, num_classes=0)
        rate = measure_rate(create_tepal_embedder(architecture, network, device), paths)
        baseline_rate = measure_rate(create_timm_embedder(network, device), paths)
        speedup = rate / baseline_rate
        print_row(architecture, f"{baseline_rate:,.0f}", f"{rate:,.0f}", f"{speedup:.2f}×")


if __name__ == "__main__":
    compare_rates(Path(sys.argv[1]), sys.argv[2:], torch.device("cuda"))
