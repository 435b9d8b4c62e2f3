import hashlib
import json
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from helpers import SMALL_FISHER_CONFIG, read_files, run_command, write_table
from leaves import draw_dataset
from PIL import Image
from safetensors.numpy import load
from typer import BadParameter

import tepal
from tepal.datasets.grid import get_cell_index
from tepal.images.identity import hash_image_data
from tepal.training.training_file import read_training_set

STORED = Path(__file__).parents[1] / "model/stored"
# The first two are one shape, which only their location tells apart.
SPECIES = (
    "Acer nigrum",
    "Acer saccharum",
    "Betula lenta",
    "Rhus radicans",
    "Rhus typhina",
    "Zea mays",
)


class Row(NamedTuple):
    path: Path
    species: str
    observation: str
    latitude: float
    longitude: float
    author: str
    licence: str = "CC0"


@pytest.fixture(scope="module")
def photo_directories(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    draw_dataset(root, train=24, test=0, size=64)
    return sorted((root / "train").iterdir())


@pytest.fixture(scope="module")
def rows(photo_directories):
    """Half of the photos have observation names, which restart in each species."""
    paths = [sorted(directory.iterdir()) for directory in photo_directories]
    paths_by_species = [paths[0][:12], paths[0][12:], *(group[:10] for group in paths[1:5])]
    return [
        Row(
            path, species, f"tree {i // 2}" if i < 6 else "", 10.5 * label, 20.5, f"Ann {label}-{i}"
        )
        for label, species in enumerate(SPECIES)
        for i, path in enumerate(paths_by_species[label])
    ]


@pytest.fixture(scope="module")
def background_paths(photo_directories):
    return sorted(photo_directories[5].iterdir())


@pytest.fixture(scope="module")
def train_directory(tiny_vit, background_paths, tmp_path_factory):
    """A function that trains on `rows`, and returns the saved model's directory."""

    def train(rows, background=background_paths, **options):
        root = tmp_path_factory.mktemp("trained")
        labels = [(path, "Poa annua" if i else "Poa rara") for i, path in enumerate(background)]
        model = tepal.train(
            write_table(root / "labels.csv", " ".join(Row._fields), rows),
            backbone=tiny_vit,
            background=write_table(root / "background.csv", "path species", labels),
            **options,
        )
        model.save(root / "model")
        return root / "model"

    return train


@pytest.fixture(scope="module")
def base_directory(train_directory, rows):
    directory = train_directory(rows)
    parts = tepal.load(directory).parts
    assert parts.calibration.geographic_prior and parts.calibration.calibrator.background
    assert len(parts.stored_pictures) == len(rows)
    return directory


@pytest.fixture
def run_edit(base_directory, tmp_path, empty_cache, empty_index):
    """A function that edits a copy of the model in place, and returns its files."""

    def run(*options, directory=base_directory):
        copy = shutil.copytree(directory, tmp_path / "model")
        run_command("edit", copy, "-o", copy, *options)
        return read_files(copy)

    return run


def relabel_rows(rows, new_names):
    return [row._replace(species=new_names.get(row.species, row.species)) for row in rows]


def assert_equal_except_renames(files, expected_directory, renames):
    """Compare `files` with a model, whose manifest lacks only the hashes of `renames`."""
    expected = read_files(expected_directory)
    for contents in files, expected:
        contents["manifest.json"] = json.loads(contents["manifest.json"])
    hashes = (hashlib.sha256(name.lower().encode()).hexdigest()[:16] for name in renames)
    expected_renames = dict(zip(hashes, renames.values(), strict=True))
    assert files["manifest.json"]["settings"].pop("renames", {}) == expected_renames
    assert files == expected


def compute_photo_id(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()[:32]


@pytest.mark.parametrize(
    "new_names",
    [
        {"Rhus radicans": "Toxicodendron radicans"},
        {"Acer nigrum": "Zea mays", "Zea mays": "Acer nigrum"},
        {"Betula lenta": "birch"},
        {"Rhus typhina": "Rhus radicans"},
        {"Betula lenta": "Abies alba", "Zea mays": "Abies alba"},
    ],
    ids=["rename", "swap", "not latin", "merge", "merge into new name"],
)
def test_rename_equals_retraining(new_names, run_edit, train_directory, rows):
    files = run_edit(*(f"--rename={old.lower()}={new}" for old, new in new_names.items()))
    renames = {old: new for old, new in new_names.items() if old not in new_names.values()}
    assert_equal_except_renames(files, train_directory(relabel_rows(rows, new_names)), renames)


def test_merge_keeps_one_copy_of_shared_photo(run_edit, train_directory, rows):
    directory = train_directory([*rows, rows[-1]._replace(species="Betula lenta")])
    files = run_edit("--rename", "Zea mays=betula_lenta", directory=directory)
    renames = {"Zea mays": "Betula lenta"}
    assert_equal_except_renames(files, train_directory(relabel_rows(rows, renames)), renames)


def test_remove_species_equals_retraining(run_edit, train_directory, rows):
    files = run_edit("--remove-species", "Betula lenta")
    assert files == read_files(train_directory([r for r in rows if r.species != "Betula lenta"]))


def test_remove_photo_equals_retraining(
    run_edit, train_directory, rows, background_paths, tmp_path
):
    retagged = tmp_path / "retagged.jpg"  # with a JPEG comment
    content = rows[30].path.read_bytes()
    retagged.write_bytes(content[:2] + b"\xff\xfe\x00\x04hi" + content[2:])
    references = rows[0].path, compute_photo_id(rows[40].path)[:12], retagged, background_paths[-1]
    files = run_edit(*(f"--remove-photo={reference}" for reference in references))
    remaining = [row for index, row in enumerate(rows) if index not in (0, 30, 40)]
    assert files == read_files(train_directory(remaining, background_paths[:-1]))


def test_names_equal_retraining(run_edit, train_directory, rows, tmp_path):
    names = [("Toxicodendron radicans", "poison ivy", "Rhus radicans", "Anacardiaceae")]
    table = write_table(tmp_path / "names.csv", "species common_name synonyms family", names)
    files = run_edit("--names", table, "--rename", "Rhus radicans=Toxicodendron radicans")
    assert b"poison ivy" in files["manifest.json"]
    renames = {"Rhus radicans": "Toxicodendron radicans"}
    expected_directory = train_directory(relabel_rows(rows, renames), names=table)
    assert_equal_except_renames(files, expected_directory, renames)


def test_common_names_change_only_the_manifest(run_edit, base_directory, tmp_path):
    table = write_table(tmp_path / "names.csv", "species common_name", [("Zea mays", "maize")])
    files, old_files = run_edit("--names", table), read_files(base_directory)
    assert [name for name in files if files[name] != old_files[name]] == ["manifest.json"]
    assert tepal.load(tmp_path / "model").common_names == {"Zea mays": "maize"}


@pytest.fixture
def named_model(base_directory, tmp_path):
    names = [
        ("Rhus radicans", "poison ivy", "Toxicodendron radicans", "Anacardiaceae"),
        ("Acer nigrum", "black maple", "Acer saccharum", "Sapindaceae"),
    ]
    table = write_table(tmp_path / "names.csv", "species common_name synonyms family", names)
    return tepal.edit(base_directory, names=table)


def test_rename_to_synonym_makes_old_name_a_synonym(named_model):
    renames = [("Rhus radicans", "Toxicodendron radicans"), ("Acer nigrum", "Acer saccharum")]
    assert tepal.edit(named_model, rename=renames).synonyms == {
        "Acer saccharum": ("Acer nigrum",),
        "Toxicodendron radicans": ("Rhus radicans",),
    }


def test_rename_reports_inherited_common_name_and_family(named_model, caplog):
    caplog.set_level("INFO", "tepal")
    renames = {"Rhus radicans": "Rubus idaeus", "Acer nigrum": "Acer rubrum", "Zea mays": "corn"}
    tepal.edit(named_model, rename=renames)
    assert [message.partition(". ")[0] for message in caplog.messages if "keeps" in message] == [
        "'Acer rubrum' keeps the common name 'black maple' of 'Acer nigrum'",
        "'Rubus idaeus' keeps the common name 'poison ivy' and the family 'Anacardiaceae' "
        "of 'Rhus radicans'",
    ]


@pytest.mark.parametrize("rename", ["Zea mays=corn", ["Zea mays", "corn"], {"Zea mays": None}])
def test_invalid_rename_argument_is_rejected(rename, base_directory):
    with pytest.raises(tepal.TepalError, match="rename must map old names to new ones"):
        tepal.edit(base_directory, rename=rename)


def test_removed_data_leaves_no_trace(run_edit, base_directory, rows, background_paths):
    base_model = tepal.load(base_directory)
    parts = base_model.parts
    stored_set = read_training_set(parts.training_file, parts.taxonomy)
    removed_rows = [row for row in rows if row.species == "Zea mays"] + [rows[7]]
    cell = get_cell_index((removed_rows[0].latitude, removed_rows[0].longitude))
    traces = [b"Zea", b"Poa rara", np.int32(cell).tobytes()]
    for path in *(row.path for row in removed_rows), background_paths[0]:
        vector = base_model.embed(path).astype(np.float16)
        traces += [bytes.fromhex(compute_photo_id(path)), vector.tobytes()]
    for row in removed_rows:
        photo_id = compute_photo_id(row.path)
        index = stored_set.file_hashes.index(bytes.fromhex(photo_id))
        traces += [
            photo_id.encode(),
            f'"{row.author}"'.encode(),
            parts.stored_pictures[photo_id].jpeg,
            hash_image_data(row.path.read_bytes()),
            stored_set.fingerprints.perceptual_hashes[index].tobytes(),
        ]
        if row.observation:
            traces.append(stored_set.hash_observations()[index].tobytes())

    def find_traces(files):
        data_files = (data for name, data in files.items() if not name.startswith(("backb", "enc")))
        content = b"".join(data_files)
        return [trace for trace in traces if trace in content]

    assert find_traces(read_files(base_directory)) == traces
    options = ["--remove-species=Zea mays", "--remove-species=Poa rara"]
    assert find_traces(run_edit(*options, "--remove-photo", rows[7].path)) == []


def test_edit_drops_salt_of_earlier_format(tiny_vit, rows, tmp_path, monkeypatch, caplog):
    salt = bytes(range(100, 116))  # formats 5 and 6 derived it from all the photos
    with monkeypatch.context() as patch:
        patch.setattr("tepal.features.training_set.OBSERVATION_SALT", salt)
        table = write_table(tmp_path / "labels.csv", " ".join(Row._fields), rows)
        model = tepal.train(table, backbone=tiny_vit)
    assert salt in model.parts.training_file.read()
    tepal.edit(model, remove_photos=rows[7].path).save(tmp_path / "model")
    assert not any(salt in content for content in read_files(tmp_path / "model").values())
    assert "so they are dropped" in caplog.text
    parts = tepal.load(tmp_path / "model").parts
    observations = load(parts.training_file.read())["numbers"][:, 2]
    assert np.count_nonzero(np.bincount(observations) == 2) == 18


@pytest.mark.parametrize(
    "name", sorted(path.parent.name for path in STORED.glob("*/manifest.json"))
)
def test_rename_works_on_every_stored_model(name, tmp_path):
    model = tepal.load(STORED / name)
    tepal.edit(model, rename={model.species[0]: "Aaa"}).save(tmp_path / "model")
    edited_model = tepal.load(tmp_path / "model")
    assert edited_model.species == ("Aaa", *model.species[1:])
    if not model.parts.training_file:
        vectors = model.embed(STORED / "leaf.png")
        assert (edited_model.log_probabilities(vectors) == model.log_probabilities(vectors)).all()


def test_fisher_model_renames_but_refuses_other_edits(rows, tmp_path):
    def write_labels(rows):
        return write_table(tmp_path / "labels.csv", " ".join(Row._fields), rows)

    is_first_photo = [row.author.endswith(("-0", "-2", "-6", "-7")) for row in rows]
    training_rows = [row for row, flag in zip(rows, is_first_photo, strict=True) if flag]
    model = tepal.train(write_labels(training_rows), method="fisher", config=SMALL_FISHER_CONFIG)
    tepal.edit(model, rename={"Acer nigrum": "Zelkova serrata"}).save(tmp_path / "model")
    assert b"nigrum" not in b"".join(read_files(tmp_path / "model").values())
    # The renamed species' other photos of "tree 0" and "tree 1" are still recognised.
    other_rows = [row for row in rows if row.species == "Acer nigrum" and row not in training_rows]
    table = write_labels(relabel_rows(other_rows, {"Acer nigrum": "Zelkova serrata"}))
    expected = tepal.evaluate(tmp_path / "model", table)
    assert expected == tepal.evaluate(model, write_labels(other_rows))
    assert expected.left_out_as_trained >= 2
    for options in (
        {"rename": {"Acer nigrum": "Acer saccharum"}},
        {"remove_species": "Zea mays"},
        {"remove_photos": rows[0].path},
    ):
        with pytest.raises(tepal.TepalError, match=r"cannot .*the method fisher needs the photos"):
            tepal.edit(model, **options)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ([], BadParameter, "give --rename"),
        (["--rename=Zea mays"], BadParameter, "OLD=NEW"),
        (["--rename=Zea mais=x"], tepal.TepalError, "Did you mean 'Zea mays'"),
        (["--rename=Zea mays= "], tepal.TepalError, "not the name of a species"),
        (["--rename=Zea mays=unknown"], tepal.TepalError, "not the name of a species"),
        (["--rename=Zea mays=corn", "--rename=zea mays=maize"], tepal.TepalError, "to both"),
        (["--rename=Zea mays=corn", "--remove-species=Zea mays"], tepal.TepalError, "both renamed"),
        ([f"--remove-species={name}" for name in SPECIES[1:]], tepal.TepalError, "needs two"),
        (["--remove-photo=0123456789ab"], tepal.TepalError, "has 0 photos whose id"),
        (["--remove-photo="], tepal.TepalError, "neither a file nor a photo id"),
        ([f"--remove-photo={STORED / 'leaf.png'}"], tepal.TepalError, "not trained on"),
    ],
)
def test_invalid_edit_changes_nothing(options, error, message, run_edit, base_directory, tmp_path):
    with pytest.raises(error, match=message):
        run_edit(*options)
    assert read_files(tmp_path / "model") == read_files(base_directory)


