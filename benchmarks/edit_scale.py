"""Measure the time and peak memory of `info` and `edit` on a model of 1,081 species.

    python benchmarks/edit_scale.py [PHOTO_COUNT...]

The vectors are generated, as in frozen_scale.py. `train` reads them from the cache, and is the cost
of correcting a model without `edit` if the photos are already embedded.
"""

import sys
from contextlib import chdir
from tempfile import TemporaryDirectory

from frozen_scale import generate_dataset
from records import write_csv
from reporting import print_header, print_row
from timing import TEPAL_COMMAND, measure_command, set_cache_directory

import tepal


def measure_commands(photo_count):
    with TemporaryDirectory() as directory, chdir(directory):
        set_cache_directory(f"{directory}/cache")
        generate_dataset(photo_count)
        arguments = "train labels.csv -o model --backbone dinov2-small".split()
        usages = [measure_command(*TEPAL_COMMAND, *arguments)]
        names = [species.name for species in tepal.info("model").species]
        rows = [(name, f"plant {i}", f"Olim nomen{i}a") for i, name in enumerate(names)]
        write_csv("names.csv", rows, ["species", "common_name", "synonyms"])
        edit = "edit", "model", "-o", "edited"
        for arguments in (
            ("info", "model"),
            (*edit, "--names", "names.csv"),
            (
                *edit,
                f"--rename={names[0]}={names[1]}",
                f"--remove-species={names[2]}",
                "--remove-photo=train/1080/0.jpg",
            ),
        ):
            usages.append(measure_command(*TEPAL_COMMAND, *arguments))
    print_row(f"{photo_count:,}", *usages)


if __name__ == "__main__":
    print_header("Photos", "`train`", "`info`", "`edit --names`", "`edit`: merge and remove")
    for photo_count in sys.argv[1:] or (10_000,):
        measure_commands(int(photo_count))
