"""Make the README's picture from drawn leaves and the manual's two screenshots.

python examples/overview_picture.py docs/overview.png
"""

import sys
from pathlib import Path

import numpy as np
from leaves import SPECIES, draw_leaf
from PIL import Image, ImageDraw, ImageFont, ImageOps

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
FIRST_APP_SCREEN = (12, 12, 402, 732)  # its box in field-app.png
PANEL_HEIGHT, CAPTION_HEIGHT, MARGIN, GAP = 480, 76, 20, 64
NAME_WIDTH, PHOTOS_PER_SPECIES = 150, 3
TEXT_COLOUR, ACCENT_COLOUR, BORDER_COLOUR = "#1b231d", "#0f5a32", "#8a948c"


def draw_species_list() -> Image.Image:
    """Draw each species' name beside some of its training pictures."""
    rng, row_height = np.random.default_rng(0), PANEL_HEIGHT // len(SPECIES)
    panel = Image.new("RGB", (NAME_WIDTH + PHOTOS_PER_SPECIES * row_height, PANEL_HEIGHT), "white")
    canvas, font = ImageDraw.Draw(panel), ImageFont.load_default(21)
    for row, (name, traits) in enumerate(SPECIES.items()):
        canvas.text((14, (row + 0.5) * row_height), name, TEXT_COLOUR, font, anchor="lm")
        for column in range(PHOTOS_PER_SPECIES):
            leaf = draw_leaf(traits, rng).resize((row_height - 6, row_height - 6))
            panel.paste(leaf, (NAME_WIDTH + column * row_height, row * row_height + 3))
    return panel


def load_screenshot(name: str, box: tuple[int, int, int, int] | None = None) -> Image.Image:
    screenshot = Image.open(DOCS_DIRECTORY / name).convert("RGB").crop(box)
    size = screenshot.width * PANEL_HEIGHT // screenshot.height, PANEL_HEIGHT
    return screenshot.resize(size, Image.Resampling.LANCZOS)


def draw_overview() -> Image.Image:
    steps = [
        ("From a species list to a model", "fetch, train", draw_species_list()),
        ("Identify offline", "export --app", load_screenshot("field-app.png", FIRST_APP_SCREEN)),
        ("Check and publish the records", "survey, review, records", load_screenshot("review.png")),
    ]
    width = sum(panel.width + GAP for *_, panel in steps) - GAP + 2 * MARGIN
    top = MARGIN + CAPTION_HEIGHT
    picture = Image.new("RGB", (width, top + PANEL_HEIGHT + MARGIN), "white")
    canvas, left = ImageDraw.Draw(picture), MARGIN
    for index, (title, commands, panel) in enumerate(steps):
        if index:
            arrow_circle = left - GAP // 2 - 4, top + PANEL_HEIGHT // 2, 20
            canvas.regular_polygon(arrow_circle, 3, rotation=-90, fill=ACCENT_COLOUR)
        canvas.text((left, MARGIN), title, TEXT_COLOUR, ImageFont.load_default(28))
        canvas.text((left, MARGIN + 36), commands, ACCENT_COLOUR, ImageFont.load_default(24))
        picture.paste(ImageOps.expand(panel, 2, BORDER_COLOUR), (left, top))
        left += panel.width + GAP
    return picture


if __name__ == "__main__":
    draw_overview().save(sys.argv[1], optimize=True)
