"""Compare the offline app in Chromium with Python, and measure its size and speed.

python benchmarks/offline_app.py DATA [--photos N]
"""

import argparse
import logging
import shutil
import tempfile
import threading
import time
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from browser_usage import get_browser_cpu_seconds
from PIL import Image
from playwright.sync_api import sync_playwright
from records import read_split
from reporting import print_header, print_row

import tepal

LARGE_SIZES = ((4000, 3000), (8160, 6120))
LARGE_PHOTO_COUNT = 6
GROUP_COUNT = 300
# A photo keeps its Blob, so the backend computes its embedding once.
IDENTIFY_SCRIPT = """async (names) => {
  const { identify } = await import("./backend.js");
  window.blobs ??= {};
  for (const name of names) blobs[name] ??= await (await fetch(`../photos/${name}`)).blob();
  const start = performance.now(), result = await identify(names.map((name) => blobs[name]));
  const seconds = (performance.now() - start) / 1e3;
  return { name: result.answer.name, score: result.results[0].score, seconds };
}"""


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@contextmanager
def open_app(directory):
    """Serve `directory`, and yield a page with its `app` installed."""
    handler = partial(QuietHandler, directory=directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/app/")
        page.get_by_text("works offline").wait_for(timeout=120_000)
        yield page
        server.shutdown()


def measure_start(page):
    start, cpu_start = time.perf_counter(), get_browser_cpu_seconds()
    page.reload()
    page.get_by_text("works offline").wait_for()
    seconds, cpu_seconds = time.perf_counter() - start, get_browser_cpu_seconds() - cpu_start
    print(f"It starts from its cache in {seconds:.1f} s ({cpu_seconds:.1f} s of CPU time).")


def compare_answers(title, page, model, groups):
    """Print how the app's answers for `groups`, each a list of paths, differ from Python's."""
    matches, errors, durations, start = [], [], [], get_browser_cpu_seconds()
    for paths in groups:
        actual = page.evaluate(IDENTIFY_SCRIPT, [path.name for path in paths])
        [expected] = model.identify(paths, together=True)
        matches.append(actual["name"] == expected.answer.name)
        errors.append(abs(actual["score"] - expected.candidates[0].probability))
        durations.append(actual["seconds"])
    print_row(
        title,
        f"{sum(matches)} of {len(matches)}",
        f"{np.median(errors):.4f}, {max(errors):.4f}",
        f"{np.median(durations):.2f} s",
        f"{(get_browser_cpu_seconds() - start) / len(groups):.2f} s",
    )


def write_mosaic(path, tile_paths, size):
    """Write a JPEG of `size` that has detail at full resolution: a photo, blended with tiles."""
    tiles, tile = Image.new("RGB", size), Image.open(tile_paths[1]).resize((400, 300))
    for left in range(0, size[0], tile.width):
        for top in range(0, size[1], tile.height):
            tiles.paste(tile, (left, top))
    Image.blend(Image.open(tile_paths[0]).resize(size), tiles, 0.15).save(path, quality=92)
    return path


def run_benchmark(source, photo_count, directory):
    model, rng = tepal.train(source, quality="fast"), np.random.default_rng(0)
    app = tepal.export_app(model, directory / "app", examples=True)
    print(f"The app has {app.byte_count / 1e6:.1f} MB, with {app.picture_count} pictures.")
    records = rng.permutation([record.path for record in read_split(source, "test")])
    (photo_directory := directory / "photos").mkdir()
    paths = [Path(shutil.copy(path, photo_directory)) for path in records[:photo_count]]
    with open_app(directory) as page:
        measure_start(page)
        print_header(
            "Photos", "Same answer", "Top probability: median, largest error", "Time", "CPU time"
        )
        compare_answers("test photos", page, model, [[path] for path in paths])
        groups = [rng.choice(paths, rng.integers(2, 6)).tolist() for _ in range(GROUP_COUNT)]
        compare_answers("2 to 5 of those, at random", page, model, groups)
        for size in LARGE_SIZES:
            groups = [
                [write_mosaic(photo_directory / f"{size[0]}-{index}.jpg", paths[index:], size)]
                for index in range(LARGE_PHOTO_COUNT)
            ]
            compare_answers(f"{size[0] * size[1] / 1e6:.0f} megapixels", page, model, groups)


if __name__ == "__main__":
    logging.getLogger("tepal").setLevel(logging.ERROR)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--photos", type=int, help="how many test photos to use; all by default")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work_directory:
        table = options.data_directory / "wild/look-alikes/labels.csv"
        run_benchmark(table, options.photos, Path(work_directory))
