"""Write a Darwin Core archive: the occurrences, their descriptor, and the data set's metadata."""

import io
import re
import zipfile
from collections.abc import Sequence
from datetime import date
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from tepal.surveys.exporters.entries import GENERALIZATION, Entry, replace_unprintable
from tepal.surveys.exporters.formats import Licence
from tepal.surveys.exporters.tables import GENERATOR
from tepal.utils.text import escape_formula, format_count

TERM_PREFIX = "http://rs.tdwg.org/dwc/terms/"
TERMS = """occurrenceID basisOfRecord occurrenceStatus scientificName taxonRank genus family
vernacularName eventDate decimalLatitude decimalLongitude geodeticDatum
coordinateUncertaintyInMeters recordedBy identifiedBy identificationVerificationStatus
identificationRemarks occurrenceRemarks dataGeneralizations informationWithheld""".split()
LICENCES: dict[Licence, tuple[str, str]] = {  # those that GBIF accepts
    "cc0": ("CC0 1.0", "http://creativecommons.org/publicdomain/zero/1.0/legalcode"),
    "cc-by": ("CC BY 4.0", "http://creativecommons.org/licenses/by/4.0/legalcode"),
    "cc-by-nc": ("CC BY-NC 4.0", "http://creativecommons.org/licenses/by-nc/4.0/legalcode"),
}


class DatasetMetadata(NamedTuple):
    uuid: str
    title: str
    observer: str
    licence: Licence | None


def encode_archive(entries: Sequence[Entry], metadata: DatasetMetadata) -> bytes:
    rows = [TERMS, *(_build_row(entry, metadata.observer) for entry in entries)]
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.comment = GENERATOR.encode()
        archive.writestr("meta.xml", _encode_xml(_build_descriptor()))
        archive.writestr("eml.xml", _encode_xml(_build_eml(entries, metadata)))
        archive.writestr("occurrence.txt", "".join("\t".join(row) + "\n" for row in rows))
    return buffer.getvalue()


def _build_row(entry: Entry, observer: str) -> list[str]:
    taxon, answer, is_confirmed = entry.taxon, entry.answer, entry.identified_by == "person"
    model_name = f"Tepal model {answer.model_version}".strip()
    remarks = "Identified by a person from photos."
    if not is_confirmed:
        remarks = f"Identified by a model with confidence {answer.confidence:.2f}; not checked."
    values: dict[str, object] = {
        "occurrenceID": f"urn:uuid:{entry.uuid}",
        "basisOfRecord": "HumanObservation",
        "occurrenceStatus": "present",
        "scientificName": taxon.name,
        "taxonRank": _get_rank(taxon.name, taxon.rank),
        "genus": taxon.genus,
        "family": taxon.family,
        "vernacularName": taxon.common_name,
        "eventDate": entry.time.isoformat() if entry.time else entry.date,
        "recordedBy": observer,
        "identifiedBy": observer if is_confirmed else model_name,
        "identificationVerificationStatus": "verified" if is_confirmed else "unverified",
        "identificationRemarks": remarks,
        "occurrenceRemarks": entry.note,
    }
    values = {
        term: escape_formula(replace_unprintable(str(value))) for term, value in values.items()
    }
    if entry.coordinates:
        values["decimalLatitude"], values["decimalLongitude"] = (
            f"{angle:.6f}".rstrip("0").rstrip(".") for angle in entry.coordinates
        )
        values["geodeticDatum"] = "WGS84"
        values["coordinateUncertaintyInMeters"] = int(entry.uncertainty or 0)
    if entry.is_obscured:
        values["dataGeneralizations"] = GENERALIZATION
        values["informationWithheld"] = "The exact position and time of a sensitive taxon."
    return [str(values.get(term, "")) for term in TERMS]


def _get_rank(name: str, rank: str) -> str:
    ranks = {"subsp": "subspecies", "ssp": "subspecies", "var": "variety", "f": "form"}
    markers = re.findall(r" (subsp|ssp|var|f)\. [a-z]{3}", name)
    return ranks[markers[-1]] if markers else rank


def _build_descriptor() -> Element:
    archive = Element("archive", xmlns="http://rs.tdwg.org/dwc/text/", metadata="eml.xml")
    core = SubElement(
        archive,
        "core",
        encoding="UTF-8",
        fieldsTerminatedBy="\\t",
        linesTerminatedBy="\\n",
        fieldsEnclosedBy="",
        ignoreHeaderLines="1",
        rowType=f"{TERM_PREFIX}Occurrence",
    )
    _add_path(core, "files/location", "occurrence.txt")
    SubElement(core, "id", index="0")
    for index, term in enumerate(TERMS):
        SubElement(core, "field", index=str(index), term=TERM_PREFIX + term)
    return archive


def _build_eml(entries: Sequence[Entry], metadata: DatasetMetadata) -> Element:
    """Return the metadata in the order of GBIF's EML profile. It has no positions or dates."""
    attributes = {"xmlns:eml": "https://eml.ecoinformatics.org/eml-2.2.0", "system": "Tepal"}
    root = Element("eml:eml", attributes, packageId=metadata.uuid, scope="system")
    dataset = SubElement(root, "dataset")
    _add_path(dataset, "title", metadata.title)
    person = metadata.observer or "Unknown"
    for role in ("creator", "metadataProvider"):
        _add_path(dataset, f"{role}/individualName/surName", person)
    _add_path(dataset, "pubDate", date.today().isoformat())
    confirmed_count = sum(entry.identified_by == "person" for entry in entries)
    abstract = (
        f"{format_count(len(entries), 'occurrence')} from field photos. A person identified "
        f"{confirmed_count:,}, and a model {len(entries) - confirmed_count:,}."
    )
    _add_path(dataset, "abstract/para", abstract)
    if metadata.licence:
        name, url = LICENCES[metadata.licence]
        paragraph = _add_path(dataset, "intellectualRights/para", "This work is licensed under ")
        _add_path(SubElement(paragraph, "ulink", url=url), "citetitle", name)
        paragraph.text = f"{paragraph.text} "
    _add_path(dataset, "contact/individualName/surName", person)
    return root


def _add_path(parent: Element, path: str, text: str) -> Element:
    for tag in path.split("/"):
        parent = SubElement(parent, tag)
    parent.text = replace_unprintable(text)
    return parent


def _encode_xml(root: Element) -> bytes:
    ElementTree.indent(root)
    return ElementTree.tostring(root, "UTF-8", xml_declaration=True)
