"""Measure the field app in Chromium: the effect of resizing uploads, and a large notebook.

python benchmarks/field_app.py DATA [--photos N]

The test photos of wild/look-alikes are enlarged to 12 megapixels, with noise.
"""

import argparse
import io
import logging
import shutil
import subprocess
import tempfile
import zipfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from browser_usage import measure_browser
from PIL import Image
from playwright.sync_api import sync_playwright
from records import read_split
from reporting import print_header, print_row
from timing import TEPAL_COMMAND

import tepal
from tepal.images.pictures import encode_jpeg

PHOTO_SIZE, NOISE_AMPLITUDE = (4032, 3024), 6
PLANT_COUNTS, ROUND_COUNT = (30, 300), 3
IDENTIFY_SCRIPT = """async (input) => {
  const backend = await import("./backend.js"), send = fetch;
  let uploadBytes;
  window.fetch = (url, options) => {
    uploadBytes = options.body?.get("images").size;
    return send(url, options);
  };
  const { answer, results: [{ score, species }] } = await backend.identify([...input.files]);
  window.fetch = send;
  return [answer.name, species.scientificName, score, uploadBytes];
}"""
# Copies the notebook's only plant.
FILL_SCRIPT = """async (count) => {
  const { runTransaction } = await import("./database.js");
  const { createUuid, listPlants, readOriginal, readThumbnail } = await import("./notebook.js");
  const [plant] = listPlants(), { id } = plant.photos[0];
  const [original, thumbnail] = [await readOriginal(id), await readThumbnail(id)];
  await runTransaction("readwrite", ({ plants, originals, thumbnails }) => {
    for (let index = 1; index < count; index++) {
      const copy = JSON.parse(JSON.stringify(plant).replaceAll(id, createUuid()));
      plants.put({ ...copy, id: createUuid() });
      originals.put(original, copy.photos[0].id);
      thumbnails.put(thumbnail, copy.photos[0].id);
    }
  });
}"""


def generate_large_photos(table: Path, count: int):
    paths = [record.path for record in read_split(table, "test")]
    rng = np.random.default_rng(0)
    noise = rng.integers(-NOISE_AMPLITUDE, NOISE_AMPLITUDE + 1, (*PHOTO_SIZE[::-1], 1), np.int16)
    for path in rng.permutation(paths)[:count]:
        pixels = np.asarray(Image.open(path).convert("RGB").resize(PHOTO_SIZE))
        image = Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8))
        yield encode_jpeg(image, 92)


def encode_again(content: bytes) -> bytes:
    """Return the control: the same photo at full size, with only other rounding errors."""
    return encode_jpeg(Image.open(io.BytesIO(content)), 90)


def measure_resizing(page, model, photos, path: Path) -> None:
    """Compare the app's answers with Python's on the originals. The last photo stays at `path`."""
    page.evaluate("document.body.append(Object.assign(document.createElement('input'), "
                  "{ id: 'benchmark', type: 'file' }))")  # fmt: skip
    differences, sizes = {"Resized by the app": [], "Only saved again as a JPEG": []}, []
    for content in photos:
        path.write_bytes(content)
        page.set_input_files("#benchmark", [])
        page.set_input_files("#benchmark", path)
        *app_result, upload_bytes = page.locator("#benchmark").evaluate(IDENTIFY_SCRIPT)
        sizes.append((len(content), upload_bytes))
        expected, control = model.identify([content, encode_again(content)], top=len(model.species))
        scores = {candidate.species: candidate.probability for candidate in expected.candidates}
        first = control.candidates[0]
        results = app_result, (control.answer.name, first.species, first.probability)
        for rows, (name, species, score) in zip(differences.values(), results, strict=True):
            rows.append((name == expected.answer.name, abs(score - scores[species])))
    for title, rows in differences.items():
        same_share, difference = np.mean(rows, axis=0)
        print_row(title, f"{same_share:.1%} same answers; top probability ± {difference:.3f}")
    print_row("Original; upload", "; ".join(f"{size / 1e6:.2f} MB" for size in np.mean(sizes, 0)))


def open_notebook(page, url: str) -> None:
    page.goto(f"{url}#/notebook")
    page.wait_for_selector("#plants img")


def add_plant(page, photo: Path) -> None:
    page.set_input_files("#file-input", photo)
    page.wait_for_selector("#answer h2")
    page.click("#next-plant")


def export_notebook(page) -> Path:
    with page.expect_download() as event:
        page.click("#export")
    return event.value.path()


def measure_notebook(page, url: str, photo: Path, plant_count: int) -> None:
    """Print the medians of ROUND_COUNT rounds, which bring the notebook to `plant_count`."""
    add_plant(page, photo)
    page.evaluate(FILL_SCRIPT, plant_count - ROUND_COUNT)
    open_rows, add_rows, export_rows = [], [], []
    for _ in range(ROUND_COUNT):
        page.goto("about:blank")
        with measure_browser(open_rows):
            open_notebook(page, url)
        page.click("#identify-tab")
        with measure_browser(add_rows):
            add_plant(page, photo)
    page.click("#notebook-tab")
    with measure_browser(export_rows):
        path = export_notebook(page)
    with zipfile.ZipFile(path) as archive:
        assert len(archive.namelist()) == plant_count + 1 and archive.testzip() is None
    medians = (np.median(rows, axis=0) for rows in (open_rows, add_rows, export_rows))
    print_row(
        f"{plant_count} plants, {path.stat().st_size / 1e6:.0f} MB",
        *(f"{wall:.2f} s; {cpu:.2f} s; {peak / 1e9:.2f} GB" for wall, cpu, peak in medians),
    )


@contextmanager
def open_app(playwright, url: str):
    """Yield a page in a new browser, whose profile is on the disk as a user's is."""
    with (
        tempfile.TemporaryDirectory() as profile_directory,
        playwright.chromium.launch_persistent_context(
            profile_directory,
            executable_path=shutil.which("chromium"),
            args=["--disable-background-networking", "--disable-component-update"],
            viewport={"width": 390, "height": 720},
        ) as context,
    ):
        page = context.pages[0]
        page.set_default_timeout(600_000)
        page.goto(url)
        yield page


def run_benchmark(table: Path, photo_count: int, directory: Path) -> None:
    model, photo = tepal.train(table, quality="fast"), directory / "photo.jpg"
    model.save(directory / "model")
    command = [*TEPAL_COMMAND, "serve", directory / "model", "--port", "0"]
    with (
        sync_playwright() as playwright,
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server,
    ):
        try:
            url = server.stdout.readline().split()[-1]
            print_header("Measurement", "Result")
            with open_app(playwright, url) as page:
                measure_resizing(page, model, generate_large_photos(table, photo_count), photo)
            print("\nEach cell has the time, the browser's CPU time and its peak memory.")
            print_header("Notebook", "Open", "Save, identify, next plant", "Export")
            for plant_count in PLANT_COUNTS:
                with open_app(playwright, url) as page:
                    measure_notebook(page, url, photo, plant_count)
        finally:
            server.terminate()


if __name__ == "__main__":
    logging.getLogger("tepal").setLevel(logging.ERROR)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--photos", type=int, default=40, help="how many photos to resize")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work_directory:
        table = options.data_directory / "wild/look-alikes/labels.csv"
        run_benchmark(table, options.photos, Path(work_directory))
