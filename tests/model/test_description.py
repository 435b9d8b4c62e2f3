import json
from pathlib import Path

import pytest
from helpers import run_command, write_table

import tepal

STORED = Path(__file__).parent / "stored"


def test_info_reports_what_the_saved_model_holds(leaves, tiny_vit, tmp_path, capsys):
    rows = [
        (
            path,
            path.parent.name,
            f"plant {int(path.stem) // 2}",
            f"Ann {path.stem}",
            licence,
            "\x1b[2J",
        )
        for path in leaves.glob("train/*/*")
        for licence in [{"0": "CC0", "1": "CC BY 4.0"}.get(path.stem, "")]
    ]
    header = "path species observation author licence common_name"
    model = tepal.train(write_table(tmp_path / "labels.csv", header, rows), backbone=tiny_vit)
    model.save(tmp_path / "open")
    model.save(tmp_path / "all", examples=True)

    run_command("info", tmp_path / "open", "--json")
    description = json.loads(capsys.readouterr().out)
    assert description["picture_licences"] == {"CC0": 6, "CC BY 4.0": 6}
    assert (description["photos"], description["backbone_licence"]) == (48, "cc0-1.0")
    assert description["estimate"]["top1"] == model.estimate.top1
    assert [entry["photos"] for entry in description["species"]] == [8] * 6
    assert description["reveals"] == {
        "hashes": 48,
        "embeddings": 48,
        "pictures": 12,
        "pictures_without_open_licence": 0,
        "authors": ["Ann 0", "Ann 1"],
        "earlier_name_hashes": 0,
        "squares": 0,
        "observation_hashes": 24,
        "background_embeddings": 0,
        "background_species": [],
    }
    run_command("info", tmp_path / "all")
    output = capsys.readouterr().out
    assert "  48 small pictures, 36 without an open licence\n" in output
    assert "It holds no location, " in output and "\x1b" not in output


@pytest.mark.parametrize(
    "name", sorted(path.parent.name for path in STORED.glob("*/manifest.json"))
)
def test_info_describes_every_stored_model(name, capsys):
    manifest = json.loads((STORED / name / "manifest.json").read_text())
    description = tepal.info(STORED / name)
    expected = [(entry["name"], entry["photos"]) for entry in manifest["species"]]
    assert [(entry.name, entry.photos) for entry in description.species] == expected
    assert bool(description.reveals.squares) == bool(
        (manifest.get("trust") or {}).get("place_reach")
    )
    assert bool(description.reveals.background_embeddings) == bool(manifest.get("background"))
    run_command("info", STORED / name)
    assert capsys.readouterr().out.splitlines()[-1].startswith(expected[-1][0])
    json.dumps(description.to_json())
