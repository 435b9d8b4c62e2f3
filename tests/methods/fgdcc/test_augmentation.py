import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps

from tepal.methods.fgdcc.augmentation import COLOUR_OPERATIONS, augment_batch, sample_views
from tepal.methods.fgdcc.config import PAPER_PRESET, AugmentationConfig, FgdccConfig

PILLOW_OPERATIONS = {
    "autocontrast": ImageOps.autocontrast,
    "equalise": ImageOps.equalize,
    "invert": ImageOps.invert,
    "posterise": lambda image: ImageOps.posterize(image, 1),
    "solarise": lambda image: ImageOps.solarize(image, 26),
    "solarise_add": lambda image: image.point(lambda level: level + 99 * (level < 128)),
    "colour": lambda image: ImageEnhance.Color(image).enhance(1.81),
    "contrast": lambda image: ImageEnhance.Contrast(image).enhance(1.81),
    "brightness": lambda image: ImageEnhance.Brightness(image).enhance(1.81),
    "sharpness": lambda image: ImageEnhance.Sharpness(image).enhance(1.81),
}


def test_colour_operations_match_pillow_within_one_batch():
    config, names = AugmentationConfig(randaugment=9.0, least_crop=1.0), list(COLOUR_OPERATIONS)
    pixels = np.random.default_rng(0).integers(20, 200, (len(names), 40, 40, 3), np.uint8)
    operations = np.random.default_rng(0).permutation(len(names))
    views = sample_views(config, len(names), np.random.default_rng(0))
    views.affine[:], views.magnitudes[:] = torch.eye(2, 3), 0.9
    views.operations[:, 0], views.operations[:, 1] = 99, torch.tensor(operations)
    outputs = augment_batch(torch.tensor(pixels), views, config, 40).numpy().astype(int)
    for photo, actual, index in zip(pixels, outputs, operations, strict=True):
        expected = np.asarray(PILLOW_OPERATIONS[names[index]](Image.fromarray(photo)))
        assert np.abs(actual - expected)[1:-1, 1:-1].max() <= 2, names[index]


def test_uncropped_views_are_eight_flips_and_rotations():
    photo = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    config = AugmentationConfig(least_crop=1.0)
    views = sample_views(config, 100, np.random.default_rng(0))
    actual = augment_batch(torch.tensor(photo).expand(100, -1, -1, -1), views, config, 8).numpy()
    expected = [np.rot90(image, turns) for image in (photo, photo[::-1]) for turns in range(4)]
    assert {view.tobytes() for view in actual} == {view.tobytes() for view in expected}


def test_paper_preset_crops_inside_frame_and_erases_quarter_of_views():
    config = FgdccConfig.from_settings(PAPER_PRESET | {"randaugment": 0.0}).augmentation
    views = sample_views(config, 1000, np.random.default_rng(0))
    assert (views.crop_box.abs().sum(dim=1) <= 1 + 1e-6).all()
    assert views.crop_box[:, 1].prod(dim=1).mean() == pytest.approx(0.54, abs=0.03)
    black_pixels = torch.zeros(1000, 32, 32, 3, dtype=torch.uint8)
    is_erased = augment_batch(black_pixels, views, config, 32).any(dim=3)
    erased_fractions = is_erased.float().mean(dim=(1, 2))
    assert (erased_fractions > 0).float().mean() == pytest.approx(0.25, abs=0.04)
    assert erased_fractions.max() < 0.38
