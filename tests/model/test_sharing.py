import json
import os
import shutil
import stat
import subprocess
import sys

import pytest
from fastapi.testclient import TestClient
from helpers import read_files, run_command, write_table

import tepal
from tepal.model.sharing import is_openly_licensed
from tepal.web.api.routes import create_app

OPEN_LICENCES = """CC0|cc0|CC0_1_0|CC-Zero|CC BY|cc-by|CC-BY-NC|cc-by-nc-nd|CC_BY_NC_4_0
CC BY-SA 2.5 NL|Public domain|PD-self|pd|PDM 1.0|Creative Commons Attribution-Share Alike 3.0
http://creativecommons.org/licenses/by-nc/4.0/legalcode|https://creativecommons.org/licenses/by/2.0
http://creativecommons.org/publicdomain/zero/1.0/|https://creativecommons.org/publicdomain/mark/1.0
(c) Ann, some rights reserved (CC BY-NC)|no rights reserved"""
RESTRICTED_LICENCES = """|©|C|copyright|All Rights Reserved|(c) Ann, all rights reserved|UNSPECIFIED
UNSUPPORTED|not CC BY|not in the public domain|CC|CC008|pdf|by permission|some rights reserved
http://rightsstatements.org/vocab/InC/1.0/|https://creativecommons.org/"""


def test_is_openly_licensed_recognises_licence_spellings():
    for licences, expected in (OPEN_LICENCES, True), (RESTRICTED_LICENCES, False):
        for licence in licences.replace("\n", "|").split("|"):
            assert is_openly_licensed(licence) == expected, licence


def test_credit_counts_only_without_licence():
    assert is_openly_licensed("", "Ann, CC BY-SA 4.0, via Wikimedia Commons")
    assert not is_openly_licensed("all rights reserved", "Ann, CC BY-SA 4.0")
    assert not is_openly_licensed("", "PD Smith")


@pytest.fixture(scope="module")
def table(leaves, tmp_path_factory):
    """Of each species' photos, 0.jpg is Olga's under CC BY, and the others are Priya's."""
    rows = []
    for path in sorted(leaves.glob("*/*/*")):
        species = "clover leaf" if path.match("*/lobed leaf/1.jpg") else path.parent.name
        credit = ("Olga", "cc-by") if path.name == "0.jpg" else ("Priya", "")
        rows.append((path, species, path.parts[-3], *credit))
    path = tmp_path_factory.mktemp("sharing") / "secret-site.csv"
    return write_table(path, "path species split author licence", rows)


@pytest.fixture(scope="module")
def mixed_model(table, tiny_vit):
    return tepal.train(table, backbone=tiny_vit, subclasses="off")


