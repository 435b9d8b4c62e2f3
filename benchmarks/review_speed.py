"""Time the review page in Chromium, on a survey of 20,000 photos.

python benchmarks/review_speed.py DATA [--model MODEL] [--photos 20000] [--steps 20] [--pause 1]

The default model is trained on the look-alikes. The records' answers are those of its training
photos, drawn at random. Only the records that are visited have files, each a distinct 24-megapixel
JPEG or 12-megapixel HEIC. Each time ends with the first frame that shows the record's name, its
photo and its candidates' examples.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
import time
from itertools import count
from pathlib import Path
from statistics import median

import numpy as np
from large_photos import encode_image
from PIL import Image
from playwright.sync_api import sync_playwright
from reporting import print_header, print_row
from timing import TEPAL_COMMAND

import tepal
from tepal.images.identity import hash_image_data
from tepal.model.serialization import read_model
from tepal.surveys import rows
from tepal.surveys.database import create_database
from tepal.surveys.identifier import RecordIdentifier
from tepal.surveys.store import open_survey

PHOTO_COUNTS = 1, 2, 3, 4  # of consecutive records
PREFETCH_MARGIN = 10  # records
OPEN_COUNT = 3
# Resolves to the time of the first complete frame of a record other than `previous`.
WAIT_SCRIPT = """window.waitForRecord = async (previous) => {
  const isShown = () => {
    const images = [...document.querySelectorAll("#photo img, #candidates img")];
    const title = document.getElementById("record-number")?.textContent;
    return title !== previous && document.querySelector("#photo img") && images.length > 1
      && images.every((image) => image.complete);
  };
  do await new Promise(requestAnimationFrame); while (!isShown());
  await new Promise((resolve) => setTimeout(resolve));
  return performance.now();
};
window.opening = waitForRecord();
addEventListener("keydown", ({ timeStamp }) => {
  const previous = document.getElementById("record-number").textContent;
  window.step = waitForRecord(previous).then((time) => time - timeStamp);
}, true);"""


def create_photos(data_directory):
    """Return, by description, a phone's photo that is tiled to keep its detail per pixel."""
    tile = np.asarray(Image.open(data_directory / "photo-forms/exif-samples/IMG_5195.HEIC"))
    pixels = np.pad(tile, ((0, 4000), (0, 6000), (0, 0)), "symmetric")[:4000, :6000]
    image, heif_options = Image.fromarray(pixels), {"enc_params": {"preset": "ultrafast"}}
    return {
        "24 MP JPEG": encode_image(image, "JPEG", quality=95),
        "12 MP HEIC": encode_image(image.crop((0, 0, 4032, 3024)), "HEIF", **heif_options),
    }


def create_variant(content, index):
    """Return `content` with another image hash, by changing its last block of pixels."""
    return content[:-5] + bytes([1 + index // 250, 1 + index % 250]) + content[-3:]


def create_survey(directory, model_directory, photo_count):
    parts, rng = read_model(model_directory), np.random.default_rng(0)
    identifier = RecordIdentifier(parts, model_directory, *parts.revisions.values())
    exemplars = parts.calibration.exemplars
    vectors = (exemplars.quantized_signatures * exemplars.scales[:, None]).astype("<f2")
    predictions = identifier.predict_photos(vectors, [None] * len(vectors))
    answers = [identifier.compute_answer([prediction]) for prediction in predictions]
    create_database(directory)
    with open_survey(directory) as survey, survey.database.begin(write=True) as connection:
        model_id = identifier.register_model(connection)
        connection.execute("UPDATE survey SET model_id = ?", [model_id])
        for index in range(round(photo_count / np.mean(PHOTO_COUNTS))):
            record_id, sample = rows.create_record(connection, "given"), rng.integers(len(vectors))
            photo = {"record_id": record_id, "path": b"absent", "file_size": 0, "modified_ns": 0}
            photo |= {"latitude": rng.normal(43, 0.1), "longitude": rng.normal(-89, 0.1)}
            photo |= {"local_time": 1_780_000_000 + 600 * index}
            for _ in range(PHOTO_COUNTS[index % len(PHOTO_COUNTS)]):
                row = photo | {"image_hash": rng.bytes(16)}
                values = rows.write_row(connection, "photos", row), identifier.encoder_key
                query = "INSERT INTO vectors VALUES (?, ?, ?)"
                connection.execute(query, [*values, vectors[sample].tobytes()])
            rows.update_time_and_position(connection, record_id)
            rows.write_answer(connection, record_id, answers[sample], model_id)
            rows.increment_version(connection, record_id)


def write_photo_files(directory, content, record_count):
    """Give files to the first `record_count` records and the last, in the page's order."""
    with open_survey(directory) as survey, survey.database.begin(write=True) as connection:
        summaries, indices = survey.list_summaries(order="certainty"), count()
        for summary in [*summaries[:record_count], summaries[-1]]:
            for photo_id in survey.get_record(summary.id).photo_ids:
                variant = create_variant(content, next(indices))
                (path := directory / f"photo-{photo_id}").write_bytes(variant)
                query = "UPDATE photos SET path = ?, image_hash = ? WHERE id = ?"
                connection.execute(query, [os.fsencode(path), hash_image_data(variant), photo_id])


def time_review(browser, directory, step_count, pause_seconds):
    """Return the cells of one row of the table."""

    def time_key(key):
        page.wait_for_timeout(1000 * pause_seconds)
        page.keyboard.press(key)
        return page.evaluate("step")

    start_time = time.perf_counter()
    command = [*TEPAL_COMMAND, "review", directory, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url, open_times, page = server.stdout.readline().split()[-1], [], None
            start_seconds = time.perf_counter() - start_time
            for _ in range(OPEN_COUNT):
                if page:
                    page.close()
                page = browser.new_page(viewport={"width": 1440, "height": 900})
                page.add_init_script(WAIT_SCRIPT)
                time.sleep(2)  # the server finishes the previous page's prefetches
                page.goto(url, wait_until="commit")
                open_times.append(page.evaluate("opening"))
            step_times = [time_key("1") for _ in range(step_count)]
            jump_time = time_key("End")
            page.close()
        finally:
            server.kill()
    return (
        f"{start_seconds:.1f} s",
        f"{open_times[0] / 1000:.2f} s, then {median(open_times[1:]) / 1000:.2f} s",
        f"{median(step_times):.0f} ms",
        f"{max(step_times):.0f} ms",
        f"{jump_time:.0f} ms",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--photos", type=int, default=20_000)
    parser.add_argument("--steps", type=int, default=20, help="records to confirm")
    parser.add_argument("--pause", type=float, default=1, help="seconds before each key press")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        if not (model_directory := arguments.model):
            table = arguments.data / "wild/look-alikes/labels.csv"
            tepal.train(table, backbone="dinov2-small").save(model_directory := Path(name, "model"))
        template = Path(name, "template")
        create_survey(template, model_directory.resolve(), arguments.photos)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        print_header("Photos", "Command starts", "Page opens", "Next record", "Slowest", "Jump")
        for description, content in create_photos(arguments.data).items():
            directory = shutil.copytree(template, Path(name, description))
            write_photo_files(directory, content, arguments.steps + PREFETCH_MARGIN)
            os.sync()  # or a decision waits for these files to reach the disk
            cells = time_review(browser, directory, arguments.steps, arguments.pause)
            print_row(f"{description}, {len(content) / 1e6:.1f} MB", *cells)
