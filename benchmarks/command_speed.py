"""Time every command from a cold cache, on a small input and on one ten times as large.

    python benchmarks/command_speed.py DATA [--photos COUNT] [--only REGEX]

COUNT is the size of the large input, up to 1,000. `--only` selects commands by title; those that
read a model or a survey need `train` or `survey` too.
"""

import argparse
import re
import shutil
import sys
import threading
from collections import defaultdict
from contextlib import chdir
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory

from large_photos import create_large_photos
from PIL import Image, ImageOps
from records import write_csv
from reporting import print_header, print_row
from timing import (
    BASELINE_COMMAND,
    FAST_OPTIONS,
    TEPAL_COMMAND,
    measure_command,
    set_cache_directory,
)

from tepal.datasets.source import read_source

SCALES = 1, 10
IDENTIFY_BYTES_PROGRAM = """import sys, pathlib, tepal
paths = pathlib.Path(sys.argv[2]).iterdir()
tepal.load(sys.argv[1]).identify(path.read_bytes() for path in paths)"""


class SilentRequestHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def write_inputs(scale, records, large_photos, port):
    """Write the photos and tables for `scale` to the current directory, which `port` serves."""
    Path(f"photos{scale}").mkdir()
    photos = [
        (shutil.copy(record.path, f"photos{scale}/{index}.jpg"), record.species)
        for index, record in enumerate(records[:: 10 // scale])
    ]
    write_csv(f"train{scale}.csv", [(path, species, "train") for path, species in photos])
    Path(f"mirrored-photos{scale}").mkdir()
    for path, _ in photos:  # `evaluate` leaves out the training photos themselves
        ImageOps.mirror(Image.open(path)).save(f"mirrored-{path}")
    rows = [(f"mirrored-{path}", species, "test") for path, species in photos]
    write_csv(f"test{scale}.csv", rows)
    links = [(f"http://127.0.0.1:{port}/{path}", species, "") for path, species in photos[::10]]
    write_csv(f"links{scale}.csv", links)
    for kind, content in large_photos.items():
        (directory := Path(f"{kind}{scale}")).mkdir()
        for index in range(len(photos) // 10):
            path = directory / f"{index}.{'heic' if 'HEIC' in kind else 'jpg'}"
            # A unique trailing `free` box gives each file its own cache key.
            path.write_bytes(content + b"\0\0\0\x10free" + b"%8d" % index)


def iterate_commands(scale, large_photo_kinds):
    """Yield each title, Tepal's command, and the baseline's command or None."""
    table, photos = f"train{scale}.csv", f"photos{scale}"
    train = *TEPAL_COMMAND, "train", table, "--force", "-o"  # the initial models have other species
    identify = *TEPAL_COMMAND, "identify", "model"
    baseline_identify = *BASELINE_COMMAND, "identify", "baseline.npz"

    baseline = *BASELINE_COMMAND, "train", table, "baseline.npz"
    yield "`train`", (*train, "model", *FAST_OPTIONS), baseline
    yield "`train --method fisher`", (*train, "fisher", "--method", "fisher"), baseline
    yield "`train --method fgdcc`", (*train, f"fgdcc{scale}", "--method", "fgdcc"), baseline
    yield "`add`", (*TEPAL_COMMAND, "add", "initial", table, "-o", "added"), baseline
    yield "`check`", (*TEPAL_COMMAND, "check", table), baseline
    compare = *TEPAL_COMMAND, "compare", table, "frozen", "sift:pca", "--seeds", 1
    yield "`compare`, two runs", compare, None

    baseline = *baseline_identify, photos
    yield "`identify`", (*identify, photos), baseline
    yield "`identify --together --why`", (*identify, photos, "--together", "--why"), baseline
    yield "`identify`, `fisher`", (*TEPAL_COMMAND, "identify", "fisher", photos), baseline
    identify_bytes = sys.executable, "-c", IDENTIFY_BYTES_PROGRAM, "model", photos
    yield "`Model.identify`, bytes", identify_bytes, baseline
    evaluate = *TEPAL_COMMAND, "evaluate", "model", f"test{scale}.csv", "--report", "report"
    yield "`evaluate --report`", evaluate, baseline
    yield "`embed`", (*TEPAL_COMMAND, "embed", "model", photos, "-o", f"{photos}.npz"), baseline
    survey = f"survey{scale}"
    yield "`survey`", (*TEPAL_COMMAND, "survey", "model", photos, "-o", survey), baseline
    yield "`records`, XLSX", (*TEPAL_COMMAND, "records", survey, "-o", f"{survey}.xlsx"), None

    yield "`info`", (*TEPAL_COMMAND, "info", "model"), None
    edit = *TEPAL_COMMAND, "edit", "model", "-o", f"edited{scale}"
    yield "`edit --remove-photo`", (*edit, "--remove-photo", f"{photos}/0.jpg"), None
    yield "`export`", (*TEPAL_COMMAND, "export", "model", "-o", "model.onnx"), None
    yield "`export --app`", (*TEPAL_COMMAND, "export", "model", "--app", "app"), None

    for kind in large_photo_kinds:
        title, directory = f"`identify`, 12 megapixels: {kind}", f"{kind}{scale}"
        yield title, (*identify, directory), (*baseline_identify, directory)
    paths = sorted(Path(photos).iterdir())[:scale]
    yield "`identify --pictures`", (*identify, *paths, "--pictures", "pictures"), None
    fetch = *TEPAL_COMMAND, "fetch", f"links{scale}.csv", "-o", f"fetched{scale}", "--allow-private"
    yield "`fetch`", fetch, None


def measure_with_cold_cache(command):
    with TemporaryDirectory() as directory:
        set_cache_directory(directory)
        return measure_command(*command)


def train_initial_models(records):
    """Train the models that the commands need, which also fills Numba's cache for `fisher`."""
    table = write_csv("initial.csv", [(record.path, record.species, "train") for record in records])
    measure_with_cold_cache((*TEPAL_COMMAND, "train", table, "-o", "initial", *FAST_OPTIONS))
    measure_with_cold_cache((*TEPAL_COMMAND, "train", table, "-o", "fisher", "--method", "fisher"))
    measure_with_cold_cache((*BASELINE_COMMAND, "train", table, "baseline.npz"))
    shutil.copytree("initial", "model")


def measure_commands(data_directory, photo_count, title_pattern, port):
    """Return, by title, the resource usage of Tepal and of the baseline at each scale."""
    tree_records = read_source(data_directory / "trees/labels.csv")
    records = [*read_source(data_directory / "imageclef2013"), *tree_records]
    records = [records[index * len(records) // photo_count] for index in range(photo_count)]
    large_photos = create_large_photos(data_directory)
    for scale in SCALES:
        write_inputs(scale, records, large_photos, port)
    train_initial_models(tree_records[-48:])
    measurements, measure_baseline = defaultdict(list), cache(measure_with_cold_cache)
    for scale in SCALES:
        for title, command, baseline_command in iterate_commands(scale, large_photos):
            if re.search(title_pattern, title):
                baseline_usage = baseline_command and measure_baseline(baseline_command)
                measurements[title].append((measure_with_cold_cache(command), baseline_usage))
    return measurements


def print_measurements(measurements):
    print_header("Work", "Small", "Large", "Growth", "Peer, small", "Peer, large", "Faster by")
    for title, usages in measurements.items():
        (small, baseline_small), (large, baseline_large) = usages
        baseline_cells = "", "", ""
        if baseline_small:
            speedups = (f"{baseline.seconds / usage.seconds:.1f}×" for usage, baseline in usages)
            baseline_cells = baseline_small, baseline_large, ", ".join(speedups)
        print_row(title, small, large, f"{large.seconds / small.seconds:.1f}×", *baseline_cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=lambda text: Path(text).resolve())
    parser.add_argument("--photos", type=int, default=1000, metavar="COUNT")
    parser.add_argument("--only", default="", metavar="REGEX")
    options = parser.parse_args()
    with TemporaryDirectory() as work_directory, chdir(work_directory):
        handler = partial(SilentRequestHandler, directory=work_directory)
        server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        arguments = options.data_directory, options.photos, options.only, server.server_port
        print_measurements(measure_commands(*arguments))
