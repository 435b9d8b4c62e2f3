"""Species from keywords and file names."""

import struct
import zlib
from xml.sax.saxutils import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, TiffImagePlugin
from source_files import write_files

from tepal import TepalError
from tepal.datasets.source import read_records
from tepal.datasets.taxonomy.name_search import Mention, NameFinder
from tepal.images.keywords import read_keywords

OAK, BEECH = "Quercus robur", "Fagus sylvatica"
NAMESPACES = {
    "dc": "http://purl.org/dc/elements/1.1/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
}


def create_xmp(keywords, tag="dc:subject"):
    declarations = " ".join(f'xmlns:{prefix}="{uri}"' for prefix, uri in NAMESPACES.items())
    items = "".join(f"<rdf:li>{escape(keyword)}</rdf:li>" for keyword in keywords)
    return (
        f'<?xpacket begin="\ufeff"?><x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF {declarations}>'
        f"<rdf:Description><{tag}><rdf:Bag>{items}</rdf:Bag></{tag}></rdf:Description>"
        '</rdf:RDF></x:xmpmeta>   <?xpacket end="w"?>'
    ).encode()


def create_iptc(keywords):
    return b"".join(b"\x1c\x02\x19" + struct.pack(">H", len(text)) + text for text in keywords)


def save_photo(path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (16, 16)).save(path, **options)
    return path


def read_keyword_records(directory, keyword_lists):
    """Return the records of photos with `keyword_lists`, written as Lightroom writes them."""
    for index, keywords in enumerate(keyword_lists):
        flat_keywords = [level for keyword in keywords for level in keyword.split("|")]
        photo = save_photo(directory / f"{index:03}.jpg", xmp=create_xmp(flat_keywords))
        photo.with_suffix(".xmp").write_bytes(create_xmp(keywords, "lr:hierarchicalSubject"))
    return read_records(directory, labels="keywords")


def read_keyword_labels(directory, keyword_lists):
    return [record.species for record in read_keyword_records(directory, keyword_lists)]


def read_file_name_labels(directory, stems):
    write_files(directory, {f"{index:03}/{stem}.jpg": "" for index, stem in enumerate(stems)})
    return [record.species for record in read_records(directory, labels="filename")]


@pytest.mark.parametrize("suffix", ["jpg", "webp", "avif", "heic", "tif"])
def test_read_keywords_finds_embedded_xmp(tmp_path, suffix):
    packet = create_xmp(["Plants/Isoëtes lacustris", "a&b"], "digiKam:TagsList")
    options = {"tiffinfo": {700: packet}} if suffix == "tif" else {"xmp": packet}
    photo = save_photo(tmp_path / f"1.{suffix}", **options)
    assert read_keywords(photo) == [("Plants", "Isoëtes lacustris"), ("a&b",)]


@pytest.mark.parametrize("offset", [33, -12], ids=["before pixels", "after pixels"])
def test_read_keywords_finds_png_xmp(tmp_path, offset):
    content = (photo := save_photo(tmp_path / "1.png")).read_bytes()
    chunk = b"iTXtXML:com.adobe.xmp\0\0\0\0\0" + create_xmp([OAK])
    chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    photo.write_bytes(content[:offset] + chunk + content[offset:])
    assert read_keywords(photo) == [(OAK,)]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_read_keywords_finds_iptc(tmp_path, encoding):
    iptc = create_iptc(["Mentha × piperita".encode(encoding), b"garden"])
    resource = b"Photoshop 3.0\08BIM\x04\x04\0\0" + struct.pack(">I", len(iptc)) + iptc
    segment = b"\xff\xed" + struct.pack(">H", len(resource) + 2) + resource
    jpeg = save_photo(tmp_path / "1.jpg", extra=segment)
    tiff = save_photo(tmp_path / "1.tif", tiffinfo={TiffImagePlugin.IPTC_NAA_CHUNK: iptc})
    assert read_keywords(jpeg) == read_keywords(tiff) == [("Mentha × piperita",), ("garden",)]


