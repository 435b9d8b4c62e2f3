import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tepal.datasets.taxonomy.matching import (
    create_name_matcher,
    disambiguate_names,
    select_common_spellings,
)
from tepal.datasets.taxonomy.names import (
    compute_name_key,
    extract_genus,
    split_class_id,
    tokenize_label,
)
from tepal.datasets.taxonomy.ranks import is_above_species
from tepal.datasets.taxonomy.similar_names import find_similar_names

genera = st.sampled_from(["Quercus", "Poa", "Isoëtes", "Salix"])
epithets = st.sampled_from(["robur", "alba", "filix-mas", "xanthina", "× rubens"])
suffixes = st.sampled_from(["", " subsp. alba", " var. alba", " f. alba", " var. nana", " 'Alba'"])
names = st.tuples(genera, epithets, suffixes)
authors = st.sampled_from(
    ["L.", "L.f.", "L. f.", "Mill.", "(L.) Moench", "DC.", "A.Gray", "Linnaeus, 1753",
     "(Desf.) Samp.", "Hook.f. & Thomson", "Willd. ex Kunth", "Á.Löve & D.Löve",
     "(L.) L'Hér.", "de Not."]
)  # fmt: skip


def format_name(name, author=""):
    genus, epithet, suffix = name
    ending = f"{author} {suffix}" if "'" in suffix else f"{suffix} {author}"
    return " ".join(f"{genus} {epithet} {ending}".split())


def count_classes(*labels):
    return len(set(select_common_spellings(labels).values()))


@given(names, authors)
def test_spellings_of_one_name_merge(name, author):
    plain_name, full_name = format_name(name), format_name(name, author)
    spellings = [
        plain_name,
        full_name,
        plain_name.lower(),
        full_name.lower(),
        full_name.upper(),
        f" {plain_name}  ",
        plain_name.replace("×", "x").replace("subsp", "ssp"),
        plain_name.replace(" ", "_"),
        full_name.replace(" ", "_"),
    ]
    assert count_classes(*spellings) == 1
    assert compute_name_key(compute_name_key(full_name)) == compute_name_key(plain_name)
    assert create_name_matcher(["other", full_name])(plain_name) == 1
    assert extract_genus(full_name) == name[0]


@given(names, names, authors)
def test_spellings_of_different_taxa_stay_distinct(first, second, author):
    labels = format_name(first, author), format_name(second, author)
    assert count_classes(*labels) == (1 if first == second else 2)


@given(st.lists(st.text(min_size=1).filter(str.strip), max_size=6))
def test_select_common_spellings_ignores_order_and_preserves_name_keys(labels):
    spellings = select_common_spellings(labels)
    assert spellings == select_common_spellings(labels[::-1])
    assert set(map(compute_name_key, spellings.values())) == set(map(compute_name_key, labels))
    classes = sorted(set(spellings.values()))
    assert list(map(create_name_matcher(classes), classes)) == list(range(len(classes)))


@pytest.mark.parametrize(
    "labels",
    [
        "Acer palmatum|Acer palmatum Bloodgood|Acer palmatum 'Osakazuki'|Acer palmatum cv. Garnet",
        "Quercus robur|Quercus robur × petraea|Quercus robur × Q. ilex|Quercus robur agg.",
        "Maize plot|Maize plot A.|Maize plot B.|Maize plot (North)|Maize plot No. 3",
        "Brassica Oleracea Var. Capitata|Brassica Oleracea Var. Italica|Brassica oleracea",
        "Solanum tuberosum|Solanum tuberosum Cv. Desiree|Carex flava|Carex flava Agg.",
        "Sweet corn (Maize) Healthy|Sweet corn (Maize) Rust|Rice leaf Def. N|Rice leaf Def. P",
        "Prunus domestica|Prunus domestica St. Julien",
        "Oak leaf|Oak leaf Jan.|Oak leaf Feb.",
        "Tomato_Leaf|Tomato_Leaf_Mold|Tomato___Late_blight|Tomato___Late_blight_2",
        "Carex sp.|Carex sp. A|Carex sp. 1|Carex cf. nigra|Carex nigra",
        "Lactuca virosa L.|Lactuca virosa Habl.",
        "Wheat field North, 2023|Wheat field North, 2024",
        "AaBb|AABB|WT_1|wt_1|007|7|桜|梅",
    ],
)
def test_select_common_spellings_keeps_distinct_labels(labels):
    assert select_common_spellings(labels.split("|")) == {
        label: label for label in labels.split("|")
    }


