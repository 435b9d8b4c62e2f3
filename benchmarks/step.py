"""Time a training step of FGDCC as published, of plain timm and of Tepal, with the peak memory.

    python benchmarks/step.py [--network NAME] [--batch N] [--photos DIRECTORY] [--only NAME...]

On a GPU the defaults are the paper's: ViT-H/14, 224 pixels, batch 96, 1,081 species. On a CPU they
are ViT-S/14 and batch 16. Weights are random, so nothing is downloaded. With --photos it also times
whole steps from JPEG files, with the paper's augmentation, against timm's loader.

The variants run in turn, each in a new process. On a CPU the peak memory is that of the process.
"""

import argparse
import itertools
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
import timm
import torch
from baseline_trainers import PublishedTrainer, TimmTrainer
from PIL import Image

from tepal.backbones.device import select_device
from tepal.backbones.spec import NetworkSpec
from tepal.heads.fitter import HeadConfig
from tepal.images.decoding import decode_verified_photo, hash_content
from tepal.images.files import find_photos
from tepal.methods.fgdcc.augmentation import compute_decode_size
from tepal.methods.fgdcc.config import PAPER_PRESET, FgdccConfig
from tepal.methods.fgdcc.distributed import ProcessGroup
from tepal.methods.fgdcc.initialization import FrozenStart, create_trainer
from tepal.methods.fgdcc.loader import BatchLoader
from tepal.methods.fgdcc.network import TrainableVit
from tepal.methods.fgdcc.plan import create_plan
from tepal.methods.fgdcc.sampler import Sampler
from tepal.utils.parallel import count_cores

SPECIES_COUNT, IMAGE_SIZE = 1081, 224
MEAN, STD = timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD
# A variant is a baseline's class, or Tepal's changes to the paper preset.
MEMORY_VARIANTS = {
    "as published": PublishedTrainer,
    "timm": TimmTrainer,
    "Tepal": {},
    "Tepal, no sub-classes": {"subclasses": "off"},
    "Tepal, not compiled": {"compile": False},
    "Tepal, for 24 GB": {"activation_checkpointing": True, "micro_batch": 24},
    "Tepal, least memory": {"activation_checkpointing": True, "micro_batch": 8},
}
FILE_VARIANTS = {"timm from files": TimmTrainer, "Tepal from files": {}}


class PhotoDataset(torch.utils.data.Dataset):
    """timm's `create_loader` sets the attribute `transform`."""

    def __init__(self, paths):
        self.paths = paths

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.transform(Image.open(self.paths[index]).convert("RGB")), index % SPECIES_COUNT


def create_pixel_reader(paths, size):
    """Return a function that decodes one of `paths` on every call, or without them gives noise."""
    if not paths:
        return lambda index: np.random.default_rng(index).integers(0, 256, (size, size, 3), "u1")
    files = [(path, hash_content(path.read_bytes())) for path in paths]
    return lambda index: decode_verified_photo(*files[index % len(files)], size)


def create_paper_trainer(vit, device, labels, vectors, paths=None, **settings):
    """Return a trainer of `vit` with the paper preset, changed by `settings`."""
    config = FgdccConfig.from_settings(PAPER_PRESET | settings)
    spec = NetworkSpec(
        name="", licence="", architecture="", arguments={}, size=IMAGE_SIZE, mean=MEAN, std=STD
    )
    plan = create_plan(
        config, vit, sample_count=len(labels), device=device, photo_size=None, float32=False
    )
    decode_size = compute_decode_size(config.augmentation, plan.train_size)
    loader = BatchLoader(
        read_pixels=create_pixel_reader(paths, decode_size),
        sampler=Sampler.create_uniform(labels, np.arange(0), config.sampling),
        feature_width=vit.embed_dim,
        config=config,
        plan=plan,
        group=ProcessGroup(device),
        seed=0,
    )
    network = TrainableVit(spec, vit, config, plan, is_cpu=device.type == "cpu", float32=True)
    start = FrozenStart.create(vectors, HeadConfig(), config.subclasses)
    return create_trainer(network, loader, start, {})


