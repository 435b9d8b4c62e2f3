import pytest

from tepal import TepalError
from tepal.datasets.download.species.species_list import read_species_list


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Acer negundo L.", "Acer negundo"),
        ("acer_negundo", "Acer negundo"),
        ("ACER  NEGUNDO", "Acer negundo"),
        ("12. *Acer negundo* L., 1753", "Acer negundo"),
        ("- Acer negundo (box elder)", "Acer negundo"),
        ("Box elder (Acer negundo)", "Acer negundo"),
        ("Box elder    Acer negundo", "Acer negundo"),
        ("7;Sapindaceae;Acer negundo;Box elder", "Acer negundo"),
        ("Quercus ilex Miller", "Quercus ilex"),
        ("Capsella bursa-pastoris (L.) Medik.", "Capsella bursa-pastoris"),
        ("Mentha ×piperita L.", "Mentha × piperita"),
        ("Mentha x piperita", "Mentha × piperita"),
        ("Festuca ovina s.str.", "Festuca ovina"),
        ("Acer saccharum Marsh. ssp. nigrum (F.Michx.) Desmarais", "Acer saccharum subsp. nigrum"),
        ("Picea mariana Britton, Sterns & Poggenb. var. nana", "Picea mariana var. nana"),
        ("Sinningia speciosa Hook. f. var. alba", "Sinningia speciosa var. alba"),
        ("Acer saccharum nigrum", "Acer saccharum nigrum"),
        ("Acer saccharum Subsp. Nigrum", "Acer saccharum subsp. nigrum"),
        ("Acer saccharum subspecies nigrum", "Acer saccharum subsp. nigrum"),
        ("Acer nigrum F. Michx.", "Acer nigrum"),
        ("Sapindaceae Acer negundo L.", "Acer negundo"),
        ("Acer negundo rare", "Acer negundo"),
        ("Acer negundo common", "Acer negundo"),
        ("Acer negundo  x  x", "Acer negundo"),
        ("Acer negundo / box elder", "Acer negundo"),
        ('"1" "Acer negundo" "Box elder"', "Acer negundo"),
        ("Quercus alba (white oak group)", "Quercus alba"),
        ("Salix ×rubens Schrank (S. alba × S. fragilis)", "Salix × rubens"),
    ],
)
def test_line_gives_name_without_authors_and_notes(line, expected):
    assert [(name.name, name.problem) for name in read_species_list([line])] == [(expected, "")]


@pytest.mark.parametrize(
    "line",
    [
        "Carex",
        "Carex L.",
        "Carex sp.",
        "Carex cf. nigra",
        "Acer palmatum 'Bloodgood'",
        "Quercus alba x rubra",
        "Quercus alba × Quercus rubra",
        "Quercus alba X Q. rubra",
        'Acer palmatum "Bloodgood"',
        "Acer palmatum cv Bloodgood",
        "Betula pendula/pubescens",
        "Betula pendula or B. pubescens",
        "Rubus fruticosus agg.",
        "Rubus fruticosus Agg.",
        "Festuca rubra aggregate",
        "Rosa canina group",
        "Quercus pubescens auct. non Willd.",
    ],
)
def test_name_of_no_single_species_has_problem(line):
    [name, _] = read_species_list([line, "Poa annua"])
    assert name.text == line and name.problem


@pytest.mark.parametrize(
    "content",
    [
        "# The reserve\r\nPoa annua\r\n\r\nAcer negundo\r\nPoa annua\r\n",
        "Poa annua, Acer negundo",
        "Flora\nFamily;Scientific name\nPoaceae;Poa annua\nSapindaceae;Acer negundo\n",
        "Species,Scientific name\nAnnual bluegrass,Poa annua\nBox elder,Acer negundo\n",
        "genus,species,status\nPoa,annua,\nRosa,canina,absent\nAcer,negundo,present\n",
    ],
)
def test_file_layouts_give_same_names(content, tmp_path):
    (path := tmp_path / "flora.csv").write_text(content)
    assert [name.name for name in read_species_list(path)] == ["Poa annua", "Acer negundo"]


def test_common_names_are_kept_for_suggestions_without_latin_names(tmp_path):
    (path := tmp_path / "flora.csv").write_text("species,count\nRed maple,1\nBox elder,2\n")
    assert [name.text for name in read_species_list(path)] == ["Red maple", "Box elder"]


def test_oversized_list_is_rejected():
    with pytest.raises(TepalError, match="10,001 names"):
        read_species_list([f"Poa annua L., {number}" for number in range(10_001)])
