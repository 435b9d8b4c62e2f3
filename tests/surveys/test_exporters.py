import csv
import json
import zipfile
from datetime import datetime
from pathlib import Path
from xml.etree import ElementTree

import openpyxl
import pytest
from dwca.darwincore.utils import qualname
from dwca.read import DwCAReader
from helpers import run_command
from PIL import Image
from PIL.ExifTags import IFD

import tepal
from tepal import TepalError
from tepal.datasets.source import read_records
from tepal.images.exif import read_capture_metadata
from tepal.surveys.exporters.sensitive_taxa import SensitiveTaxa
from tepal.surveys.positions import compute_distance
from tepal.surveys.records import UNKNOWN_TAXON, ModelAnswer, Record, RecordCandidate, Species
from tepal.surveys.rows import write_row
from tepal.surveys.taxa import TaxonResolver

NOTE = '=1+1\t"<b>&\nunder the bridge \x00é'
FILE_NAMES = {
    "csv": "out.csv",
    "xlsx": "out.xlsx",
    "geojson": "out.geojson",
    "dwca": "out.zip",
    "inaturalist": "upload",
    "species": "species.csv",
}


@pytest.fixture
def reviewed_survey(survey):
    """A survey with two confirmed records, a rejected one and three unreviewed ones."""
    orchid, grass, rejected, *_ = survey.list_records()
    for record, name in (orchid, "Cypripedium calceolus"), (grass, "Poa annua"):
        [record] = survey.confirm(record.id, record.version, name).records
        survey.annotate(record.id, record.version, NOTE)
    survey.reject(rejected.id, rejected.version)
    return survey


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_tables_and_map_agree(reviewed_survey, tmp_path):
    for name in ("out.csv", "out.xlsx", "out.geojson") * 2:  # an export may be replaced
        run_command("records", reviewed_survey.path, "-o", tmp_path / name)
    rows = read_csv(tmp_path / "out.csv")
    assert [row["identified_by"] for row in rows] == ["person"] * 2 + ["model"] * 3
    first = [rows[0][key] for key in "name date time utc_offset latitude longitude note".split()]
    assert first[:4] == ["Cypripedium calceolus", "2026-06-14", "09:17:23", "UTC+02:00"]
    assert first[4:] == ["43.04321", "-89.43765", f"'{NOTE}"]
    header, *sheet_rows = openpyxl.load_workbook(tmp_path / "out.xlsx")["Records"].rows
    cells = dict(zip((cell.value for cell in header), sheet_rows[0], strict=True))
    assert (cells["date"].value, cells["longitude"].value) == (datetime(2026, 6, 14), -89.43765)
    assert (cells["note"].data_type, cells["note"].value[:4]) == ("s", "=1+1")
    features = json.loads((tmp_path / "out.geojson").read_bytes())["features"]
    assert features[0]["geometry"] == {"type": "Point", "coordinates": [-89.43765, 43.04321]}
    assert [feature["id"] for feature in features] == [row["id"] for row in rows]


def test_species_list_counts_persons_and_model_apart(reviewed_survey, tmp_path):
    record = reviewed_survey.list_records()[3]
    reviewed_survey.confirm(record.id, record.version, reviewed_survey.list_records()[4].taxon.name)
    tepal.records(reviewed_survey, tmp_path / "species.csv", format="species")
    [row] = [row for row in read_csv(tmp_path / "species.csv") if row["records"] == "2"]
    assert (row["identified_by_person"], row["identified_by_model"], row["photos"]) == tuple("116")


def test_archive_is_valid_and_read_back(reviewed_survey, tmp_path):
    path = tmp_path / "out.zip"
    tepal.records(reviewed_survey, path, observer="A <b>", licence="cc-by")
    with DwCAReader(str(path)) as archive:
        rows = list(archive)
        assert archive.metadata.find("dataset/creator/individualName/surName").text == "A <b>"
    terms = "scientificName eventDate decimalLongitude coordinateUncertaintyInMeters identifiedBy"
    values = [rows[0].data[qualname(term)] for term in terms.split()]
    assert values == [
        "Cypripedium calceolus",
        "2026-06-14T09:17:23+02:00",
        "-89.43765",
        "8",
        "A <b>",
    ]
    assert [(record.species, record.latitude) for record in read_records(path)] == [
        ("Cypripedium calceolus", 43.04321),
        ("Poa annua", 43.04421),
    ]
    tepal.records(reviewed_survey, path, confirmed=False)
    with DwCAReader(str(path)) as archive:
        statuses = [row.data[qualname("identificationVerificationStatus")] for row in archive]
    assert statuses == ["verified"] * 2 + ["unverified"] * 3