def iterate_tepal_steps(settings, options, device, paths):
    pooling = {"global_pool": "avg", "fc_norm": False}
    with device:
        vit = timm.create_model(options.network, img_size=IMAGE_SIZE, num_classes=0, **pooling)
    labels = np.arange(10 * SPECIES_COUNT) % SPECIES_COUNT
    vectors = np.random.default_rng(0).normal(0, vit.embed_dim**-0.5, (len(labels), vit.embed_dim))
    paths, settings = paths and paths[: len(labels)], {"batch": options.batch} | settings
    trainer = create_paper_trainer(vit, device, labels, vectors, paths, **settings)
    batches = trainer.loader.iterate_steps(range(trainer.step_count if paths else 1))
    for step, micro_batches in enumerate(batches if paths else itertools.cycle(list(batches))):
        yield trainer.run_step(step, micro_batches)


def iterate_baseline_steps(trainer_class, options, device, paths):
    use_bfloat16 = device.type == "cuda" or torch.cpu._is_avx512_bf16_supported()
    trainer = trainer_class(options.network, IMAGE_SIZE, SPECIES_COUNT, device, use_bfloat16)
    if paths:
        loader = timm.data.create_loader(
            PhotoDataset(paths * (1 + 2 * options.steps * options.batch // len(paths))),
            (3, IMAGE_SIZE, IMAGE_SIZE),
            options.batch,
            is_training=True,
            auto_augment="rand-m9-mstd0.5-inc1",
            re_prob=0.25,
            re_mode="pixel",
            num_workers=min(count_cores(), 16),
            device=device,
            pin_memory=device.type == "cuda",
        )
        if sys.platform == "linux":  # workers then start without importing torch again
            loader.loader.multiprocessing_context = "fork"
    else:
        images = torch.randn(options.batch, 3, IMAGE_SIZE, IMAGE_SIZE, device=device)
        loader = [(images, torch.randint(SPECIES_COUNT, (options.batch,), device=device))]
    while True:
        for images, labels in loader:
            yield trainer.run_step(images, labels)


def measure_variant(name, options):
    """Return the seconds per step, the peak bytes, and the seconds of set-up and warm-up."""
    device, variant = torch.device(options.device), (MEMORY_VARIANTS | FILE_VARIANTS)[name]
    paths = sorted(find_photos(options.photos)) if name in FILE_VARIANTS else None
    iterate_steps = iterate_tepal_steps if isinstance(variant, dict) else iterate_baseline_steps
    steps = iterate_steps(variant, options, device, paths)

    def time_steps(step_count):
        start = time.perf_counter()
        list(itertools.islice(steps, step_count))
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter() - start

    warmup_seconds, seconds = time_steps(options.steps // 4 + 1), time_steps(options.steps)
    steps.close()
    if device.type == "cuda":
        peak_bytes = torch.cuda.max_memory_reserved(device)
    else:
        peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak_bytes *= 1 if sys.platform == "darwin" else 1024
    return seconds / options.steps, peak_bytes, warmup_seconds


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=select_device, default="auto")
    is_gpu = parser.parse_known_args()[0].device != "cpu"
    network = "vit_huge_patch14_gap_224" if is_gpu else "vit_small_patch14_dinov2"
    parser.add_argument("--network", default=network)
    parser.add_argument("--batch", type=int, default=96 if is_gpu else 16)
    parser.add_argument("--steps", type=int, default=40 if is_gpu else 4)
    parser.add_argument("--rounds", type=int, default=1 if is_gpu else 3)
    parser.add_argument("--photos", type=Path)
    parser.add_argument("--only", nargs="+", choices=[*MEMORY_VARIANTS, *FILE_VARIANTS])
    return parser.parse_args()


def main():
    options = parse_options()
    names = options.only or [*MEMORY_VARIANTS, *(FILE_VARIANTS if options.photos else ())]
    context = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
    context.set_forkserver_preload(["baseline_trainers"])  # imports torch and timm once
    measurements = {name: [] for name in names}
    for name in names * options.rounds:
        with ProcessPoolExecutor(1, context) as executor:
            try:
                measurements[name].append(executor.submit(measure_variant, name, options).result())
            except torch.OutOfMemoryError:
                measurements[name].append((np.nan,) * 3)
        print(name, measurements[name][-1], file=sys.stderr)
    print(f"{options.network}, batch {options.batch}, on {options.device}\n")
    print("| | Step | Photos a second | Peak memory | Set-up and warm-up |\n|---|---|---|---|---|")
    for name, rounds in measurements.items():
        seconds, peak_bytes, warmup_seconds = map(median, zip(*rounds, strict=True))
        speed = f"{1000 * seconds:,.1f} ms | {options.batch / seconds:,.1f}"
        print(f"| {name} | {speed} | {peak_bytes / 1e9:.1f} GB | {warmup_seconds:.0f} s |")


if __name__ == "__main__":
    main()
