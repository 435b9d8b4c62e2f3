"""Measure how many resized and recompressed copies of test photos `tepal check` finds.

python benchmarks/duplicate_recall.py DATA
"""

import math
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from records import read_split, write_csv
from reporting import print_header, print_row

import tepal

SOURCES = "flowers102/official.csv", "seedlings", "imageclef2013"
DEGRADATIONS = (1, 30), (0.5, 60), (0.3, 40)  # scale and JPEG quality
MAX_COPY_COUNT = 200


def measure_recall(paths, scale, quality, work_directory):
    original_by_copy = {}
    for index, path in enumerate(paths[:: math.ceil(len(paths) / MAX_COPY_COUNT)]):
        image, copy_path = Image.open(path), work_directory / f"{index}.jpg"
        image.resize([round(scale * side) for side in image.size]).save(copy_path, quality=quality)
        original_by_copy[str(copy_path)] = str(path)
    rows = [(path, "a") for path in (*original_by_copy, *paths)]
    table = write_csv(work_directory / "labels.csv", rows, ("path", "species"))
    groups = tepal.check(table, quick=True).duplicates
    duplicates = {photo: group.photos for group in groups for photo in group.photos}
    return np.mean([path in duplicates.get(copy, ()) for copy, path in original_by_copy.items()])


if __name__ == "__main__":
    columns = (f"{scale:.0%} size, quality {quality}" for scale, quality in DEGRADATIONS)
    print_header("Test photos of", *columns, "Sets of copies in the whole source")
    with tempfile.TemporaryDirectory() as directory:
        for name in SOURCES:
            source = Path(sys.argv[1], name).absolute()
            paths = [record.path for record in read_split(source, "test")]
            recalls = [
                f"{measure_recall(paths, scale, quality, Path(directory)):.1%}"
                for scale, quality in DEGRADATIONS
            ]
            print_row(name, *recalls, len(tepal.check(source, quick=True).duplicates))