def test_remove_photo_finds_deleted_file_directory_and_copy(leaves, tiny_vit, tmp_path, caplog):
    source = shutil.copytree(leaves / "train", tmp_path / "photos")
    original, copy = source / "round leaf/0.jpg", source / "round leaf/copy.jpg"
    Image.open(original).reduce(2).save(copy, quality=90)
    tepal.train(source, backbone=tiny_vit).save(directory := tmp_path / "model")
    Image.open(original).save(other_copy := tmp_path / "other.png")
    with pytest.raises(tepal.TepalError, match="nearly identical photo: give its id"):
        tepal.edit(directory, remove_photos=other_copy)
    original.unlink()
    model = tepal.edit(directory, remove_photos=[original, source / "star leaf"])
    assert "star leaf" not in model.species and sum(model.parts.photo_counts.values()) == 40
    assert f"identical to a removed one: {compute_photo_id(copy)}." in caplog.text


def test_edit_refuses_to_replace_unrelated_model(base_directory, model_directory, tmp_path):
    output = shutil.copytree(model_directory, tmp_path / "model")
    with pytest.raises(tepal.TepalError, match="unrelated model"):
        run_command("edit", base_directory, "-o", output, "--remove-species", "Zea mays")
    assert read_files(output) == read_files(model_directory)
    assert list(tmp_path.iterdir()) == [output]


def test_edit_keeps_groups_that_derive_from_unstored_fields(rows, tiny_vit, tmp_path):
    def train(rows):
        # An observer's photos are one group, although a model does not store the observer.
        cells = [(row.path, row.species, row.author[-1]) for row in rows]
        table = write_table(tmp_path / "labels.csv", "path species observer", cells)
        return tepal.train(table, backbone=tiny_vit, split_by="observer")

    tepal.edit(train(rows), remove_species="Acer nigrum").save(tmp_path / "edited")
    train([row for row in rows if row.species != "Acer nigrum"]).save(tmp_path / "retrained")
    assert read_files(tmp_path / "edited") == read_files(tmp_path / "retrained")
