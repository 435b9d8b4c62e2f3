"""The files of an exported app. A small package on a local registry stands in for the runtime."""

import io
import json
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import read_files, run_command, write_table
from typer import BadParameter

import tepal
from tepal.exporting import app_directory, web_runtime

STORED_MODELS = Path(__file__).parents[1] / "model/stored"


@pytest.fixture(autouse=True)
def archive_path(static_host, empty_cache, monkeypatch):
    path = static_host.directory / "npm" / web_runtime.PACKAGE_NAME / "-" / web_runtime.ARCHIVE_NAME
    path.parent.mkdir(parents=True)
    with tarfile.open(path, "w:gz") as archive:
        for name in web_runtime.SCRIPT_MEMBER, web_runtime.BINARY_MEMBER:
            member = tarfile.TarInfo(name)
            member.size = len(name)
            archive.addfile(member, io.BytesIO(name.encode()))
    integrity = web_runtime.compute_integrity(path.read_bytes(), "sha512")
    monkeypatch.setattr(web_runtime, "ARCHIVE_INTEGRITY", integrity)
    monkeypatch.delenv("npm_config_registry", raising=False)
    monkeypatch.setenv("NPM_CONFIG_REGISTRY", f"{static_host.url}/npm/")
    return path


@pytest.fixture(scope="module")
def credited_model(leaves, tiny_vit, tmp_path_factory):
    """It stores all pictures. Of each species, 0.jpg is Olga's under CC BY, and others Priya's."""
    rows = [
        (path, path.parent.name, *(("Olga", "cc-by") if path.stem == "0" else ("Priya", "")))
        for path in sorted(leaves.glob("train/*/*"))
    ]
    directory = tmp_path_factory.mktemp("secret-site")
    table = write_table(directory / "labels.csv", "path species author licence", rows)
    tepal.train(table, backbone=tiny_vit).save(directory / "secret-model", examples=True)
    return directory / "secret-model"


def test_runtime_is_verified_and_cached(archive_path, static_host, empty_cache):
    assert web_runtime.load_web_runtime().script == web_runtime.SCRIPT_MEMBER.encode()
    archive_path.write_bytes(b"another archive")
    assert web_runtime.load_web_runtime().binary == web_runtime.BINARY_MEMBER.encode()
    assert len(static_host.requested_paths) == 1
    (empty_cache / "npm" / archive_path.name).write_bytes(b"damaged")
    with pytest.raises(tepal.TepalError, match=r"expected checksum.*or put the file at"):
        web_runtime.load_web_runtime()


def test_get_registry_url_follows_npm_precedence(static_host, tmp_path, monkeypatch):
    config_path = tmp_path / "npmrc"
    monkeypatch.delenv("npm_config_userconfig", raising=False)
    monkeypatch.setenv("NPM_CONFIG_USERCONFIG", str(config_path))
    config_path.write_text('registry = "https://a.test/npm/"\r\n;registry=b\r\n@scope:registry=c')
    assert web_runtime.get_registry_url() == f"{static_host.url}/npm"
    monkeypatch.delenv("NPM_CONFIG_REGISTRY")
    assert web_runtime.get_registry_url() == "https://a.test/npm"
    config_path.unlink()
    assert web_runtime.get_registry_url() == web_runtime.DEFAULT_REGISTRY


def test_app_has_private_pictures_only_with_examples(credited_model, leaves, tmp_path, capsys):
    pictures = tepal.load(credited_model).pictures.values()
    for options, expected_authors, expected_count in (
        (["--examples"], {"Olga", "Priya"}, 48),
        ([], {"Olga"}, 6),
        (["--no-examples"], set(), 0),
    ):
        run_command("export", credited_model, "--app", tmp_path / "app", *options)
        assert f"6 species, {expected_count} example pictures" in capsys.readouterr().out
        content = b"".join(read_files(tmp_path / "app").values())
        assert {name for name in ("Olga", "Priya") if name.encode() in content} == expected_authors
        for picture in pictures:
            assert (picture.jpeg in content) == (picture.author in expected_authors)
        for secret in "secret-", leaves.name, str(tmp_path.parent):
            assert secret.encode() not in content


