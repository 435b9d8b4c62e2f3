"""Common names and synonyms reach every output."""

import csv
import io
import json
import shutil

import onnx
import pytest
from helpers import run_command, write_table
from playwright.sync_api import expect

import tepal

COMMON_NAME, SYNONYM = "=<b>Étoile</b>", "Stella foliosa"


@pytest.fixture(scope="module")
def named_directory(leaves, tiny_vit, tmp_path_factory):
    """A model in which only "star leaf" has a common name and a synonym, from the source."""
    root = tmp_path_factory.mktemp("named")
    rows = [
        (path, path.parent.name, *((COMMON_NAME, SYNONYM) if "star" in path.parent.name else ()))
        for path in leaves.glob("train/*/*")
    ]
    table = write_table(root / "labels.csv", "path species common_name synonyms", rows)
    tepal.train(table, backbone=tiny_vit).save(root / "model")
    return root / "model"


@pytest.fixture
def star_photo(leaves):
    return leaves / "train/star leaf/0.jpg"


def test_identify_prints_names_after_existing_keys_and_columns(
    named_directory, model_directory, star_photo, capsys
):
    def identify(directory, *options):
        run_command("identify", directory, star_photo, "--top", 2, *options)
        return capsys.readouterr().out

    assert f"\nstar leaf ({COMMON_NAME}) " in identify(named_directory)
    named, plain = (json.loads(identify(d, "--json")) for d in (named_directory, model_directory))
    for entry in plain["answer"], plain["candidates"][0]:
        entry.update(common_name=COMMON_NAME, synonyms=[SYNONYM])
    assert json.dumps(named) == json.dumps(plain)
    [named], [plain] = (
        csv.DictReader(io.StringIO(identify(directory, "--csv")))
        for directory in (named_directory, model_directory)
    )
    assert list(named.items()) == [
        *plain.items(),
        ("common_name", f"'{COMMON_NAME}"),
        ("common_name_1", f"'{COMMON_NAME}"),
        ("common_name_2", ""),
        ("answer_synonyms", SYNONYM),
    ]


def test_add_keeps_names_and_resolves_synonym(named_directory, leaves, tmp_path, caplog):
    caplog.set_level("INFO", "tepal")
    shutil.copytree(leaves / "test/star leaf", tmp_path / SYNONYM)
    extended = tepal.add(named_directory, tmp_path)
    assert (len(extended.species), extended.parts.photo_counts["star leaf"]) == (6, 11)
    assert extended.common_names == {"star leaf": COMMON_NAME}
    assert extended.synonyms == {"star leaf": (SYNONYM,)}
    assert f"Read '{SYNONYM}' as its synonym 'star leaf'" in caplog.text


def test_export_lists_names_in_species_order(named_directory, tmp_path):
    tepal.export(named_directory, tmp_path / "model.onnx")
    metadata = {
        entry.key: entry.value for entry in onnx.load(tmp_path / "model.onnx").metadata_props
    }
    columns = (json.loads(metadata[key]) for key in ("species", "common_names", "synonyms"))
    named_rows = [row for row in zip(*columns, strict=True) if row[1] or row[2]]
    assert named_rows == [("star leaf", COMMON_NAME, [SYNONYM])]


def test_report_shows_and_searches_names(named_directory, leaves, tmp_path, mobile_page):
    tepal.evaluate(named_directory, leaves, report=tmp_path)
    with (tmp_path / "species.csv").open(encoding="utf-8-sig") as file:
        row = next(row for row in csv.DictReader(file) if row["species"] == "star leaf")
    assert (row["common_name"], row["synonyms"]) == (f"'{COMMON_NAME}", SYNONYM)
    mobile_page.goto((tmp_path / "index.html").as_uri())
    for query in "étoile", "stella":
        mobile_page.fill("#search", query)
        expect(mobile_page.locator(".gallery:visible h3")).to_have_text(
            f"star leaf ({COMMON_NAME})"
        )


def test_species_that_are_synonyms_stay_apart_with_warning(model, tmp_path, caplog):
    table = write_table(tmp_path / "names.csv", "species synonyms", [("star leaf", "Round_leaf")])
    assert tepal.edit(model, names=table).species == model.species
    assert "stay two species: 'round leaf' and 'star leaf'. " in caplog.text
