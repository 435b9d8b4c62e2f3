"""`add` on a survey whose confirmed name `edit` has since changed in the model."""

import json

import pytest
from helpers import read_files

import tepal


def confirm_record(survey, name, record_id=1):
    survey.confirm(record_id, survey.get_record(record_id).version, name)


@pytest.mark.parametrize("new_name", ["Acer rubrum", "round leaf"], ids=["rename", "merge"])
def test_add_follows_successive_renames(survey, model, new_name, tmp_path):
    confirm_record(survey, "star leaf")
    tepal.edit(model, rename={"star leaf": "maple"}).save(tmp_path / "renamed")
    renamed = tepal.edit(tmp_path / "renamed", rename={"maple": new_name})
    counts = renamed.parts.photo_counts
    extended = tepal.add(renamed, survey)
    assert extended.parts.photo_counts == counts | {new_name: counts[new_name] + 3}
    assert tepal.add(extended, survey).parts.photo_counts == extended.parts.photo_counts


@pytest.mark.parametrize("new_name", ["Poa annua", "round leaf"], ids=["rename", "merge"])
def test_add_again_keeps_rename_of_species_from_the_survey(survey, card, model, new_name):
    confirm_record(survey, "Pao annua")
    renamed = tepal.edit(tepal.add(model, survey), rename={"Pao annua": new_name})
    confirm_record(survey, "Pao annua", record_id=2)
    for path in card.glob("IMG_0*"):
        path.unlink()
    extended, counts = tepal.add(renamed, survey), renamed.parts.photo_counts
    assert extended.parts.photo_counts == counts | {new_name: counts[new_name] + 3}
    assert extended.parts.taxonomy == renamed.parts.taxonomy


def test_earlier_name_in_later_survey_is_another_species(card, model, tmp_path, caplog):
    tepal.edit(model, rename={"star leaf": "maple"}).save(directory := tmp_path / "renamed")
    with tepal.survey(directory, card, tmp_path / "later") as survey:
        confirm_record(survey, "star leaf")
        counts = tepal.add(directory, survey).parts.photo_counts
    assert (counts["Star leaf"], counts["maple"]) == (3, 8)
    assert "'Star leaf' was renamed to 'maple'" in caplog.text


def test_removal_erases_earlier_names(model):
    renamed = tepal.edit(model, rename={"star leaf": "maple"})
    assert tepal.info(renamed).reveals.earlier_name_hashes == 1
    assert "renames" not in tepal.edit(renamed, remove_species="maple").parts.settings


def test_saved_model_does_not_contain_earlier_name(model, tmp_path):
    tepal.edit(model, rename={"star leaf": "maple"}).save(tmp_path / "renamed")
    assert not any(b"star leaf" in content for content in read_files(tmp_path / "renamed").values())


@pytest.mark.parametrize("renames", [None, 1, ["maple"], {"a": ["maple"]}])
def test_malformed_renames_are_reported_on_load(model, tmp_path, renames):
    model.save(tmp_path / "model")
    manifest = json.loads((path := tmp_path / "model/manifest.json").read_text())
    manifest["settings"]["renames"] = renames
    path.write_text(json.dumps(manifest))
    with pytest.raises(tepal.TepalError, match=r"damaged.*settings\.renames"):
        tepal.load(tmp_path / "model")


def test_rename_to_missing_species_is_ignored(survey, model):
    confirm_record(survey, "Pao annua")
    renamed = tepal.edit(tepal.add(model, survey), rename={"Pao annua": "Poa annua"})
    stale_model = tepal.edit(renamed, remove_species="Poa annua")
    stale_model.parts.settings["renames"] = renamed.parts.settings["renames"]
    assert set(tepal.add(stale_model, survey).species) == {*model.species, "Pao annua"}
