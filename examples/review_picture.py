"""Make the manual's picture of the review page, from drawn leaves. It needs Chromium.

python examples/review_picture.py docs/review.png
"""

import io
import shutil
import subprocess
import sys
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from leaves import SPECIES, draw_dataset, draw_leaf
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base
from playwright.sync_api import expect, sync_playwright

import tepal

PLANT_COUNT, PHOTOS_PER_PLANT, DECISION_COUNT = 24, 3, 8


def draw_field_day(directory: Path) -> None:
    """Draw several geotagged photos of each plant along a path."""
    rng, time = np.random.default_rng(1), datetime(2026, 6, 1, 9, 30)
    arc_seconds = np.array([10.0, 10.0])  # north and east
    directory.mkdir()
    for plant in range(PLANT_COUNT):
        traits = SPECIES[rng.choice(list(SPECIES))]
        time += timedelta(minutes=int(rng.integers(4, 12)))
        arc_seconds += rng.normal((0.8 * np.cos(plant / 5), 1.2), 0.6)
        for index in range(PHOTOS_PER_PLANT):
            exif = Image.Exif()
            photo_time = time + timedelta(seconds=4 * index)
            exif.get_ifd(IFD.Exif)[Base.DateTimeOriginal] = f"{photo_time:%Y:%m:%d %H:%M:%S}"
            tags = exif.get_ifd(IFD.GPSInfo)
            tags[GPS.GPSLatitudeRef], tags[GPS.GPSLatitude] = "N", (48, 24, arc_seconds[0])
            tags[GPS.GPSLongitudeRef], tags[GPS.GPSLongitude] = "E", (2, 38, arc_seconds[1])
            path = directory / f"IMG_{PHOTOS_PER_PLANT * plant + index:04}.jpg"
            draw_leaf(traits, rng, 640).save(path, quality=95, exif=exif)


def capture_page(url: str) -> Image.Image:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1360, "height": 740})
        page.goto(url, wait_until="networkidle")
        for count in range(1, DECISION_COUNT + 1):
            page.keyboard.press("1")
            expect(page.locator("#progress")).to_contain_text(f"{count} of")
            page.wait_for_timeout(1000)
        return Image.open(io.BytesIO(page.screenshot())).convert("RGB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        draw_dataset(directory, train=8, test=0)
        draw_field_day(directory / "card")
        tepal.train(directory / "train", backbone="dinov2-small").save(directory / "model")
        tepal.survey(directory / "model", directory / "card", survey := directory / "Drawn leaves")
        command = [sys.executable, "-m", "tepal", "review", survey, "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                picture = capture_page(server.stdout.readline().split()[-1])
            finally:
                server.terminate()
        picture.save(sys.argv[1], optimize=True)
