"""Measure the time and peak memory of `--method fisher` on generated photos of 1,081 species.

    python benchmarks/fisher_scale.py [default:PHOTOS | narrow:PHOTOS ...]

With default settings, 300,000 photos take hours. `narrow` extracts few descriptors, but keeps every
cost that grows with the photo count: its vectors are as wide as the signatures held in memory.
"""

import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from long_tail import SPECIES_COUNT, sample_photo_counts
from PIL import Image
from reporting import print_header, print_row
from timing import TEPAL_COMMAND, measure_command, set_cache_directory

CONFIGS = {
    "default": "",
    "narrow": 'descriptors = ["sift:pca"]\nsize = 48\ngaussians = 8\ncentre = false\n',
}
DEFAULT_RUNS = "default:3000", "default:30000", "narrow:30000", "narrow:300000"


def generate_photos(photo_count):
    """Write photos that are the sum of a species' random pattern and equally strong noise."""
    rng = np.random.default_rng(0)
    for species, count in enumerate(sample_photo_counts(photo_count, rng)):
        (directory := Path(f"photos/{species}")).mkdir(parents=True)
        photos = rng.integers(0, 128, (12, 12, 3)) + rng.integers(0, 128, (count, 12, 12, 3))
        for index, pixels in enumerate(photos.astype(np.uint8)):
            Image.fromarray(pixels).resize((48, 48)).save(directory / f"{index}.jpg")


def measure_run(config_name, photo_count):
    with TemporaryDirectory() as directory, chdir(directory):
        set_cache_directory(f"{directory}/cache")
        generate_photos(photo_count)
        Path("config.toml").write_text(CONFIGS[config_name])
        train_arguments = "train photos -o model --method fisher --config config.toml".split()
        train_usage = measure_command(*TEPAL_COMMAND, *train_arguments)
        commonest_species = f"photos/{SPECIES_COUNT - 1}"
        identify_usage = measure_command(*TEPAL_COMMAND, "identify", "model", commonest_species)
    print_row(config_name, f"{photo_count:,}", train_usage, identify_usage)


if __name__ == "__main__":
    print_header("Settings", "Photos", "`train`", "`identify`, the largest species")
    for run in sys.argv[1:] or DEFAULT_RUNS:
        config_name, photo_count = run.split(":")
        measure_run(config_name, int(photo_count))
