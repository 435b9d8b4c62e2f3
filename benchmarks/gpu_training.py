"""Train on the GPU, then evaluate and identify on both the GPU and the CPU.

python benchmarks/gpu_training.py SOURCE [OPTIONS OF tepal train]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from records import read_split
from timing import FAST_OPTIONS, TEPAL_COMMAND

import tepal

MIN_AGREEMENT = 0.9  # the fraction of equal first candidates; the engines differ on near ties


def check_training(source, options, device="cuda"):
    with tempfile.TemporaryDirectory() as directory:
        path, start = Path(directory, "model"), time.perf_counter()
        command = [
            *TEPAL_COMMAND,
            "train",
            source,
            "-o",
            path,
            "--device",
            device,
            *FAST_OPTIONS,
            *options,
        ]
        subprocess.run(command, check=True)
        seconds = time.perf_counter() - start
        models = [tepal.load(path, device=name) for name in (device, "cpu")]
        photos = [record.path for record in read_split(source, "test")]
        scores = [tepal.evaluate(model, source).macro_top1 for model in models]
        cosines = np.vecdot(*(model.embed(photos) for model in models))
        gpu_species, cpu_species = (
            np.array([result.candidates[0].species for result in model.identify(photos)])
            for model in models
        )
    agreement = (gpu_species == cpu_species).mean()
    print(f"Trained in {seconds:.0f} s. Fine-tuned: {models[0].parts.settings.get('fine_tuned')}.")
    for model, score in zip(models, scores, strict=True):
        print(f"Macro top-1 with {model.encoder.engine_name}: {score:.1%}")
    print(f"Equal first candidates: {agreement:.1%} of {len(photos)} photos")
    print(f"Cosine between the engines: mean {cosines.mean():.4f}, minimum {cosines.min():.4f}")
    if agreement < MIN_AGREEMENT:
        sys.exit(f"The agreement is under {MIN_AGREEMENT:.0%}.")


if __name__ == "__main__":
    check_training(sys.argv[1], sys.argv[2:])