def test_upload_has_tagged_copies_of_confirmed_photos(reviewed_survey, card, model_directory):
    upload = card / "upload"
    tepal.records(reviewed_survey, upload, format="inaturalist")
    paths = sorted(upload.glob("*.jpg"))
    assert [path.name.split()[0] for path in paths] == ["Cypripedium"] * 3 + ["Poa"] * 3
    metadata = read_capture_metadata(paths[0].read_bytes())
    assert metadata.coordinates == pytest.approx((43.04321, -89.43765), abs=1e-6)
    assert (metadata.utc_offset, metadata.accuracy) == (7200, 8)
    xmp = ElementTree.fromstring(Image.open(paths[0]).info["xmp"])
    assert [item.text for item in xmp.iterfind(".//{*}Bag/{*}li")] == ["Cypripedium calceolus"]
    with tepal.survey(model_directory, card, reviewed_survey.path) as result:
        assert result.update.new_photo_count == 0


def read_all_text(path):
    """Return the names and the content of everything in `path`, with EXIF values decoded."""
    if path.is_dir():
        return " ".join(f"{file.name} {read_all_text(file)}" for file in path.iterdir())
    if path.suffix == ".jpg":
        exif = (image := Image.open(path)).getexif()
        return f"{exif} {exif.get_ifd(IFD.Exif)} {image.info['xmp']}" + str(
            read_capture_metadata(path.read_bytes())
        )
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return " ".join(archive.read(name).decode() for name in archive.namelist())
    return path.read_text("utf-8")


@pytest.mark.parametrize("format", FILE_NAMES)
def test_obscuring_holds_in_every_format(reviewed_survey, tmp_path, format):
    for record in reviewed_survey.list_records()[1:]:  # only the orchid is from 14 June
        if record.time.day == 14:
            reviewed_survey.reject(record.id, record.version)
    private_values = ["43.0432", "09:17", "2026-06-14", "2026:06:14", ">46187<", "IMG_", "bridge"]
    leaks = []
    for index, obscure in enumerate([None, ["Cypripedium calceolus L."]]):
        path = tmp_path / str(index) / FILE_NAMES[format]
        result = tepal.records(
            reviewed_survey, path, format=format, confirmed=False, obscure=obscure
        )
        leaks.append([value for value in private_values if value in read_all_text(path)])
    assert leaks[0] and not leaks[1]
    assert result.obscured_count == 1


def test_obscured_record_is_last_and_within_its_uncertainty(reviewed_survey, tmp_path):
    tepal.records(reviewed_survey, tmp_path / "out.csv", obscure=["Cypripedium"])
    *others, row = rows = read_csv(tmp_path / "out.csv")
    assert (row["latitude"], row["longitude"], row["date"]) == ("43.1", "-89.5", "2026-06")
    assert compute_distance((43.1, -89.5), (43.0, -89.4)) < int(row["uncertainty_m"]) < 16_000
    assert others[0]["latitude"] == "43.04421"
    assert not any(row["record"] for row in rows)


SPECIES = [
    Species("Cypripedium calceolus", "Cypripedium", "Orchidaceae", "lady's slipper",
            ("Calceolus marianus",)),
    Species("Cypripedium acaule", "Cypripedium", "Orchidaceae"),
    Species("Orchis mascula", "Orchis", "Orchidaceae"),
    Species("Poa annua", "Poa", "Poaceae"),
]  # fmt: skip


def is_obscured(entries, name, *, is_confirmed=False, candidate_probability=0.0):
    taxon = TaxonResolver(SPECIES).resolve_name(name) if name else UNKNOWN_TAXON
    candidate = RecordCandidate(SPECIES[0].name, candidate_probability, *SPECIES[0][1:3])
    answer = ModelAnswer(UNKNOWN_TAXON if is_confirmed else taxon, 0.9, (candidate,))
    fields = dict.fromkeys(Record.__annotations__)
    fields |= {"answer": answer, "confirmed_taxon": taxon if is_confirmed else None}
    return SensitiveTaxa(entries, SPECIES).matches_record(Record(**fields))


@pytest.mark.parametrize(
    "entry",
    [
        "Cypripedium calceolus",
        "CYPRIPEDIUM CALCEOLUS",
        "Cypripedium calceolous",
        "Cypripedium calceolus L. (regionally extinct)",
        "Cypripedium calceolus var. pubescens",
        "Orchidaceae;Cypripedium;calceolus;EN",
        "12,Cypripedium calceolus,Orchidaceae",
        "Lady's Slipper",
        "Cypripedium Calceolus",
        "Calceolus marianus",
    ],
)
def test_listed_species_obscures_its_ancestors_and_likely_candidates(entry):
    for name in ("Cypripedium calceolus", "Cypripedium", "Orchidaceae"):
        assert is_obscured([entry], name, is_confirmed=True)
    assert is_obscured([entry], "Poa annua", candidate_probability=0.05)
    assert not is_obscured([entry], "Poa annua", candidate_probability=0.04)
    for name in ("Cypripedium acaule", "Orchis mascula", "Poa annua", "Poa"):
        assert not is_obscured([entry], name, is_confirmed=True)