def test_sidecars_add_keywords_and_never_outvote_them(tmp_path, caplog):
    sidecars = {"1.xmp": OAK, "2.jpg.xmp": OAK, "3.XMP": OAK, "4.xmp": OAK}
    for name, keyword in sidecars.items():
        (tmp_path / name).write_bytes(create_xmp([keyword]))
    (tmp_path / "5.xmp").write_bytes(create_xmp([OAK])[:-40])
    for index in range(1, 6):
        save_photo(tmp_path / f"{index}.jpg", xmp=create_xmp([BEECH] if index > 3 else []))
    (tmp_path / "6.jpg").write_text("not a photo")
    labels = [record.species for record in read_records(tmp_path, labels="keywords")]
    assert labels == [OAK, OAK, OAK, "", "", ""]
    for expected in f"4.jpg ({BEECH}, {OAK})", "5.xmp is not valid XML", "6.jpg (it is empty":
        assert expected in caplog.text


KEYWORD_CASES = [
    ([OAK, "Summer holidays", "2024", "Costa Rica", "Anna Silva", "Macro lens"], OAK),
    ([OAK, "Quercus", "Fagaceae", "English oak", "Autumn leaves"], OAK),
    (["Magnolia stellata", "Star magnolia"], "Magnolia stellata"),
    (["Canna indica", "Canna lily"], "Canna indica"),
    (["quercus robur"], OAK),
    (["Quercus Robur"], OAK),
    (["Quercus robur L.", "Quercus_robur"], OAK),
    (["Black Sedge (Carex nigra)"], "Carex nigra"),
    (["oak; Quercus robur; spring"], OAK),
    ([OAK, "Quercus robur ssp. brutia"], "Quercus robur subsp. brutia"),
    (["Mentha x piperita"], "Mentha × piperita"),
    (["Rosa 'Blue Moon'"], "Rosa 'Blue Moon'"),
    (["Carex sp. 2"], "Carex sp. 2"),
    (["Prunus mume Siebold & Zucc."], "Prunus mume"),
    (["Plants|Fagaceae|Quercus|Quercus robur", "Places|Italia|Riviera romagnola"], OAK),
    (["Plants|Quercus|robur|subsp. brutia"], "Quercus robur subsp. brutia"),
    (["Plants|Quercus robur|leaf"], OAK),
    (["Plants|Acacia|Acacia caven"], "Acacia caven"),
    (["Species|Daisy", "garden"], "Daisy"),
    (["Stellaria media", "Social media"], "Stellaria media"),
    (["Thalictrum minus subsp. minus"], "Thalictrum minus subsp. minus"),
    (["Lens culinaris", "Macro lens"], "Lens culinaris"),
    (["[SPECIES]|Trees|Rowan|Leaf"], "Rowan"),
    # No species, or more than one.
    ([], ""),
    (["Summer holidays", "Anna Silva"], ""),
    (["Plants|Fagaceae|Quercus"], ""),
    (["Species|Quercus"], ""),
    (["Species|Trees"], ""),
    (["Species|unknown"], ""),
    (["Places|Riviera romagnola"], ""),
    (["Prunus avenue"], ""),
    ([OAK, BEECH], ""),
    ([f"{OAK}, {BEECH}"], ""),
    ([OAK, "Apis mellifera"], ""),
    ([OAK, "Cereus jamacaru"], ""),
    ([OAK, "F. sylvatica"], ""),
    ([OAK, "Species|Daisy"], ""),
    (["Poa annua var. exilis", "Poa annua var. reptans"], ""),
    ([f"{OAK}?"], ""),
    ([f"cf. {OAK}"], ""),
    ([f"not {OAK}"], ""),
    ([f"under {OAK}"], ""),
    ([OAK, "unsure"], ""),
    (["Salix alba x fragilis"], ""),
    (["Plantago major/media"], ""),
    (["Plantago major", "Plantago media"], ""),
    (["Festuca rubra aggregate"], ""),
]


