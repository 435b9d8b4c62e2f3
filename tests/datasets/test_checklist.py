from itertools import compress

import openpyxl
import pytest

from tepal.datasets.checklist import match_checklist
from tepal.datasets.taxonomy.hierarchy import Taxonomy
from tepal.utils.errors import TepalError

SPECIES = [
    "Acer campestre L.",
    "Mentha × piperita",
    "Quercus robur",
    "Quercus rubra [17]",
    "Salix alba subsp. vitellina",
    "Salix alba subsp. caerulea",
    "sweet pea",
]


def list_allowed_species(checklist):
    return list(compress(SPECIES, match_checklist(checklist, SPECIES)))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Acer campestre", [0]),
        ("ACER CAMPESTRE Linnaeus", [0]),
        ("acer_campestre", [0]),
        ("Acer campestre Mill.", [0]),
        ("Mentha x piperita L.", [1]),
        ("quercus robur l.", [2]),
        ("Quercus robur L., 1753", [2]),
        ("Quercus robur subsp. robur", [2]),
        ("Quercus rubra Du Roi", [3]),
        ("Salix alba L.", [4, 5]),
        ("Salix alba L. ssp. vitellina (L.) Arcang.", [4]),
        ("1. Oak (Quercus robur Čelak)* - common", [2]),
        ("Quercus", []),
        ("Quercus roburoides", []),
    ],
)
def test_match_checklist_ignores_authors_and_notes(name, expected):
    assert list_allowed_species([name, "Sweet Pea"]) == [SPECIES[index] for index in [*expected, 6]]


@pytest.mark.parametrize(
    "text",
    [
        "Quercus robur L., 1753\r\n\r\nAcer campestre\r\nIlex aquifolium",
        "\ufeffFlora of the valley\nFamily;Scientific Name\n"
        "Fagaceae;Quercus robur\nX;Acer campestre\nY;Ilex aquifolium",
        "genus,species\nQuercus,robur\nAcer,campestre\nIlex,aquifolium",
        "Genus,Species\nQuercus,robur L.\nAcer,Acer campestre\nIlex,aquifolium",
        '1,"Quercus robur L.",oak\n2,Acer campestre,maple\n3,Ilex aquifolium,holly',
    ],
)
def test_match_checklist_reads_lists_and_tables(text, tmp_path, caplog):
    (file := tmp_path / "flora.csv").write_bytes(text.encode())
    assert list_allowed_species(file) == ["Acer campestre L.", "Quercus robur"]
    assert "lacks 1 name" in caplog.text and "Ilex aquifolium" in caplog.text


@pytest.mark.parametrize(
    "text", ["Class,Name\nRosopsida,Quercus robur", "Species\nQuercus robur L., 1753"]
)
def test_match_checklist_tolerates_misleading_header(text, tmp_path):
    (tmp_path / "flora.txt").write_text(text)
    assert list_allowed_species(tmp_path / "flora.txt") == ["Quercus robur"]


def test_match_checklist_distinguishes_cultivars_varieties_and_numbered_species():
    cases = [
        (
            "Malus domestica 'Gala'",
            "Malus domestica 'Cox'",
            "Malus domestica Borkh. \u2018Gala\u2019",
        ),
        ("Rosa 'Blue Moon'", "Rosa 'Blue Girl'", "rosa blue moon"),
        ("Carex sp. 1", "Carex sp. 2", "Carex sp 1"),
        ("Poa alba var. lutea", "Poa alba var. nigra", "Poa alba L. f. var. lutea"),
    ]
    for *species, entry in cases:
        assert match_checklist([entry], species).tolist() == [True, False]


def test_match_checklist_reads_spreadsheet_without_header(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [], ["Quercus robur"], ["sweet pea"]:
        workbook.active.append(row)
    workbook.save(tmp_path / "flora.xlsx")
    assert list_allowed_species(tmp_path / "flora.xlsx") == ["Quercus robur", "sweet pea"]


NAMED_TAXONOMY = Taxonomy.from_names(
    ["Acer pensylvanicum", "Toxicodendron radicans", "Toxicodendron rydbergii"],
    common_names={"Acer pensylvanicum": "striped maple"},
    synonyms={
        "Toxicodendron radicans": ["Rhus radicans L.", "Toxicodendron rydbergii"],
        "Toxicodendron rydbergii": ["Rhus radicans var. rydbergii", "Rhus rydbergii"],
    },
)


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        (["12. Rhus radicans, common"], [1]),
        (["Toxicodendron rydbergii"], [2]),
        (["Rhus radicans var. rydbergii"], [1, 2]),
        (["Striped Maple", "Rhus rydbergii Small"], [0, 2]),
        (["Acer tegmentosum, striped maple", "Rhus radicans", "Rhus rydbergii, absent"], [1]),
    ],
)
def test_match_checklist_resolves_synonyms_and_common_names(entries, expected):
    assert match_checklist(entries, NAMED_TAXONOMY).nonzero()[0].tolist() == expected


def test_match_checklist_suggests_near_miss_without_allowing_it(caplog):
    entries = ["Acer pennsylvanicum L., rare", "Rhus rydbergi", "Rhus radicans", "Acer rubrum"]
    assert match_checklist(entries, NAMED_TAXONOMY).tolist() == [False, True, False]
    assert caplog.text.endswith(
        "Did you mean 'Acer pensylvanicum' for 'Acer pennsylvanicum L.', "
        "'Rhus rydbergii' for 'Rhus rydbergi'?\n"
    )
    with pytest.raises(TepalError, match="Did you mean 'Acer pensylvanicum'"):
        match_checklist(entries[:1], NAMED_TAXONOMY)
