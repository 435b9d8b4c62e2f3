"""Read the XML sidecar file that ImageCLEF and PlantCLEF store with each photo."""

import os
import re
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

from tepal.datasets.domains import NATURAL, SHEET, get_domain
from tepal.datasets.readers.limits import MAX_XML_BYTES
from tepal.datasets.records import SPLIT_NAMES, PhotoRecord, Split
from tepal.datasets.taxonomy.matching import disambiguate_names
from tepal.datasets.taxonomy.names import split_class_id
from tepal.images.coordinates import parse_coordinates
from tepal.utils.errors import TepalError, summarize_error

_XML_SUFFIXES = (".xml", ".XML")


def apply_imageclef_labels(records: list[PhotoRecord]) -> list[PhotoRecord]:
    """Label `records` by sidecar files alone, in each directory where most photos have one."""
    records_by_directory = defaultdict(list)
    for record in records:
        records_by_directory[record.path.parent].append(record)
    sidecars: dict[Path, PhotoRecord] = {}
    for directory, directory_records in records_by_directory.items():
        if any(name.endswith(_XML_SUFFIXES) for name in os.listdir(directory)):
            sidecars |= _read_sidecars(directory_records)
    if not sidecars:
        return records
    directory_names = {
        record.species for record in records if record.path in sidecars and record.split == "train"
    }
    test_names = sorted(name for name in directory_names if re.search(r"Test|TEST|\btest", name))
    if len(directory_names) > 1 and test_names:
        raise TepalError(
            f"The directory {test_names[0]} seems to hold test photos, but is not named as a "
            "split. Put the photos under two directories called train and test."
        )
    names_and_ids = {record.species: split_class_id(record.species) for record in sidecars.values()}
    names = disambiguate_names(
        {class_id: name for name, class_id in names_and_ids.values() if class_id}
    )
    labels = {label: names[class_id] for label, (_, class_id) in names_and_ids.items() if class_id}
    merged = (sidecars.get(record.path, record) for record in records)
    return [
        record._replace(species=labels.get(record.species, record.species)) for record in merged
    ]


def _read_sidecars(records: list[PhotoRecord]) -> dict[Path, PhotoRecord]:
    """Relabel the `records` of one directory, or return nothing if most have no sidecar file."""
    sidecars, errors = {}, []
    for record in records:
        try:
            if sidecar := read_imageclef_xml(record.path, record.split):
                sidecars[record.path] = sidecar
        except TepalError as error:
            errors.append(error)
    is_imageclef = 2 * len(sidecars) > len(records) - len(errors)
    if errors and (is_imageclef or not records[0].species):
        raise errors[0]
    unlabelled = {record.path: record._replace(species="") for record in records}
    return unlabelled | sidecars if is_imageclef else {}


def read_imageclef_xml(photo: Path, split: Split = "train") -> PhotoRecord | None:
    """Return the record in the sidecar file of `photo`, or None if it has none in this format.

    If ClassId is a number, the species is the name followed by that number in brackets.
    """
    file = next(filter(os.path.isfile, map(photo.with_suffix, _XML_SUFFIXES)), None)
    if file is None:
        return None
    if file.stat().st_size > MAX_XML_BYTES:
        raise TepalError(f"{file} is over {MAX_XML_BYTES // 10**6} MB. Move it away from {photo}.")
    try:
        root = ElementTree.fromstring(file.read_bytes().lstrip())
    except (OSError, ElementTree.ParseError, LookupError, ValueError) as error:
        raise TepalError(
            f"Cannot read {file}: {summarize_error(error)}. Correct it, or save it in UTF-8."
        ) from error
    fields = defaultdict(str)
    for element in root.iter():
        fields[element.tag.lower()] = " ".join((element.text or "").split())
    has_id = fields.keys() & {"classid", "individualplantid"}
    if root.tag.lower() != "image" or not (has_id or fields.keys() >= {"type", "content"}):
        return None
    # SHEET is a leaf on a uniform background. NATURAL is a natural scene with no known organ.
    background, organ = get_domain(fields["type"], "background"), fields["content"].lower()
    if SHEET in (background, get_domain(organ, "background")):
        organ = SHEET
    elif background == NATURAL and not get_domain(organ, "organ"):
        organ = NATURAL
    class_id, name = fields["classid"], fields["species"]
    latitude, longitude = parse_coordinates(fields["latitude"], fields["longitude"])
    return PhotoRecord(
        photo,
        f"{name} [{class_id}]" if name and class_id.isdigit() else class_id,
        SPLIT_NAMES.get(fields["learntag"].lower(), split) if split == "train" else split,
        organ,
        observation=fields["individualplantid"] or fields["observationid"],
        observer=fields["author"],
        genus=fields["genus"].partition(" ")[0],  # without its authorship
        family=fields["family"].partition(" ")[0],
        latitude=latitude,
        longitude=longitude,
        date=fields["date"],
        author=fields["author"],
    )