@pytest.fixture
def saved_directory(mixed_model, tmp_path, empty_index):
    mixed_model.save(tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture
def format_3_directory(mixed_model, tmp_path, empty_index):
    """A format 3 model with every picture, whose owner has no private index yet."""
    mixed_model.save(tmp_path / "old", examples=True)
    shutil.rmtree(empty_index)
    manifest_path = tmp_path / "old/manifest.json"
    manifest = json.loads(manifest_path.read_text()) | {"format_version": 3}
    del manifest["picture_policy"]
    manifest_path.write_text(json.dumps(manifest))
    return tmp_path / "old"


def inspect_model(directory):
    """Return the number of JPEGs and the photographers' names in the bytes of a model."""
    content = b"".join(read_files(directory).values())
    assert b".jpg" not in content
    names = [name for name in ("Olga", "Priya") if f'"{name}"'.encode() in content]
    return content.count(b"JFIF\0"), names


@pytest.mark.parametrize(
    ("examples", "options", "expected"),
    [
        (None, [], (6, ["Olga"])),
        (True, ["--examples"], (48, ["Olga", "Priya"])),
        (False, ["--no-examples"], (0, [])),
    ],
)
def test_examples_option_selects_stored_pictures(
    table, tiny_vit, saved_directory, tmp_path, examples, options, expected
):
    commands = {"train": [table, "--backbone", tiny_vit], "add": [saved_directory, table]}
    for name, arguments in commands.items():
        run_command(name, *arguments, "-o", tmp_path / name, *options)
    tepal.load(saved_directory).save(tmp_path / "save", examples=examples)
    tepal.load(tmp_path / "train").save(tmp_path / "copy")
    for name in "train", "add", "save", "copy":
        assert inspect_model(tmp_path / name) == expected, name
        assert len(tepal.load(tmp_path / name).pictures) == 48


def test_only_owner_sees_private_pictures_of_moved_model(
    saved_directory, leaves, tmp_path, empty_index, capsys
):
    moved_directory, photo = (
        saved_directory.rename(tmp_path / "moved"),
        leaves / "train/star leaf/3.jpg",
    )
    pictures_directory = tmp_path / "why"
    run_command("identify", moved_directory, photo, "--pictures", pictures_directory)
    assert f"  {photo}  Priya" in capsys.readouterr().out
    assert len(os.listdir(pictures_directory)) == 5
    if sys.platform != "win32":
        assert stat.S_IMODE(empty_index.stat().st_mode) == 0o700
    shutil.rmtree(empty_index)
    recipient_model = tepal.load(moved_directory)
    nearest = recipient_model.identify(photo, why=True)[0].why[0].nearest[0]
    assert (nearest.file, nearest.credit, len(recipient_model.pictures)) == ("", "", 6)
    assert not empty_index.exists()


def test_add_moves_old_default_pictures_to_private_index(format_3_directory, leaves):
    old_pictures = tepal.load(format_3_directory).pictures
    tepal.add(format_3_directory, leaves / "test").save(format_3_directory)
    assert inspect_model(format_3_directory) == (6, ["Olga"])
    assert len(old_pictures) == 48
    assert old_pictures.items() < tepal.load(format_3_directory).pictures.items()


def test_save_moves_old_default_pictures_to_private_index(format_3_directory, tmp_path):
    tepal.load(format_3_directory).save(tmp_path / "new")
    assert inspect_model(tmp_path / "new") == (6, ["Olga"])
    assert tepal.load(tmp_path / "new").pictures == tepal.load(format_3_directory).pictures


def test_add_does_not_inherit_examples_option(mixed_model, leaves, tmp_path, empty_index):
    mixed_model.save(tmp_path / "model", examples=True)
    tepal.add(tmp_path / "model", leaves / "test").save(tmp_path / "model")
    assert inspect_model(tmp_path / "model") == (6, ["Olga"])


def test_add_reports_pictures_that_it_omits(format_3_directory, leaves, caplog):
    caplog.set_level("INFO", "tepal")
    for _ in range(2):  # the second run has nothing to omit
        run_command("add", format_3_directory, leaves / "test", "-o", format_3_directory)
        assert caplog.text.count("no longer holds") == 1
    assert "no longer holds 42 pictures" in caplog.text


def test_private_credit_survives_source_without_credits(format_3_directory, leaves):
    old_pictures = tepal.load(format_3_directory).pictures
    for _ in range(2):  # the first save moves the credits to the index
        tepal.add(format_3_directory, leaves / "train").save(format_3_directory)
    model = tepal.load(format_3_directory)
    credits = {photo_id: model.pictures[photo_id].credit for photo_id in old_pictures}
    assert credits == {photo_id: picture.credit for photo_id, picture in old_pictures.items()}
    assert all(map(model.parts.get_photo_path, old_pictures))


@pytest.mark.parametrize("name", ["", "photos.sqlite"])
def test_unusable_index_is_not_fatal_and_loses_no_picture(
    format_3_directory, leaves, tmp_path, empty_index, caplog, name
):
    (empty_index / name).parent.mkdir(exist_ok=True)
    (empty_index / name).write_text("neither a directory nor a database")
    extended = tepal.add(format_3_directory, leaves / "test")
    extended.save(tmp_path / "new")
    assert inspect_model(tmp_path / "new") == (6, ["Olga"])
    assert len(tepal.load(tmp_path / "new").pictures) == 6
    extended.save(format_3_directory)
    assert inspect_model(format_3_directory) == (48, ["Olga", "Priya"])
    assert "TEPAL_PRIVATE_INDEX" in caplog.text and "still holds 42 pictures" in caplog.text


def request_related_images(model_directory, leaves, **options):
    server = create_app(tepal.load(model_directory), **options)
    with TestClient(server, base_url="http://127.0.0.1") as client:
        response = client.post(
            "/v2/identify/all?include-related-images=true&no-reject=true&api-key=key",
            files={"images": (leaves / "train/star leaf/0.jpg").read_bytes()},
        )
        images = [image for result in response.json()["results"] for image in result["images"]]
        assert all(client.get(image["url"]["s"]).status_code == 200 for image in images)
    return images


@pytest.mark.parametrize(
    ("options", "authors", "has_files"),
    [
        ({}, {"Olga", "Priya"}, True),
        ({"key": "key"}, {"Olga"}, False),
        ({"key": "key", "examples": True}, {"Olga", "Priya"}, False),
        ({"examples": False}, set(), False),
    ],
)
def test_server_gives_private_data_only_to_owner(
    saved_directory, leaves, options, authors, has_files
):
    images = request_related_images(saved_directory, leaves, **options)
    assert {image["author"] for image in images} == authors
    files = [image["file"] for image in images if "file" in image]
    assert files[:1] == ["star leaf/0.jpg"] * has_files


def test_server_withholds_old_default_pictures(format_3_directory, leaves):
    images = request_related_images(format_3_directory, leaves, key="key")
    assert {image["author"] for image in images} == {"Olga"}


def test_public_report_has_no_private_picture_or_name(saved_directory, table, tmp_path):
    model, directory = tepal.load(saved_directory), tmp_path / "report"
    tepal.evaluate(model, table, report=directory)
    private, public = (
        (directory / name).read_text("utf-8") for name in ("index.html", "public.html")
    )
    for text in "Priya", "lobed leaf/1.jpg", "secret-site":
        assert text in private and text not in public
    assert "The photo is private." in public
    assert "Olga" in public and ".jpg" not in public
    assert 0 < public.count("<img") == public.count('title="Olga, cc-by"') < private.count("<img")
    if sys.platform != "win32":
        for name in "index.html", "mistakes.csv":
            assert stat.S_IMODE((directory / name).stat().st_mode) == 0o600


def test_onnx_runtime_telemetry_is_disabled_by_api_call():
    program = (
        "import os; os.environ['ORT_DISABLE_TELEMETRY'] = '1'; import onnxruntime;"
        "onnxruntime.disable_telemetry_events = lambda: print('disabled');"
        "import tepal.backbones.onnx.engine"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "disabled"