def test_keywords_give_one_species_or_none(tmp_path):
    keyword_lists = [keywords for keywords, _ in KEYWORD_CASES]
    labels = read_keyword_labels(tmp_path, keyword_lists)
    assert list(zip(keyword_lists, labels, strict=True)) == KEYWORD_CASES


def test_keywords_give_family_and_organ(tmp_path):
    keyword_lists = [[f"Fagaceae|{OAK}", "Bark"], [BEECH, "Rosaceae|Rosa", "leaf", "fruit"]]
    records = read_keyword_records(tmp_path, keyword_lists)
    assert [(record.family, record.organ) for record in records] == [("Fagaceae", "bark"), ("", "")]


def test_sole_keywords_are_labels_without_scientific_names(tmp_path, caplog):
    cases = [(["plant", "daisy", "2024"], "daisy")] * 4 + [(["plant", "rose"], "rose")] * 4
    cases += [(["Plants|rose", "Kew"], "rose"), (["plant", "daisy", "rose"], "")]
    keyword_lists, expected = zip(*cases, strict=True)
    assert read_keyword_labels(tmp_path, keyword_lists) == list(expected)
    assert "Check them: 'rose' (5), 'daisy' (4)" in caplog.text


def test_keyword_of_every_photo_is_no_label(tmp_path):
    keyword_lists = [["Survey North", "daisy"], ["Survey North", "rose"]]
    assert read_keyword_labels(tmp_path, keyword_lists) == ["daisy", "rose"]


def test_several_ordinary_keywords_are_an_error(tmp_path):
    keyword_lists = [["daisy", "garden"], ["rose", "park"], ["rose", "garden"], ["garden"]]
    with pytest.raises(TepalError, match=r"give no species.*called Species"):
        read_keyword_labels(tmp_path, keyword_lists)


FILE_NAME_CASES = [
    ("Quercus_robur_001", OAK),
    ("Quercus robur (2)", OAK),
    ("Quercus-robur-leaf-3", OAK),
    ("Quercus.robur.12", OAK),
    ("QuercusRobur12", OAK),
    ("QUERCUS_ROBUR_1", OAK),
    ("2024-06-01 Kew Quercus robur L. IMG_1234 - Copy", OAK),
    ("Fagaceae_Quercus_robur_canada", OAK),
    ("Costa Rica_Quercus robur near Anna", OAK),
    ("fagus_sylvatica_01", BEECH),
    ("Capsella bursa-pastoris 1", "Capsella bursa-pastoris"),
    ("Aster_novae_angliae_1", "Aster novae-angliae"),
    ("Aster-novi-belgii-1", "Aster novi-belgii"),
    ("Mentha_x_piperita_1", "Mentha × piperita"),
    ("Poa_annua_var_reptans_1", "Poa annua var. reptans"),
    ("Acer palmatum 'Bloodgood' 001", "Acer palmatum 'Bloodgood'"),
    ("Rosa 'Expo 2010' 001", "Rosa 'Expo 2010'"),
    ("Poa_annua_var_leaf_1", "Poa annua"),
    ("Carex_cf_nigra_1", "Carex cf. nigra"),
    ("Carex_sp2_001", "Carex sp2"),
    ("Briza_media_1", "Briza media"),
    ("Zea_mays_1", "Zea mays"),
    ("Galium_aparine_1", "Galium aparine"),
    ("Alisma_plantago_aquatica_1", "Alisma plantago-aquatica"),
    ("Robinia_pseudo_acacia_1", "Robinia pseudo-acacia"),
    ("vaccinium_vitis_idaea_1", "Vaccinium vitis-idaea"),
    ("Vitis_vinifera_1", "Vitis vinifera"),
    ("italia_vitis_vinifera_1", "Vitis vinifera"),
    # No species, or more than one.
    ("IMG_1234", ""),
    ("Summer holidays 12", ""),
    ("Anna Silva 12", ""),
    ("Quercus_12", ""),
    ("Quercus_leaf_12", ""),
    ("Carex_sp_2", ""),
    ("Quercus_robur_Fagus_sylvatica_1", ""),
    ("Quercus robur or petraea", ""),
    ("Quercus_robur_x_petraea_1", ""),
    ("Quercus robur, petraea", ""),
    ("Quercus_ilex_robur_1", ""),
    ("maybe_Quercus_robur", ""),
    ("gall on Quercus robur", ""),
]


