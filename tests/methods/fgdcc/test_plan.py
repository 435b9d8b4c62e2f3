import pytest
import timm
import torch
from PIL import Image

from tepal.methods.fgdcc.config import FgdccConfig
from tepal.methods.fgdcc.plan import create_plan, measure_photo_size


def create_small_vit_plan(settings, *, device="cpu", photo_size=None, sample_count=100):
    with torch.device("meta"):
        vit = timm.create_model("vit_small_patch14_dinov2", img_size=224)
    return create_plan(
        FgdccConfig.from_settings(settings),
        vit,
        sample_count=sample_count,
        device=torch.device(device),
        photo_size=photo_size,
        float32=True,
    )


@pytest.mark.parametrize(("sample_count", "expected"), [(320, 8), (2900, 3), (3000, 2), (9000, 2)])
def test_create_plan_reaches_6000_samples_in_2_to_8_epochs(sample_count, expected):
    assert create_small_vit_plan({}, sample_count=sample_count).epoch_count == expected


@pytest.mark.parametrize(
    ("device", "photo_size", "settings", "expected"),
    [
        ("cpu", 150, {}, (168, 8)),
        ("cpu", 169, {}, (224, 4)),
        ("cpu", None, {}, (224, 4)),
        ("cpu", 3000, {"train_size": 112}, (112, 8)),
        ("cpu", 3000, {"blocks": 6}, (224, 6)),
        ("cuda", 150, {}, (224, 12)),
    ],
)
def test_create_plan_reduces_size_only_for_small_photos(device, photo_size, settings, expected):
    plan = create_small_vit_plan(settings, device=device, photo_size=photo_size)
    assert (plan.train_size, plan.block_count) == expected


def test_measure_photo_size_returns_side_of_median_area(tmp_path):
    paths = [tmp_path / f"{index}.png" for index in range(3)]
    for path, dimensions in zip(paths, [(900, 900), (50, 200), (10, 10)], strict=True):
        Image.new("L", dimensions).save(path)
    assert measure_photo_size(paths) == 100
