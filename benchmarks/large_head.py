"""Time one epoch of the paper preset at the size of Pl@ntNet-300K, without the backbone.

    python benchmarks/large_head.py

245,899 generated vectors of ViT-H's width, in 1,081 species, replace the backbone's output.
The classifiers, the autoencoder, the clusters, the optimisers and the checkpoint are the real ones.
"""

import resource
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import timm
import torch
from long_tail import generate_vectors
from reporting import print_header, print_row
from step import create_paper_trainer

from tepal.methods.fgdcc.checkpoint import Checkpoint, RunDirectory
from tepal.methods.fgdcc.network import scale_features

PHOTO_COUNT, WIDTH = 245_899, 1280


@contextmanager
def print_duration(title):
    start = time.perf_counter()
    yield
    print_row(title, f"{time.perf_counter() - start:.1f} s")


def main():
    vectors, labels = generate_vectors(PHOTO_COUNT, WIDTH, np.random.default_rng(0))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    unused_vit = timm.create_model("vit_huge_patch14_gap_224", depth=1, num_classes=0)
    settings = {"micro_batch": 96, "train_size": 32, "randaugment": 0.0, "warmup": 0.0}
    print_header("Work", "Time")
    with print_duration("The first clustering"):
        trainer = create_paper_trainer(unused_vit, torch.device("cpu"), labels, vectors, **settings)
    trainer.model.network.forward = lambda features, drop_path_scales: features
    steps = range(trainer.loader.steps_per_epoch)
    with print_duration(f"{len(steps):,} steps"):
        for step, [batch] in enumerate(trainer.loader.iterate_steps(steps)):
            batch_vectors = torch.from_numpy(vectors[batch.photo_indices.numpy()])
            features = scale_features(batch_vectors, trainer.config)
            trainer.run_step(step, [batch._replace(pixels=features)])
    checkpoint = Checkpoint(len(steps), [], trainer.to_tensors(is_finished=False))
    with tempfile.TemporaryDirectory() as directory, print_duration("A checkpoint"):
        RunDirectory(Path(directory), {}).write_checkpoint(checkpoint, trainer.step_count)
    with print_duration("The epoch's end"):
        metrics = trainer.finish_epoch(1)
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"\nPeak memory {peak_gb:.1f} GB; {metrics}")


if __name__ == "__main__":
    main()
