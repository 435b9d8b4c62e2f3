"""A method from outside the package works everywhere, and settings without effect are refused."""

import ast
import inspect
import json
import runpy
import typing
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image

import tepal
from tepal.cli.app import app
from tepal.methods import registry
from tepal.web.api.routes import create_app

COLOURS = {"blue": (40, 40, 200), "green": (40, 200, 40), "red": (200, 40, 40)}


@pytest.fixture
def colour_method(monkeypatch):
    monkeypatch.setattr(registry, "_METHODS", dict(registry._METHODS))
    return runpy.run_module("colour_method")["ColourMethod"]


@pytest.fixture(scope="module")
def colour_photos(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("colours"), np.random.default_rng(0)
    for name, colour in COLOURS.items():
        for split, count in ("train", 30), ("test", 2):
            (directory / split / name).mkdir(parents=True)
            for index in range(count):
                pixels = rng.normal(colour, 40, (8, 8, 3)).clip(0, 255).astype(np.uint8)
                image = Image.fromarray(pixels).resize((64, 64))
                image.save(directory / split / name / f"{index}.png")
    return directory


def test_registered_method_trains_saves_loads_and_serves(colour_method, colour_photos, tmp_path):
    trained = tepal.train(colour_photos, method="colour", config={"bins": 3})
    trained.save(tmp_path / "model")
    model = tepal.load(tmp_path / "model")
    photo = colour_photos / "test/red/0.png"
    assert model.embed(photo).shape == (1, 3**3)
    assert model.identify(photo, why=True) == trained.identify(photo, why=True)
    assert tepal.evaluate(model, colour_photos, report=tmp_path / "report").top1 == 1

    with TestClient(create_app(model), base_url="http://localhost") as client:
        reply = client.post("/v2/identify/all", files={"images": photo.read_bytes()}).json()
    assert reply["bestMatch"] == "red"
    assert reply["results"][0]["score"] == pytest.approx(
        model.identify(photo)[0].candidates[0].probability, abs=1e-4
    )


def test_registered_method_works_in_commands(colour_method, colour_photos, tmp_path, capsys):
    arguments = ["train", str(colour_photos), "-o", str(tmp_path / "model"), "--method", "colour"]
    app(arguments, standalone_mode=False)
    assert "3 species, 3 looks, 90 photos" in capsys.readouterr().out
    assert json.loads((tmp_path / "model/manifest.json").read_text())["encoder"] == {"bins": 4}
    with pytest.raises(tepal.TepalError, match="Only a frozen model can be added to"):
        tepal.add(tmp_path / "model", colour_photos)
    with pytest.raises(tepal.TepalError, match="A colour model has no ONNX export"):
        tepal.export(tmp_path / "model", tmp_path / "model.onnx")

    for bins in 2, 3:
        (tmp_path / f"bins-{bins}.toml").write_text(f'method = "colour"\nbins = {bins}')
    comparison = tepal.compare(colour_photos, sorted(tmp_path.glob("*.toml")), seeds=1)
    assert [variant.top1 for variant in comparison.variants.values()] == [[1], [1]]


def test_load_names_unregistered_method(colour_method, colour_photos, tmp_path):
    tepal.train(colour_photos, method="colour").save(tmp_path / "model")
    del registry._METHODS["colour"]
    with pytest.raises(tepal.TepalError, match="Unknown method 'colour'"):
        tepal.load(tmp_path / "model")


def test_register_method_refuses_existing_name(colour_method):
    with pytest.raises(ValueError, match="'frozen' is already registered"):
        registry.register_method("frozen", colour_method)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "fisher", "subclasses": "off"}, "takes no subclasses.*frozen or fgdcc"),
        ({"method": "fisher", "backbone": "dinov2-base"}, "takes no backbone"),
        ({"run_folder": "run"}, "frozen method takes no run folder.*--method fgdcc"),
        ({"config": {"epochs": 3}}, "frozen method has no setting 'epochs'.*--method fgdcc"),
        ({"config": {"subclases": "off"}}, "Did you mean subclasses"),
        ({"config": {"routing": "leaf"}}, "routing must be .*, not 'leaf'"),
        ({"preset": "paper"}, "no preset 'paper'.*--method fgdcc"),
    ],
)
def test_train_refuses_inapplicable_setting_before_reading_source(options, message, tmp_path):
    with pytest.raises(tepal.TepalError, match=message):
        tepal.train(tmp_path / "missing", **options)


def test_train_refuses_gpu_for_cpu_only_method(tmp_path, monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    with pytest.raises(tepal.TepalError, match="fisher method runs only on the CPU"):
        tepal.train(tmp_path / "missing", method="fisher", device="cuda")


def test_no_module_outside_methods_compares_method_names():
    package_directory = Path(tepal.__file__).parent
    comparisons = [
        f"{path.name}:{node.lineno}"
        for path in package_directory.rglob("*.py")
        if not path.is_relative_to(package_directory / "methods")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Compare | ast.MatchValue)
        and any(
            isinstance(child, ast.Constant) and child.value in registry.list_method_names()
            for child in ast.walk(node)
        )
    ]
    assert comparisons == []


def test_train_has_type_hints_of_training_options():
    type_hints = typing.get_type_hints(tepal.train)
    assert type_hints["seed"] is int and type_hints["return"] is tepal.Model
    assert type_hints.keys() == {*inspect.signature(tepal.train).parameters, "return"}
