import pytest

import tepal
from tepal.datasets.name_table import NameTable
from tepal.datasets.records import NO_FILE, PhotoRecord
from tepal.datasets.taxonomy.hierarchy import Taxonomy

SPECIES = ("Acer negundo", "Toxicodendron radicans")


def apply_table(text, tmp_path, species=SPECIES, **fields):
    (path := tmp_path / "names.csv").write_text(text, encoding="utf-8")
    records = [PhotoRecord(NO_FILE, name, **fields) for name in species]
    return Taxonomy.from_records(NameTable(path).apply(records))


@pytest.mark.parametrize(
    "text",
    [
        "species,common_name,synonyms\nacer_negundo,Érable négondo,NA\n"
        "Toxicodendron radicans,poison ivy,Rhus radicans|Rhus rydbergii\n",
        "Flora\n\nScientific Name;Vernacular name;Synonym\n"
        "Acer negundo Linnaeus;Érable négondo;\n;;\n"
        'Toxicodendron radicans (L.) Kuntze;poison ivy;"Rhus rydbergii; Rhus radicans"\n',
        "name\tcommon name\tsynonym\nAcer negundo L.\tÉrable négondo\t\nAcer negundo\tboxelder\t\n"
        "Toxicodendron radicans\t\tRhus radicans\n"
        "Toxicodendron radicans\tpoison ivy\tRhus rydbergii",
        "genus,epithet,common_name,synonyms\nAcer,negundo,Érable\tnégondo\0,\n"
        'Toxicodendron,radicans,poison ivy,"Rhus radicans, Rhus rydbergii"\n',
    ],
)
def test_name_table_reads_each_layout(text, tmp_path):
    taxonomy = apply_table(text, tmp_path)
    assert taxonomy.species == SPECIES
    assert taxonomy.common_names == ("Érable négondo", "poison ivy")
    assert taxonomy.synonyms == ((), ("Rhus radicans", "Rhus rydbergii"))


def test_name_table_overrides_source_except_with_empty_cells(tmp_path):
    text = (
        "species,common_name,family\nAcer negundo,boxelder,\nToxicodendron radicans,,Anacardiaceae"
    )
    taxonomy = apply_table(text, tmp_path, common_name="old", family="Sapindaceae")
    assert taxonomy.common_names == ("boxelder", "old")
    assert taxonomy.family == ("Sapindaceae", "Anacardiaceae")


def test_name_table_matches_label_that_is_a_synonym(tmp_path):
    text = (
        "genus,species,common_name,synonyms\nToxicodendron,Toxicodendron radicans,ivy,Rhus radicans"
    )
    taxonomy = apply_table(text, tmp_path, ["Rhus radicans"])
    assert (taxonomy.species, taxonomy.genus) == (("Rhus radicans",), ("Rhus",))
    assert (taxonomy.common_names, taxonomy.synonyms) == (("ivy",), (("Toxicodendron radicans",),))


def test_name_table_suggests_but_does_not_apply_near_miss(tmp_path, caplog):
    text = "species,common_name\nAcer negundo,boxelder\nToxicodendron radicens,poison ivy"
    assert apply_table(text, tmp_path).common_names == ("boxelder", "")
    assert "mean 'Toxicodendron radicans' for 'Toxicodendron radicens'?" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Acer negundo,boxelder", "no header"),
        ("species,notes\nAcer negundo,common", "no header"),
        ("species,common_name\nPoa annua,bluegrass", "names none of the species"),
        ("species,common_name\n", "names none of the species"),
    ],
)
def test_name_table_rejects_unusable_table(text, message, tmp_path):
    with pytest.raises(tepal.TepalError, match=message):
        apply_table(text, tmp_path)


def test_find_label_prefers_own_name_and_rejects_ambiguous_synonym():
    synonyms = {
        "Acer negundo": ["Negundo aceroides Moench", "Acer rubrum", "Acer commune"],
        "Acer rubrum": ["Acer commune", "Acer glaucum K.Koch"],
    }
    taxonomy = Taxonomy.from_names(list(synonyms), synonyms=synonyms)
    names = "negundo_aceroides", "Acer rubrum", "Acer commune", "Acer glaucum Raf.", "Acer glaucum"
    assert list(map(taxonomy.find_label, names)) == [0, 1, None, None, 1]
