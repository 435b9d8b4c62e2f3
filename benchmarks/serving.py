"""Measure the server's throughput, its behaviour under mixed load, and the exported model.

    python benchmarks/serving.py DATA [rate load export] [--short]

The baselines are `Model.identify` and FastAPI with timm. Clients share the cores and use loopback.
--short trains on 100 photos and omits the run of 400 requests, so `rate` takes about a minute.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import numpy as np
import psutil
from large_photos import create_mosaic_jpeg
from PIL import Image
from records import read_split, write_records
from reporting import print_header, print_row
from timing import BASELINE_COMMAND, TEPAL_COMMAND, run_on_cpu, time_implementations

import tepal
from tepal.backbones.onnx.engine import onnxruntime  # this import disables its telemetry

THROUGHPUT_RUNS = (40, 1), (40, 8), (400, 8)  # request count and client count
SHORT_THROUGHPUT_RUNS = (24, 1), (24, 8)
SMALL_TABLE_NAME = "small.csv"
LOAD_CLIENT_COUNT, LOAD_SECONDS = 64, 120
PART_HEADER = b'--bound\r\nContent-Disposition: form-data; name="images"; filename="a.jpg"\r\n\r\n'
BASELINE_SERVER_COMMAND = sys.executable, Path(__file__).with_name("baseline_server.py")
SERVE_COMMAND = *TEPAL_COMMAND, "serve", "--port", "0", "--device", "cpu"


class Server(NamedTuple):
    address: str
    pid: int


@contextmanager
def run_server(*command):
    """Run `command`, whose first line of output ends with its URL, and yield the `Server`."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Server(urlsplit(process.stdout.readline().split()[-1]).netloc, process.pid)
        finally:
            process.terminate()


def post_photos(server, photos, *, chunked=False):
    """Send the file contents `photos` in one request, and return the response's status and body."""
    chunks = [chunk for photo in photos for chunk in (PART_HEADER, photo, b"\r\n")]
    chunks.append(b"--bound--\r\n")
    headers = {"Content-Type": "multipart/form-data; boundary=bound"}
    if not chunked:
        headers["Content-Length"] = sum(map(len, chunks))
    with closing(HTTPConnection(server.address, timeout=120)) as connection:
        connection.request("POST", "/v2/identify/all?no-reject=true", iter(chunks), headers)
        response = connection.getresponse()
        return response.status, response.read()


def post_concurrently(server, photos, client_count):
    with ThreadPoolExecutor(client_count) as pool:
        responses = pool.map(lambda photo: post_photos(server, [photo]), photos)
        assert {status for status, _ in responses} == {200}


def measure_throughput(data_directory, model_path, runs=THROUGHPUT_RUNS):
    baseline_path = model_path.with_name("baseline.npz")
    run_on_cpu(*BASELINE_COMMAND, "train", model_path.with_name(SMALL_TABLE_NAME), baseline_path)
    model = tepal.load(model_path, device="cpu")
    paths = sorted(data_directory.glob("imageclef2013/train/*.jpg"))
    print_header(
        "Requests", "Clients", "FastAPI + timm", "Batch", "Server", "Of batch", "Faster by"
    )
    with (
        run_server(*SERVE_COMMAND, model_path) as server,
        run_server(*BASELINE_SERVER_COMMAND, baseline_path) as baseline_server,
    ):
        for request_count, client_count in runs:
            photos = [path.read_bytes() for path in paths[:request_count]]
            implementations = {
                "baseline": partial(post_concurrently, baseline_server, photos, client_count),
                "batch": partial(model.identify, photos),
                "server": partial(post_concurrently, server, photos, client_count),
            }
            durations = time_implementations(implementations, 3, pause_seconds=0.3)
            print_row(
                request_count,
                client_count,
                *(f"{request_count / seconds:.1f}/s" for seconds in durations.values()),
                f"{durations['batch'] / durations['server']:.0%}",
                f"{durations['baseline'] / durations['server']:.2f}×",
            )


