"""Make the README's picture of the report, from drawn leaves. It needs Chromium.

python examples/report_picture.py docs/report.png
"""

import csv
import io
import shutil
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
from leaves import SPECIES, draw_leaf
from PIL import Image
from playwright.sync_api import sync_playwright

import tepal

SEASON_COLOURS = (60, 135, 60), (215, 160, 40), (165, 55, 40)
WIDTH_FACTORS = {"broad": 1.0, "narrow": 0.45}
TEST_PHOTO_COUNT = 20


def draw_long_tail(directory: Path) -> tuple[Path, Path]:
    """Draw a broad and a narrow species of each shape in three colours, and return two tables."""
    rng, rows = np.random.default_rng(0), []
    variants = list(product(WIDTH_FACTORS, SPECIES))
    train_counts = np.geomspace(60, 2, len(variants)).astype(int)
    for (width_name, shape), train_count in zip(variants, train_counts, strict=True):
        aspect_ratio, *outline_traits, _ = SPECIES[shape]
        aspect_ratio *= WIDTH_FACTORS[width_name]
        for index in range(train_count + TEST_PHOTO_COUNT):
            file_name, split = f"{len(rows)}.jpg", "train" if index < train_count else "test"
            leaf = draw_leaf((aspect_ratio, *outline_traits, SEASON_COLOURS[index % 3]), rng)
            leaf.save(directory / file_name)
            rows.append((file_name, f"{width_name} {shape}", split))
    tables = {"train": directory / "train.csv", "test": directory / "Drawn leaves.csv"}
    for split, table in tables.items():
        with table.open("w", newline="") as file:
            split_rows = [(name, species, name) for name, species, each in rows if each == split]
            csv.writer(file).writerows([("path", "species", "observation"), *split_rows])
    return tables["train"], tables["test"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        train_table, test_table = draw_long_tail(Path(directory))
        tepal.evaluate(tepal.train(train_table, quality="fast"), test_table, report=directory)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        picture = Image.new("RGB", (1480, 770))
        for left, width, fragment in (0, 1040, ""), (1040, 440, "#looks"):
            page = browser.new_page(viewport={"width": width, "height": picture.height})
            page.goto(Path(directory, "index.html").as_uri() + fragment)
            page.wait_for_timeout(1000)  # off-screen galleries are laid out after the scroll
            picture.paste(Image.open(io.BytesIO(page.screenshot())), (left, 0))
        picture.quantize(method=Image.Quantize.FASTOCTREE).save(sys.argv[1], optimize=True)
