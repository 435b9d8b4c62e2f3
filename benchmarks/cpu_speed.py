"""Compare the CPU speed of Tepal with that of the baselines, in one run.

    python benchmarks/cpu_speed.py DATA [train files network identify] [--short]

The implementations run in turn, and each figure is the median of its rounds. --short takes fewer
photos and rounds, and about five minutes on two cores without VNNI. The network benchmark needs
OpenVINO, from the `benchmarks` extra.
"""

import argparse
import compileall
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path

import baseline
import numpy as np
from baseline_engines import create_engine_runners
from large_photos import create_mosaic_jpeg
from records import read_split, write_csv
from reporting import print_header, print_speedup
from timing import (
    BASELINE_COMMAND,
    FAST_OPTIONS,
    TEPAL_COMMAND,
    run_on_cpu,
    set_cache_directory,
    time_implementations,
)

import tepal
from tepal.features.cache import EmbeddingCache
from tepal.images.decoding import decode_photo
from tepal.utils.parallel import count_cores


def format_seconds(seconds):
    return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.0f} s"


def format_rate(photo_count, seconds):
    return f"{photo_count / seconds:.3g}/s"


class SpeedBenchmarks:
    """The benchmarks, which share a model trained on a few flower photos."""

    def __init__(self, data_directory, work_directory, is_short):
        self.data_directory, self.work_directory = data_directory, work_directory
        self.is_short = is_short
        self.full_table = data_directory / "flowers102/official.csv"
        records = read_split(self.full_table, "train")[:200]
        rows = [(record.path.resolve(), record.species, "train") for record in records]
        self.small_table = write_csv(work_directory / "small.csv", rows)
        self.model_path = work_directory / "model"
        self.leaf_paths = sorted(data_directory.glob("imageclef2013/test/*.jpg"))

    @cached_property
    def model(self):
        return tepal.load(self.train_model(), device="cpu")

    def train_model(self):
        """Return the shared model's path, after training it unless a benchmark already has."""
        if not self.model_path.exists():
            self.run_with_cold_cache(*self.get_train_command(self.small_table, self.model_path))
        return self.model_path

    def get_train_command(self, table, model_path):
        return *TEPAL_COMMAND, "train", table, "-o", model_path, *FAST_OPTIONS

    def reset_cache(self):
        set_cache_directory(tempfile.mkdtemp(dir=self.work_directory))

    def run_with_cold_cache(self, *command):
        self.reset_cache()
        run_on_cpu(*command)

    def embed_with_cold_cache(self, model, paths):
        self.reset_cache()
        model.encoder.cache = EmbeddingCache("benchmark")
        model.embed(paths)

    def measure_embedding(self):
        network = baseline.load_network()
        flower_paths = [record.path for record in read_split(self.full_table, "test")]
        runs = (self.leaf_paths[:40], 7), (flower_paths[::5][:400], 5)
        for paths, round_count in [(self.leaf_paths[:40], 3)] if self.is_short else runs:
            implementations = {
                "timm": partial(baseline.embed_files, network, paths),
                "Tepal": partial(self.embed_with_cold_cache, self.model, paths),
            }
            durations = time_implementations(implementations, round_count)
            title = f"{len(paths)} JPEG files to vectors, `Model.embed`"
            print_speedup(title, durations, partial(format_rate, len(paths)))

    def measure_network(self):
        photo_count, round_count = (12, 3) if self.is_short else (96, 15)
        paths = self.leaf_paths[:photo_count]
        pixels = np.stack([decode_photo(path.read_bytes(), 224) for path in paths])
        implementations = create_engine_runners(pixels, self.work_directory)
        engine = self.model.encoder.engine
        with ThreadPoolExecutor(count_cores()) as pool:
            implementations["Tepal"] = lambda: list(pool.map(engine.run, pixels[:, None]))
            durations = time_implementations(implementations, round_count)
        print_speedup("The network alone", durations, partial(format_rate, len(pixels)))

    def measure_training(self):
        runs = (self.small_table, 200, 3), (self.full_table, 2040, 1)
        for table, size, round_count in runs[:1] if self.is_short else runs:
            is_shared = table == self.small_table  # the other benchmarks reuse these two models
            model_path = self.model_path if is_shared else self.work_directory / "large-model"
            command = self.get_train_command(table, model_path)
            baseline_command = *BASELINE_COMMAND, "train", table, model_path.with_suffix(".npz")
            implementations = {
                "timm + scikit-learn": partial(self.run_with_cold_cache, *baseline_command),
                "Tepal": partial(self.run_with_cold_cache, *command),
                "warm": partial(run_on_cpu, *command),
            }
            durations = time_implementations(implementations, round_count)
            warm_durations = {"the cold run": durations["Tepal"], "Tepal": durations.pop("warm")}
            title = f"`tepal train`, {size:,} photos"
            print_speedup(f"{title}, cold cache", durations, format_seconds)
            print_speedup(f"{title}, warm cache", warm_durations, format_seconds)

    def measure_identification(self):
        model_path, baseline_path = self.train_model(), self.model_path.with_suffix(".npz")
        if not baseline_path.exists():
            run_on_cpu(*BASELINE_COMMAND, "train", self.small_table, baseline_path)
        large_path = self.work_directory / "large.jpg"
        large_path.write_bytes(create_mosaic_jpeg(self.data_directory))
        commands = {
            "timm": (*BASELINE_COMMAND, "identify", baseline_path),
            "Tepal": (*TEPAL_COMMAND, "identify", model_path),
        }
        for path, size in (self.leaf_paths[0], "small"), (large_path, "12-megapixel"):
            implementations = {
                name: partial(self.run_with_cold_cache, *command, path)
                for name, command in commands.items()
            }
            durations = time_implementations(implementations, 3 if self.is_short else 5)
            print_speedup(f"`tepal identify`, one {size} photo", durations, format_seconds)


BENCHMARKS = {
    "train": SpeedBenchmarks.measure_training,
    "files": SpeedBenchmarks.measure_embedding,
    "network": SpeedBenchmarks.measure_network,
    "identify": SpeedBenchmarks.measure_identification,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("benchmarks", nargs="*", choices=BENCHMARKS)
    parser.add_argument("--short", action="store_true")
    options = parser.parse_args()
    # As pip does, and did for the peers. An editable install may have no bytecode.
    compileall.compile_dir(Path(tepal.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as directory:
        benchmarks = SpeedBenchmarks(options.data_directory, Path(directory), options.short)
        print_header("Work", "Peer", "Tepal", "Faster by")
        for name in options.benchmarks or BENCHMARKS:
            BENCHMARKS[name](benchmarks)