@pytest.mark.parametrize(
    "entry",
    [
        "cypripedium",
        "Cypripëdium",
        "Cypripedium spp.",
        "Cypripedium L.",
        "Cypripedium (all species)",
        "Cypripedium,all",
        "Cypripedium,vulnerable",
        "Cypripedium;rare",
        "Cypripedium\tgenus",
        "Cypripedium Linnaeus, 1753",
        "Orchidaceae Juss.",
        "Panax ginseng, Cypripedium",
    ],
)
def test_listed_genus_or_family_obscures_its_species(entry):
    assert is_obscured([entry], "Cypripedium acaule")
    assert is_obscured([entry], "Cypripedium reginae", is_confirmed=True)
    assert not is_obscured([entry], "Poa annua")


def test_doubt_is_resolved_by_obscuring():
    assert is_obscured(["Orchis militaris, O. mascula"], "Orchis mascula", is_confirmed=True)
    assert is_obscured(["Orchidaceae"], "Ophrys apifera", is_confirmed=True)  # of unknown family
    assert is_obscured(["Cypripedium reginae"], "Cypripedium acaule")  # the model lacks it
    assert is_obscured(["Panax quinquefolius"], "")  # unknown, and the model lacks the genus
    assert not is_obscured(["Panax quinquefolius"], "Poa annua")
    assert not is_obscured(["Cypripedium reginae"], "Cypripedium acaule", is_confirmed=True)


@pytest.mark.parametrize(
    "name",
    [
        "Ophrys cf. apifera",
        "cf. Ophrys apifera",
        "Ophrys aff. fuciflora",
        "Ophrys fuciflora agg.",
        "Ophrys fuciflora?",
        "Ophrys fuciflora/apifera",
        "Ophrys insectifera x apifera",
        "Ophrys sp. 1",
        "Ophrys indet.",
        "O. apifera",
    ],
)
def test_open_name_is_obscured_like_its_genus(name):
    assert is_obscured(["Ophrys apifera"], name, is_confirmed=True)
    assert not is_obscured(["Carex cf. flava", "Carex sp. 1"], name, is_confirmed=True)


@pytest.mark.parametrize(
    ("entry", "name", "expected"),
    [
        ("Cypripedium calceolus", "Calceolus marianus Crantz", True),
        ("Calceolus marianus", "Cypripedium calceolus var. pubescens", True),
        ("Lady's slipper", "Cypripedium calceolus var. pubescens", True),
        ("Cypripedium calceolus", "Calceolus", True),
        ("Calceolus", "Cypripedium calceolus", True),
        ("Calceolus", "Cypripedium acaule", False),
        ("Gramineae", "Poa annua", True),
        ("Poa annua", "Gramineae", True),
        ("Poa annua", "Orchidaceae", False),
        ("Ophrys apifera", "Orchidaceae", True),  # the model lacks the genus, and so its family
        ("Ophrys apifera,Orchidaceae", "Poaceae", False),
    ],
)
def test_list_matches_other_names_of_a_taxon(entry, name, expected):
    assert is_obscured([entry], name, is_confirmed=True) == expected


def test_listed_genus_answer_is_obscured_after_a_correction():
    genus, grass = map(TaxonResolver(SPECIES).resolve_name, ("Orchis", "Poa annua"))
    fields = {"answer": ModelAnswer(genus, 0.9, ()), "confirmed_taxon": grass}
    record = Record(**dict.fromkeys(Record.__annotations__) | fields)
    assert SensitiveTaxa(["Orchis"], SPECIES).matches_record(record)


@pytest.mark.parametrize(
    ("old_species", "new_species", "entry"),
    [
        (Species("Calceolus marianus"), SPECIES[0], "Cypripedium calceolus"),
        (SPECIES[0], SPECIES[3], "Calceolus marianus"),
    ],
)
def test_decision_stays_obscured_after_a_change_of_model(
    survey, tmp_path, old_species, new_species, entry
):
    def register_model(species):
        with survey.database.begin(write=True) as connection:
            row = {"version": species.name, "species": json.dumps([species])}
            connection.execute(
                "UPDATE survey SET model_id = ?", [write_row(connection, "models", row)]
            )

    register_model(old_species)
    record = survey.list_records()[0]
    survey.confirm(record.id, record.version, old_species.name)
    register_model(new_species)
    assert tepal.records(survey, tmp_path / "out.zip", obscure=[entry]).obscured_count == 1