def test_file_names_give_one_species_or_none(tmp_path, caplog):
    stems = [stem for stem, _ in FILE_NAME_CASES]
    assert list(zip(stems, read_file_name_labels(tmp_path, stems), strict=True)) == FILE_NAME_CASES
    assert f"Quercus_robur_Fagus_sylvatica_1.jpg ({OAK}, {BEECH})" in caplog.text


@pytest.mark.parametrize("convert_case", [str.lower, str.upper, str.title])
def test_file_names_may_all_have_another_letter_case(tmp_path, convert_case):
    stems = ["acer_rubrum_1", "acer_rubrum_canada_2", "anna_acer_rubrum", "poa_annua_leaf_1"]
    labels = read_file_name_labels(tmp_path, map(convert_case, stems))
    assert labels == ["Acer rubrum"] * 3 + ["Poa annua"]


def test_file_names_without_counters_are_labels_without_scientific_names(tmp_path):
    cases = {
        "daisy_01": "daisy", "daisy (2)": "daisy", "daisy3": "daisy",
        "IMG_0042 daisy copy": "daisy", "2024-06-01_daisy": "daisy",
        "passion_flower_1": "passion flower", "ACSA2_01": "ACSA2", "ACSA3_01": "ACSA3",
        "daisy_garden_1": "", "daisy_1_rose": "", "maybe daisy": "", "morphospecies_2_01": "",
        "DSC01234": "", "PXL_20240601_101500123": "", "IMG-20240601-WA0001": "", "9f3a07c1": "",
        "WhatsApp Image 2024-06-01 at 10.15.00": "", "unknown_1": "",
    }  # fmt: skip
    assert dict(zip(cases, read_file_name_labels(tmp_path, cases), strict=True)) == cases


def test_camera_file_names_are_an_error(tmp_path):
    with pytest.raises(TepalError, match=r"file names of 3 photos, such as .* give no species"):
        read_file_name_labels(tmp_path, ["IMG_0001", "_DSC0002", "P1010003"])


@given(
    name=st.sampled_from([OAK, BEECH, "Acer negundo", "Isoëtes lacustris", "Silene flos-cuculi"]),
    separator=st.sampled_from(" _-."),
    prefix=st.sampled_from(["", "2024-06-01", "IMG_0001", "Kew", "Anna"]),
    suffix=st.sampled_from(["", "001", "(2)", "leaves", "copy", "Berlin", "L."]),
)
def test_name_is_found_among_other_words(name, separator, prefix, suffix):
    text = separator.join([prefix, *name.split(), suffix])
    assert NameFinder([text]).find_mentions(text) == [Mention(name, is_clear=True)]


def test_labels_keep_split_directories_and_ignore_other_label_locations(tmp_path):
    photos = {"train/Kew/Poa_annua_1.jpg": "", "test/Kew/Poa_annua_2.jpg": ""}
    table = "file_name,label\n" + "".join(f"{name},grass\n" for name in photos)
    write_files(tmp_path, photos | {"metadata.csv": table})
    for labels, species in {None: "grass", "folders": "Kew", "filename": "Poa annua"}.items():
        records = read_records(tmp_path, labels=labels)
        assert {record[1:3] for record in records} == {(species, "train"), (species, "test")}
    with pytest.raises(TepalError, match="reads a directory"):
        read_records(tmp_path / "metadata.csv", labels="filename")
    with pytest.raises(TepalError, match="labels must be 'folders', 'filename' or 'keywords'"):
        read_records(tmp_path, labels="exif")
