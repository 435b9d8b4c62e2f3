"""Behaviour without the extras. `installed.py` checks an environment that really lacks them."""

import logging
import re
import subprocess
import sys
import tomllib
from dataclasses import replace
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

import tepal
from tepal.backbones import device
from tepal.backbones.encoder import BackboneEncoder
from tepal.backbones.preparation import prepare_backbone
from tepal.utils.extras import EXTRA_MODULES

OPTIONAL_MODULES = sorted({module for modules in EXTRA_MODULES.values() for module in modules})


@pytest.fixture
def no_extras(model, monkeypatch):
    """Hide the optional modules, after `model` has been trained with them."""
    for module in OPTIONAL_MODULES:
        monkeypatch.setitem(sys.modules, module, None)


def expect_missing_extra(feature, extra):
    pattern = rf'^{feature}.* needs the {extra} extra\..*pip install "\.\[{extra}\]"$'
    return pytest.raises(tepal.TepalError, match=pattern)


@pytest.mark.parametrize("extra", EXTRA_MODULES)
def test_extra_installs_its_declared_modules(extra):
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    required, optional = (
        {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}
        for requirements in (project["dependencies"], project["optional-dependencies"][extra])
    )
    distributions = packages_distributions()
    expected = {distributions[module][0].replace("_", "-") for module in EXTRA_MODULES[extra]}
    assert expected <= optional - required


@pytest.mark.parametrize(
    ("options", "feature", "extra"),
    [
        ({"method": "fgdcc"}, "The fgdcc method", "torch"),
        ({"method": "fisher"}, "The fisher method", "fisher"),
        ({"backbone": "ijepa-huge"}, "The backbone vit_huge", "torch"),
        ({"backbone": "bioclip-2"}, "The backbone .*bioclip-2", "bioclip"),
        ({"device": "cuda"}, "The device cuda", "torch"),
        ({"device": "mps"}, "The device mps", "torch"),
    ],
)
def test_train_names_the_missing_extra(options, feature, extra, leaves, no_extras):
    with expect_missing_extra(feature, extra):
        tepal.train(leaves, **options)


def test_torch_engine_names_the_missing_extra(tiny_vit, no_extras):
    backbone = prepare_backbone(tiny_vit)
    with expect_missing_extra("--float32", "torch"):
        BackboneEncoder(backbone, float32=True)
    with expect_missing_extra("The backbone tiny", "torch"):
        BackboneEncoder(replace(backbone, graph=None))


def test_fisher_transformers_name_the_missing_extra(no_extras):
    with expect_missing_extra("tepal.fisher.FisherVector", "fisher"):
        from tepal.fisher import FisherVector  # noqa: F401


def test_compare_checks_extras_before_training(leaves, tiny_vit, tmp_path, no_extras):
    with expect_missing_extra("The variant plain", "torch"):
        tepal.compare(leaves, ["frozen", "plain"], backbone=tiny_vit, folder=tmp_path)
    assert not list(tmp_path.iterdir())


def test_gpu_driver_without_torch_selects_cpu_and_logs_once(no_extras, monkeypatch, caplog):
    monkeypatch.setattr(device, "_has_gpu_driver", lambda: True)
    device._log_unused_gpu.cache_clear()
    with caplog.at_level(logging.INFO, "tepal"):
        assert [device.select_device("auto") for _ in range(2)] == ["cpu", "cpu"]
    assert caplog.text.count('pip install ".[torch]"') == 1


def test_public_names_import_without_extras():
    program = f"""
import sys
sys.modules.update(dict.fromkeys({OPTIONAL_MODULES}))
from tepal import *
print(train.__name__, compare.__name__)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "train compare\n"