def test_invalid_request_writes_nothing(survey, tmp_path):
    (notes := tmp_path / "notes.csv").write_text("my,own\n")
    (empty := tmp_path / "empty.txt").write_text("\n")
    for output, options, message in [
        (notes, {}, "not a Tepal export"),
        (survey.database.path, {"format": "csv"}, "not a Tepal export"),
        (tmp_path / "card", {"format": "inaturalist"}, "is not empty"),
        (tmp_path / "out.zip", {}, "no confirmed records"),
        (tmp_path / "out.dat", {}, "Choose a format"),
        (tmp_path / "out.csv", {"format": "xlsx"}, "suffix of csv"),
        (tmp_path / "out.csv", {"obscure": empty}, "no names"),
        (tmp_path / "out.csv", {"obscure": tmp_path / "typo.txt"}, "typo.txt"),
    ]:
        with pytest.raises(TepalError, match=message):
            tepal.records(survey, output, **options)
    assert notes.read_text() == "my,own\n"
    assert not list(tmp_path.glob("out*"))


def test_archive_keeps_joiners_in_a_note(survey, tmp_path):
    record, note = survey.list_records()[0], "\u0628\u0631\u06af\u200c\u0647\u0627"
    survey.annotate(record.id, record.version, f"{note}\x0b\uffff\u2028end")
    tepal.records(survey, tmp_path / "out.zip", confirmed=False)
    assert f"\t{note} end\t" in read_all_text(tmp_path / "out.zip")


def test_upload_accepts_long_merged_notes(survey, tmp_path):
    for record, character in zip(survey.list_records(), "&<", strict=False):
        survey.annotate(record.id, record.version, character * 10_000)
    survey.merge({record.id: record.version for record in survey.list_records()})
    tepal.records(survey, tmp_path / "upload", format="inaturalist", confirmed=False)
    assert len(list(tmp_path.glob("upload/*.jpg"))) == 18


def test_upload_error_names_a_fix_for_a_lost_photo(reviewed_survey, card, tmp_path):
    (card / "IMG_00.jpg").unlink()
    record, upload = reviewed_survey.list_records()[0], tmp_path / "upload"
    with pytest.raises(TepalError, match=rf"IMG_00\.jpg.*split it off record {record.id} "):
        tepal.records(reviewed_survey, upload, format="inaturalist")
    _, lost = reviewed_survey.split(record.id, record.version, record.photo_ids[:1]).records
    reviewed_survey.reject(lost.id, lost.version)
    tepal.records(reviewed_survey, upload, format="inaturalist")
    assert len(list(upload.glob("*.jpg"))) == 5


def test_reused_path_is_neither_listed_nor_copied(
    reviewed_survey, card, model_directory, write_photo, plants, leaves, tmp_path
):
    def export_paths():
        tepal.records(reviewed_survey, tmp_path / "out.csv")
        rows = read_csv(tmp_path / "out.csv")
        assert rows[0]["photo_names"] == "IMG_00.jpg|IMG_01.jpg|IMG_02.jpg"
        return [row["photos"].split("|") for row in rows]

    reused, retagged, missing = sorted(card.glob("IMG_0*"))
    write_photo(reused, leaves / "train/star leaf/0.jpg", 900_000)
    write_photo(retagged, plants[0][1], 2, camera="Another camera")
    missing.unlink()
    expected = ["", str(retagged), str(missing)]
    assert export_paths()[0] == expected
    with pytest.raises(TepalError, match=r"IMG_00\.jpg: the file now has a different image"):
        tepal.records(reviewed_survey, tmp_path / "upload", format="inaturalist")
    assert not list(tmp_path.glob("upload/**/*.jpg"))
    tepal.survey(model_directory, card, reviewed_survey.path).close()
    moved = card.rename(tmp_path / "moved")  # like a card that is disconnected
    first, *_, last = export_paths()
    assert (first, last) == (expected, [str(reused)])
    original = write_photo(moved / "IMG_00.jpg", plants[0][0], 0)
    tepal.survey(model_directory, original, reviewed_survey.path).close()
    assert export_paths()[0][0] == str(original)


def test_export_of_earlier_release_is_replaced(reviewed_survey, tmp_path):
    header = (Path(__file__).with_name("stored") / "format-2.csv").read_bytes().splitlines()[0]
    (path := tmp_path / "out.csv").write_bytes(header + b",photos,my notes\r\n")
    with pytest.raises(TepalError, match="not a Tepal export"):
        tepal.records(reviewed_survey, path)
    path.write_bytes(header + b",photos\r\n")
    tepal.records(reviewed_survey, path)
    assert read_csv(path)[0]["name"] == "Cypripedium calceolus"
