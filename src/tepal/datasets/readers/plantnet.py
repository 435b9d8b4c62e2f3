"""Read Pl@ntNet-300K: directories named by species id, with names and metadata in JSON or CSV."""

from pathlib import Path

from tepal.datasets.readers.cells import format_cell, read_cells, read_json
from tepal.datasets.records import PhotoRecord, parse_split_name
from tepal.datasets.taxonomy.matching import disambiguate_names
from tepal.images.files import find_photos
from tepal.utils.errors import TepalError

NAME_FILES = (
    "plantnet300K_species_id_2_name.json",
    "plantnet300K_species_names.json",
    "species_metadata.csv",
)
METADATA_JSON = "plantnet300K_metadata.json"
METADATA_CSV = "plantnet300K_metadata.csv"  # version 2, with species_metadata.csv


def find_names_file(directory: Path) -> Path | None:
    names = NAME_FILES if (directory / METADATA_CSV).is_file() else NAME_FILES[:-1]
    return next((directory / name for name in names if (directory / name).is_file()), None)


def read_plantnet(species_file: Path) -> list[PhotoRecord]:
    """Read the data set in the directory of `species_file`, which is one of `NAME_FILES`."""
    root, taxa = species_file.parent, {}
    if species_file.suffix == ".csv":
        species_rows = _index_table(species_file, "species_id")
        taxa = {_strip_zeros(key): row for key, row in species_rows.items()}
        names = {key: row.get("full_species") or row.get("species") for key, row in taxa.items()}
        metadata = _index_table(root / METADATA_CSV, "PN_hash")
    else:
        names = read_json(species_file)
        metadata = read_json(root / METADATA_JSON) if (root / METADATA_JSON).is_file() else {}
    entries = metadata.values() if isinstance(metadata, dict) else [None]
    if not all(isinstance(entry, dict) for entry in (names, *entries)):
        raise TepalError(f"The JSON files in {root} are not Pl@ntNet-300K's. Download them again.")
    labels = disambiguate_names({key: format_cell(names[key]).replace("_", " ") for key in names})
    records = []
    for split_directory in sorted([*root.glob("images_*/"), *root.glob("images/*/")]):
        if not (split := parse_split_name(split_directory.name)):
            continue
        for path in find_photos(split_directory):
            class_name, entry = path.parts[-2], metadata.get(path.stem, {})
            species_id = _strip_zeros(class_name) if taxa else class_name
            taxon, author = taxa.get(species_id, {}), format_cell(entry.get("author"))
            record = PhotoRecord(
                path,
                labels.get(species_id, class_name) if class_name != split_directory.name else "",
                split,
                organ=format_cell(entry.get("organ")).lower(),
                observation=format_cell(entry.get("obs_id", entry.get("PN_observation_id"))),
                observer=author,
                genus=taxon.get("genus", ""),
                family=taxon.get("family", ""),
                author=author,
                licence=format_cell(entry.get("license")),
            )
            records.append(record)
    if not records:
        raise TepalError(
            f"{species_file} names {len(labels):,} species, but {root / 'images/train'} has no "
            "photos. Get them with: tepal fetch plantnet-300k -o DIRECTORY"
        )
    return records


def _index_table(file: Path, key_column: str) -> dict[str, dict[str, str]]:
    """Return each row of `file` by its value in `key_column`, as a mapping from the headings."""
    if (table := read_cells(file, lambda header: key_column in header)) is None:
        raise TepalError(f"{file} has no column {key_column!r}. Download it again.")
    _, header, rows = table
    entries = ({header[i]: value for i, value in cells.items() if value} for _, cells in rows)
    return {entry[key_column]: entry for entry in entries if key_column in entry}


def _strip_zeros(species_id: str) -> str:
    """Remove the padding that version 2 has in its directory names, but not in its tables."""
    return species_id.lstrip("0") or "0"
