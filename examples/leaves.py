"""Draw leaves of six synthetic species, for the demo and the tests. They are not photos."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

# For each species: aspect ratio, lobe count, lobe depth, tooth count, colour.
SPECIES = {
    "lance leaf": (0.22, 0, 0.0, 0, (70, 130, 90)),
    "round leaf": (0.95, 0, 0.0, 0, (130, 175, 50)),
    "toothed leaf": (0.55, 0, 0.0, 34, (30, 95, 45)),
    "lobed leaf": (0.55, 11, 0.22, 0, (150, 130, 40)),
    "star leaf": (1.0, 5, 0.42, 0, (170, 60, 45)),
    "clover leaf": (1.0, 3, 0.55, 0, (50, 150, 130)),
}


def draw_leaf(traits: tuple, rng: np.random.Generator, size: int = 256) -> Image.Image:
    aspect_ratio, lobe_count, lobe_depth, tooth_count, colour = traits
    angles = np.linspace(0, 2 * np.pi, 720)
    radii = (1 + lobe_depth * np.cos(lobe_count * angles)) / (1 + lobe_depth)
    radii -= 0.1 * (tooth_count * angles / (2 * np.pi) % 1)
    outline = radii * (
        np.cos(angles) + 1j * aspect_ratio * rng.uniform(0.85, 1.15) * np.sin(angles)
    )
    # Points are complex numbers, so one multiplication scales and rotates them.
    transform = size * rng.uniform(0.32, 0.42) * np.exp(2j * np.pi * rng.random())
    centre = size * complex(*rng.uniform(0.45, 0.55, 2))

    def to_pixel_coordinates(points) -> list[tuple[float, float]]:
        return [(point.real, point.imag) for point in centre + transform * np.asarray(points)]

    image = Image.new("RGB", (size, size), tuple(rng.integers(215, 245) + rng.integers(0, 10, 3)))
    canvas = ImageDraw.Draw(image)
    blade_colour = np.array(colour) + rng.integers(-14, 15, 3)
    canvas.polygon(to_pixel_coordinates(outline), fill=tuple(blade_colour))
    canvas.line(to_pixel_coordinates([-1.15, 0.9]), fill=tuple(blade_colour + 45), width=3)
    for vein_end in outline[30::60]:
        canvas.line(
            to_pixel_coordinates([0.4 * vein_end.real - 0.15, 0.85 * vein_end]),
            fill=tuple(blade_colour + 35),
        )
    return image.filter(ImageFilter.GaussianBlur(0.7))


def draw_dataset(directory: Path, *, train: int = 12, test: int = 5, size: int = 256) -> None:
    """Write `train` and `test` drawings of each species to `directory`/SPLIT/SPECIES."""
    rng = np.random.default_rng(0)
    for split, count in ("train", train), ("test", test):
        for species in SPECIES:
            (directory / split / species).mkdir(parents=True, exist_ok=True)
            for index in range(count):
                leaf = draw_leaf(SPECIES[species], rng, size)
                leaf.save(directory / split / species / f"{index}.jpg")


if __name__ == "__main__":
    draw_dataset(Path(sys.argv[1]))
