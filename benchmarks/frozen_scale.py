"""Measure the commands' time and peak memory on 30,000 and 300,000 photos of 1,081 species.

    python benchmarks/frozen_scale.py [PHOTO_COUNT...]

Embedding that many photos takes an hour, so generated vectors are cached under the hashes of small
placeholder files. Everything but decoding and the network is real.
"""

import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from long_tail import SUBCLASS_COUNT, sample_photo_counts
from PIL import Image
from records import write_csv
from reporting import print_header, print_row
from timing import TEPAL_COMMAND, measure_command, set_cache_directory

from tepal.backbones.encoder import BackboneEncoder
from tepal.backbones.preparation import prepare_backbone
from tepal.images.decoding import hash_content
from tepal.images.duplicates import THUMBNAIL_BYTES
from tepal.images.pictures import create_picture

WIDTH = 3456  # of DINOv2-S's vectors
COMMANDS = {
    "`train`": "train labels.csv -o model",
    "`add`, 1% more": "add model more.csv -o added",
    "`identify --csv`": "identify model train --csv",
    "`evaluate --report`, a tenth as many": "evaluate model labels.csv --report report",
    "`check`": "check labels.csv",
    "`export`": "export model -o model.onnx",
}


def generate_dataset(photo_count):
    """Write a long tail to the current directory. Each species has subclasses and a location."""
    rng = np.random.default_rng(0)
    cache = BackboneEncoder(prepare_backbone("dinov2-small"), device="cpu").cache
    train_counts = sample_photo_counts(photo_count, rng)
    scales = np.arange(1, WIDTH + 1) ** -0.5
    noise_image = Image.fromarray(rng.integers(0, 256, (24, 24, 3), np.uint8)).resize((224, 224))
    picture = create_picture(np.asarray(noise_image), 1)
    tables = {"labels.csv": [], "more.csv": []}
    for label, train_count in enumerate(train_counts):
        means = rng.normal(size=WIDTH) + 2 * rng.normal(size=(SUBCLASS_COUNT, WIDTH))
        species, centre = f"Genus{chr(97 + label % 26)} species{label}a", rng.uniform(-50, 50, 2)
        for subset, table, split, count in (
            ("train", "labels.csv", "train", train_count),
            ("test", "labels.csv", "test", 1 + train_count // 10),
            ("more", "more.csv", "", train_count // 100),
        ):
            Path(f"{subset}/{label}").mkdir(parents=True)
            subclasses = rng.integers(SUBCLASS_COUNT, size=count)
            vectors = (means[subclasses] + 6 * rng.normal(size=(count, WIDTH))) * scales
            for index, vector in enumerate(vectors):
                Path(path := f"{subset}/{label}/{index}.jpg").write_text(path)
                file_hash = hash_content(path.encode())
                cache.put(file_hash, vector / np.linalg.norm(vector), rng.bytes(THUMBNAIL_BYTES))
                cache.put_picture(file_hash, picture)
                observation, coordinates = f"{subset}{index // 2}", rng.normal(centre, 5)
                tables[table].append((path, species, split, observation, *coordinates))
    for table, rows in tables.items():
        write_csv(table, rows, "path species split observation lat lon".split())


def measure_commands(photo_count):
    with TemporaryDirectory() as directory, chdir(directory):
        set_cache_directory(f"{directory}/cache")
        generate_dataset(photo_count)
        usages = [measure_command(*TEPAL_COMMAND, *line.split()) for line in COMMANDS.values()]
        report_bytes = Path("report/index.html").stat().st_size
    print_row(f"{photo_count:,}", *usages, f"{report_bytes / 1e6:.0f} MB")


if __name__ == "__main__":
    print_header("Photos", *COMMANDS, "Report size")
    for photo_count in sys.argv[1:] or (30_000, 300_000):
        measure_commands(int(photo_count))