def create_load_cases(data_directory, model):
    """Return each request's photos, expected status and expected first candidate."""
    photos = [path.read_bytes() for path in sorted(data_directory.glob("trees/photos/*"))[:40]]
    mosaic = create_mosaic_jpeg(data_directory)
    valid_requests = [[photo] for photo in photos]
    valid_requests += [photos[start : start + 5] for start in range(10)] + [[mosaic]] * 5
    truncated_requests = [mosaic[:999_999]], [photos[0], photos[1][:999]]
    invalid_requests = [b""], [b"text"], *truncated_requests, photos[:6]
    cases = [
        (request, 200, model.identify(request, together=True)[0].candidates[0])
        for request in valid_requests
    ]
    cases += [(request, 400, None) for request in invalid_requests] * 3
    return cases + [([bytes(51 << 20)], 413, None)] * 4


def run_client(server, cases, deadline, seed):
    """Send random `cases` until `deadline`, and return the count of each outcome."""
    rng, outcomes = random.Random(seed), Counter()
    while time.monotonic() < deadline:
        photos, expected_status, expected = rng.choice(cases)
        try:
            status, body = post_photos(server, photos, chunked=rng.random() >= 0.7)
        except OSError as error:
            outcomes[type(error).__name__] += 1
            continue
        is_correct = status in (expected_status, 503)
        if status == 200 and is_correct:
            candidate = json.loads(body)["results"][0]
            actual = candidate["species"]["scientificName"], candidate["score"]
            is_correct = actual == (expected.species, expected.probability)
        outcomes[status if is_correct else f"wrong {status}"] += 1
    return outcomes


def measure_mixed_load(data_directory, model_path):
    cases = create_load_cases(data_directory, tepal.load(model_path, device="cpu"))
    deadline, memory_gb = time.monotonic() + LOAD_SECONDS, []
    with (
        run_server(*SERVE_COMMAND, model_path) as server,
        ThreadPoolExecutor(LOAD_CLIENT_COUNT) as pool,
    ):
        outcomes = pool.map(partial(run_client, server, cases, deadline), range(LOAD_CLIENT_COUNT))
        while time.monotonic() < deadline:
            memory_gb.append(psutil.Process(server.pid).memory_info().rss / 1e9)
            time.sleep(0.2)
    print(f"{LOAD_CLIENT_COUNT} clients for {LOAD_SECONDS} s: {dict(sum(outcomes, Counter()))}")
    medians = (f"{np.median(quarter):.2f}" for quarter in np.array_split(memory_gb, 4))
    print("Median GB in each quarter:", *medians, f"Peak: {max(memory_gb):.2f}")


def measure_export(data_directory, model_path):
    for name in "seedlings", "flowers102/long-tail.csv":
        model = tepal.train(data_directory / name, quality="fast", device="cpu")
        tepal.export(model, export_path := model_path.with_name("model.onnx"))
        session = onnxruntime.InferenceSession(export_path)
        paths = [record.path for record in read_split(data_directory / name, "test")]
        start = time.perf_counter()
        images = (np.asarray(Image.open(path).convert("RGB")) for path in paths)
        actual = np.array([session.run(None, {"image": image})[0] for image in images])
        rate = len(paths) / (time.perf_counter() - start)
        expected = np.exp(model.log_probabilities(model.embed(paths)))
        agreement = np.mean(actual.argmax(axis=1) == expected.argmax(axis=1))
        max_error = np.abs(actual - expected).max()
        print(f"{name}: {agreement:.2%} agree, within {max_error:.4f}; {rate:.0f} photos/s")


BENCHMARKS = {"rate": measure_throughput, "load": measure_mixed_load, "export": measure_export}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("benchmarks", nargs="*", choices=BENCHMARKS)
    parser.add_argument("--short", action="store_true")
    options = parser.parse_args()
    if options.short:
        BENCHMARKS["rate"] = partial(measure_throughput, runs=SHORT_THROUGHPUT_RUNS)
    with tempfile.TemporaryDirectory() as directory:
        flowers_directory = options.data_directory / "flowers102"
        records = read_split(flowers_directory / "official.csv", "train")[:100]
        small_table = write_records(Path(directory, SMALL_TABLE_NAME), records)
        source = small_table if options.short else flowers_directory / "long-tail.csv"
        model_path = Path(directory, "model")
        tepal.train(source, quality="fast", device="cpu").save(model_path)
        for name in options.benchmarks or BENCHMARKS:
            BENCHMARKS[name](options.data_directory, model_path)
