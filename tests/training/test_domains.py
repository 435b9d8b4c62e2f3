"""ImageCLEF directories in which a leaf shape belongs to a different species in each domain."""

import json
import shutil
from collections import defaultdict
from statistics import fmean

import numpy as np
import pytest
from helpers import SMALL_FISHER_CONFIG
from leaves import SPECIES, draw_leaf

import tepal
from tepal.datasets.source import read_source

SHAPES = list(SPECIES)[:3]
NAMES = ["Acer a", "Betula b", "Cornus c"]
DOMAINS = [
    ("SheetAsBackground", "Leaf"),
    ("NaturalBackground", "Flower"),
    ("NaturalBackground", "Fruit"),
]
PRESETS = "run1", "run2", "run3"
XML_TEMPLATE = """<?xml version="1.0" encoding="UTF-8"?>
<Image><IndividualPlantId>{}</IndividualPlantId><Author>{}</Author>
<Type>{}</Type><Content>{}</Content><ClassId>{}</ClassId></Image>"""


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """A source whose files are named by three digits: the domain, the species and an index."""
    root, rng = tmp_path_factory.mktemp("imageclef"), np.random.default_rng(0)
    for split, photo_count in ("train", 8), ("test", 3):
        (root / split).mkdir()
        for domain, species, index in np.ndindex(3, 3, photo_count):
            path = root / split / f"{domain}{species}{index}.jpg"
            draw_leaf(SPECIES[SHAPES[(species + domain) % 3]], rng, 96).save(path)
            fields = f"{split}{species}{index // 2}", index % 2, *DOMAINS[domain], NAMES[species]
            path.with_suffix(".xml").write_text(XML_TEMPLATE.format(*fields))
    return root


@pytest.fixture(scope="module", params=["frozen", "fisher"])
def models_directory(request, dataset, tiny_vit, tmp_path_factory):
    """A directory with one model for each of the presets `run1`, `run2` and `run3`."""
    domain_settings = {
        "sheet_descriptors": ["colour:pca"],
        "natural_descriptors": ["c-sift:1", "colour:pca"],
    }
    root = tmp_path_factory.mktemp("models")
    for preset in PRESETS:
        config = SMALL_FISHER_CONFIG | ({} if preset == "run1" else domain_settings)
        options = {"config": config} if request.param == "fisher" else {"backbone": tiny_vit}
        tepal.train(dataset, method=request.param, preset=preset, **options).save(root / preset)
    return root


def test_presets_route_by_nothing_by_background_and_by_organ(models_directory, dataset):
    run1, run2, run3 = (
        tepal.evaluate(models_directory / preset, dataset).by_background for preset in PRESETS
    )
    assert max(run1["sheet"].top1, run1["natural"].top1, run2["natural"].top1) < 0.8
    assert min(run2["sheet"].top1, run3["sheet"].top1, run3["natural"].top1) > 0.85


def test_identify_prefers_organ_option_to_xml_and_falls_back_to_general_classifier(
    models_directory, dataset, tmp_path, caplog
):
    model, photo = tepal.load(models_directory / "run3"), dataset / "test/100.jpg"
    assert model.identify(photo, reject=False)[0].answer.name == "Acer a"
    assert model.identify(photo, organ="Fruits", reject=False)[0].answer.name == "Cornus c"
    [general_result] = tepal.load(models_directory / "run1").identify(photo)
    expected = {each.species: each.probability for each in general_result.candidates}
    photo_without_xml = shutil.copy(photo, tmp_path)
    for organ in None, "bark", "root":
        [result] = model.identify(photo_without_xml, organ=organ)
        actual = {each.species: each.probability for each in result.candidates}
        assert actual == pytest.approx(expected, abs=0.005)
    assert "no classifier for 'root'" in caplog.text