def test_export_app_replaces_only_earlier_app(model, model_directory, credited_model, tmp_path):
    (directory := tmp_path / "app").mkdir()
    (directory / "index.html").write_text("a home page")
    for occupied in directory, model_directory:
        before = read_files(occupied)
        with pytest.raises(tepal.TepalError, match="is not a Tepal app"):
            tepal.export_app(model, occupied)
        assert read_files(occupied) == before
    (directory / "index.html").unlink()
    tepal.export_app(model, directory)
    expected = read_files(directory) | {"CNAME": b"flora.test"}
    tepal.export_app(credited_model, directory)
    manifest = json.loads((directory / "tepal-app.json").read_text())
    manifest["files"] += ["retired.js", "../outside.txt"]
    (directory / "tepal-app.json").write_text(json.dumps(manifest))
    for name in "retired.js", "../outside.txt", "CNAME":
        (directory / name).write_text("flora.test")
    tepal.export_app(model, directory)
    assert read_files(directory) == expected
    assert (tmp_path / "outside.txt").exists()


def test_interrupted_export_leaves_complete_model(model, credited_model, tmp_path, monkeypatch):
    directory, replace_path = tmp_path / "app", Path.replace
    tepal.export_app(credited_model, directory, examples=True)
    for name in "index.html", "model.json", "service-worker.js", "tepal-app.json":

        def fail_at_name(source, target, name=name):
            if target == directory / name:
                raise OSError("No space left on device")
            return replace_path(source, target)

        with monkeypatch.context() as patch, pytest.raises(tepal.TepalError, match="No space"):
            patch.setattr(Path, "replace", fail_at_name)
            tepal.export_app(model, directory)
        description = json.loads((directory / "model.json").read_text())
        for part in (part for parts in description["files"].values() for part in parts):
            assert (directory / part["name"]).stat().st_size == part["size"]
    tepal.export_app(model, directory)
    assert not list(directory.glob("pictures-*"))


def test_model_id_changes_only_with_answers(model, model_directory, tmp_path, monkeypatch):
    def export_model_id(source, name, **options):
        tepal.export_app(source, tmp_path / name, **options)
        return json.loads((tmp_path / name / "model.json").read_text())["id"]

    expected_id = export_model_id(model, "flora", examples=True)
    monkeypatch.setattr("tepal.exporting.app.__version__", "99.0")
    assert export_model_id(model_directory, "other title", examples=False) == expected_id
    taxonomy = replace(model.parts.taxonomy, species=("Nova species", *model.species[1:]))
    classifier = replace(model.parts.classifier, temperature=9.0)
    for changes in {"taxonomy": taxonomy}, {"classifier": classifier}:
        changed_model = tepal.Model(replace(model.parts, **changes), model.encoder)
        assert export_model_id(changed_model, "flora") != expected_id


def test_data_files_are_split_into_parts(model, tmp_path, monkeypatch):
    monkeypatch.setattr(app_directory, "PART_BYTES", 100_000)
    tepal.export_app(model, tmp_path / "app")
    files = read_files(tmp_path / "app")
    parts = [files[part["name"]] for part in json.loads(files["model.json"])["files"]["encoder"]]
    assert max(map(len, parts)) == 100_000
    assert b"".join(parts) == model.parts.encoder_state.graph.read()


def test_device_files_replace_only_backend():
    ui_directory = Path(tepal.__file__).parent / "web/app"
    device_names = {path.name for path in (ui_directory / "device").iterdir()}
    assert device_names & {path.name for path in ui_directory.iterdir()} == {"backend.js"}


def test_export_app_accepts_or_explains_every_stored_format(model, tmp_path):
    for name in "format-5", "format-6", "format-7":
        assert tepal.export_app(STORED_MODELS / name, tmp_path / name).species_count > 1
    no_graph = replace(model.parts, encoder_state=replace(model.parts.encoder_state, graph=None))
    for source, message in (
        (STORED_MODELS / "format-1", "calibrated confidence.*Train again"),
        (STORED_MODELS / "format-2-domains", "calibrated confidence.*Train again"),
        (STORED_MODELS / "format-3", "calibrated confidence.*Train again"),
        (STORED_MODELS / "format-4", "fisher model has no ONNX export"),
        (tepal.Model(no_graph, model.encoder), "has no ONNX form"),
    ):
        with pytest.raises(tepal.TepalError, match=message):
            tepal.export_app(source, tmp_path / "app")
    assert not (tmp_path / "app").exists()


@pytest.mark.parametrize("options", ["", "--app a -o b.onnx", "-o b.onnx --examples"])
def test_export_command_rejects_inconsistent_options(options):
    with pytest.raises(BadParameter, match="--app"):
        run_command("export", "model", *options.split())
