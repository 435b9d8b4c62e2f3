"""Time `tepal train --method fgdcc` from a cold cache, and timm's embedding of the same photos.

python benchmarks/fine_tuning.py SOURCE
"""

import subprocess
import sys
import tempfile
import time

import baseline
from timing import TEPAL_COMMAND, set_cache_directory

import tepal
from tepal.datasets.source import read_source

if __name__ == "__main__":
    source = sys.argv[1]
    with tempfile.TemporaryDirectory() as directory:
        set_cache_directory(f"{directory}/cache")
        model_path, start = f"{directory}/model", time.perf_counter()
        arguments = "train", source, "-o", model_path, "--method", "fgdcc", "--device", "cpu"
        subprocess.run([*TEPAL_COMMAND, *arguments], stdout=sys.stderr, check=True)
        seconds = time.perf_counter() - start
        result = tepal.evaluate(tepal.load(model_path, device="cpu"), source)
    print(f"Tepal: {seconds:.0f} s; macro top-1 {result.macro_top1:.2%}, ECE {result.ece:.3f}")

    paths, network = [record.path for record in read_source(source)], baseline.load_network()
    start = time.perf_counter()
    baseline.embed_files(network, paths)
    print(f"timm, embedding all {len(paths):,} photos: {time.perf_counter() - start:.0f} s")