@pytest.mark.parametrize(
    "labels",
    [
        "Picea abies|Picea abies (L.) H.Karst.|Picea abies H. Karsten",
        "Bellis perennis|Bellis perennis L|Bellis perennis Linnaeus, 1753",
        "Rosa 'Peace'|Rosa \u2018Peace\u2019",
        "x Cuprocyparis leylandii|×Cuprocyparis leylandii",
    ],
)
def test_select_common_spellings_merges_authors_quotes_and_hybrid_signs(labels):
    assert count_classes(*labels.split("|")) == 1


def test_name_matcher_distinguishes_two_spellings_in_model():
    find_index = create_name_matcher(["Quercus robur", "Quercus robur L.", "Rosa canina L."])
    labels = "quercus_robur", "Quercus robur L.", "Quercus robur Mill.", "Rosa canina Mill."
    assert list(map(find_index, labels)) == [0, 1, None, None]


def test_extract_genus_rejects_common_names():
    labels = (
        "Zea_mays",
        "Common wheat",
        "Red clover",
        "pink primrose",
        "Scots pine",
        "Loose Silky-bent",
    )
    assert list(map(extract_genus, labels)) == ["Zea", "", "", "", "", ""]


def test_find_similar_names_reports_typos_and_authors():
    names = (
        "Quercus robur|Quercus robor|Qeurcus robur|Quercus rubra|Quercus ilex|Quercus ilex Miller"
    )
    assert find_similar_names([*names.split("|"), "plot 11", "plot 12", "Carex A", "Carex B"]) == [
        ("Qeurcus robur", "Quercus robur"),
        ("Quercus ilex", "Quercus ilex Miller"),
        ("Quercus robor", "Quercus robur"),
    ]


@pytest.mark.parametrize("rank", ["sect.", "subsect.", "subg.", "subgen.", "ser."])
def test_infrageneric_rank_is_recognised_in_names_and_rank_columns(rank):
    name = f"Carex {rank} Vignea"
    assert extract_genus(name) == "Carex"
    assert is_above_species(name, rank)
    assert tokenize_label(name)[0] == ("carex", rank.rstrip("."), "vignea")


@pytest.mark.parametrize(
    "rank", ["subsp.", "ssp.", "nothosubsp.", "var.", "subvar.", "forma", "f."]
)
def test_infraspecific_rank_is_recognised_in_keys_and_tokens(rank):
    name = f"Mentha × piperita {rank} citrata"
    assert compute_name_key(f"{name} (Ehrh.) Briq.") == compute_name_key(name)
    assert tokenize_label(f"{name} [7]") == (("mentha", "piperita"), ("citrata",))
    assert tokenize_label(f"Rosa canina L. f. {rank} alba")[1] == ("alba",)  # "f." is filius


def test_split_class_id_requires_trailing_number():
    assert split_class_id("Poa annua L. [17]") == ("Poa annua L.", "17")
    assert split_class_id("Poa [leaf]") == ("Poa [leaf]", "")


@pytest.fixture
def plantnet_names(data_directory):
    return json.loads(
        (data_directory / "formats/plantnet300k/plantnet300K_species_names.json").read_text()
    )


def test_disambiguate_names_keeps_plantnet_ids_distinct(plantnet_names):
    names_by_id = {key: name.replace("_", " ") for key, name in plantnet_names.items()}
    labels = disambiguate_names(names_by_id).values()
    assert count_classes(*plantnet_names.values()) == 1019
    assert count_classes(*labels) == 1081
    assert len(find_similar_names(labels)) < 20


def test_extract_genus_parses_plantnet_names_with_latin_endings(plantnet_names):
    names_by_id = {key: name.replace("_", " ") for key, name in plantnet_names.items()}
    labels = disambiguate_names(names_by_id).values()
    # These 6 of 1,081 epithets are vernacular or Greek nouns. Their endings are those of English
    # names ("Norway spruce", "Fringed gentian"), which must not get a genus.
    assert sorted(label for label in labels if extract_genus(label) != label.split()[0]) == [
        "Acacia seyal",
        "Asystasia charmian",
        "Cereus jamacaru",
        "Herbertia lahue",
        "Papaver argemone",
        "Pilosocereus chrysostele",
    ]


def test_find_similar_names_compares_across_blocks():
    names = ["Aquercus robur", *(f"plot {index}" for index in range(600)), "quercus robur"]
    assert find_similar_names(names) == [("Aquercus robur", "quercus robur")]
