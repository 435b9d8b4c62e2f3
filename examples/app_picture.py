"""Make the manual's picture of the field app, from drawn leaves. It needs Chromium.

python examples/app_picture.py docs/field-app.png
"""

import io
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from leaves import draw_dataset
from PIL import Image
from playwright.sync_api import Page, sync_playwright

import tepal

WIDTH, HEIGHT, MARGIN = 390, 720, 12


def visit_screens(page: Page, photo_directory: Path) -> Iterator[None]:
    """Yield at an answer, at the prompt for a photo of another plant, and at the notebook."""

    def take_photo(species: str, expected_text: str) -> None:
        page.set_input_files("#camera-input", next((photo_directory / species).iterdir()))
        page.wait_for_selector(f"#answer:has-text('{expected_text}')")

    for species in "clover leaf", "toothed leaf":
        take_photo(species, species)
        page.click("#answer >> text=Confirm")
        page.wait_for_selector("text=Confirmed by you")
        page.click("#next-plant")
    take_photo("star leaf", "star leaf")
    yield
    take_photo("lobed leaf", "another plant")
    yield
    page.click("text=Yes, another plant")
    page.wait_for_selector("#name")
    page.fill("#note", "Three plants by the ditch")
    page.click("#notebook-tab")
    yield


def capture_screens(url: str, photo_directory: Path) -> Image.Image:
    picture = Image.new("RGB", (3 * WIDTH + 4 * MARGIN, HEIGHT + 2 * MARGIN), "#8a948c")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(
            viewport={"width": WIDTH, "height": HEIGHT},
            has_touch=True,
            geolocation={"latitude": 48.4, "longitude": 2.63, "accuracy": 6},
            permissions=["geolocation"],
        )
        page.goto(url)
        for index, _ in enumerate(visit_screens(page, photo_directory)):
            page.wait_for_timeout(2000)  # for the pictures
            screen = Image.open(io.BytesIO(page.screenshot()))
            picture.paste(screen, (MARGIN + index * (WIDTH + MARGIN), MARGIN))
    return picture


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        draw_dataset(directory, train=12, test=1)
        tepal.train(directory / "train", quality="fast").save(directory / "model")
        # The app gives a position only to files that are less than two minutes old.
        shutil.copytree(directory / "test", directory / "camera", copy_function=shutil.copyfile)
        command = [sys.executable, "-m", "tepal", "serve", directory / "model", "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                url = server.stdout.readline().split()[-1]
                picture = capture_screens(url, directory / "camera")
            finally:
                server.terminate()
        picture.save(sys.argv[1], optimize=True)