def test_species_missing_from_domain_keeps_general_probability(dataset, tiny_vit, tmp_path):
    source = shutil.copytree(dataset, tmp_path / "source", ignore=shutil.ignore_patterns("12?.*"))
    model = tepal.train(source, preset="run3", backbone=tiny_vit)
    vectors = model.embed(dataset / "test")
    general, routed = (
        np.exp(model.log_probabilities(vectors, [organ] * len(vectors))) for organ in ("", "flower")
    )
    assert routed[:, 2] == pytest.approx(general[:, 2])
    assert not np.allclose(routed, general, atol=0.1)
    assert routed.sum(axis=1) == pytest.approx(1, abs=1e-5)


@pytest.mark.slow
def test_run_file_reproduces_imageclef_score_of_each_background(models_directory, dataset, run_cli):
    model_directory, ranks = models_directory / "run2", {}
    run_file = run_cli("identify", model_directory, dataset / "test", "--run-file").stdout
    for file_name, *species_words, rank, _ in map(str.split, run_file.splitlines()):
        ranks[file_name, " ".join(species_words)] = int(rank)
    assert len(ranks) == 27 * 3
    scores = json.loads(run_cli("evaluate", model_directory, dataset, "--json").stdout)
    for background in "sheet", "natural":
        reciprocal_ranks = defaultdict(lambda: defaultdict(list))  # by observer, then observation
        for record in read_source(dataset):
            if record.split == "test" and (record.organ == "sheet") == (background == "sheet"):
                rank = ranks[record.path.name, record.species]
                reciprocal_ranks[record.observer][record.observation].append(1 / rank)
        observer_scores = [
            fmean(map(fmean, observations.values())) for observations in reciprocal_ranks.values()
        ]
        score = scores["by_background"][background]["imageclef_score"]
        assert score == pytest.approx(fmean(observer_scores))


def test_run_file_rejects_duplicate_file_names(model_directory, dataset, run_cli):
    photos = dataset / "train/000.jpg", dataset / "test/000.jpg"
    process = run_cli("identify", model_directory, *photos, "--run-file")
    assert process.returncode == 1 and "Rename one" in process.stderr


def test_read_source_names_damaged_xml_and_leaves_photo_without_xml_unlabelled(dataset, tmp_path):
    source = shutil.copytree(dataset / "test", tmp_path / "source")
    (source / "000.xml").unlink()
    assert [record.path.name for record in read_source(source) if not record.species] == ["000.jpg"]
    (source / "000.xml").write_text("<Image>")
    with pytest.raises(tepal.TepalError, match=r"000\.xml"):
        read_source(source)


def test_read_source_never_reads_test_photos_as_training_photos(dataset, tmp_path):
    source = shutil.copytree(dataset, tmp_path / "source")
    for path in source.glob("train/*.xml"):
        path.unlink()
    assert {record.split for record in read_source(source) if record.species} == {"test"}
    (source / "train/000.xml").write_bytes("<Image>Novák</Image>".encode("cp1252"))
    with pytest.raises(tepal.TepalError, match="UTF-8"):
        read_source(source)
    for split in "train", "test":
        shutil.copytree(dataset / split, tmp_path / f"packed/PlantTask{split.title()}Package")
    with pytest.raises(tepal.TepalError, match="TestPackage seems to hold test photos"):
        read_source(tmp_path / "packed")


def test_read_source_ignores_other_xml_in_class_directories(leaves, tmp_path):
    source = shutil.copytree(leaves / "test", tmp_path / "photos")
    expected = read_source(source)
    for record in expected:
        record.path.with_suffix(".xml").write_text("<annotation><name>box</name></annotation>")
    assert read_source(source) == expected


def test_read_source_reads_real_imageclef_directories(data_directory):
    records = read_source(data_directory / "imageclef2013")
    assert (len(records), len({record.species for record in records})) == (899, 5)
    for split, expected_count in ("train", 36), ("test", 7):
        assert (
            len({record.observation for record in records if record.split == split})
            == expected_count
        )
    assert {record.organ for record in records} == {"sheet"}
    assert all(record.observer for record in records)
