"""Map the columns of a table to the fields of a `PhotoRecord`."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Literal, NamedTuple

from tepal.utils.errors import TepalError
from tepal.utils.text import format_list

type Columns = Mapping[str, str]  # the heading that the user gave for each field
type TableFormat = Literal["plain", "inaturalist", "plantclef", "darwin core", "identify"]
type Requirement = Literal["photos", "species", "both"]  # the columns that a header must have

# An earlier heading has priority. Those joined by | have equal priority, so two are ambiguous.
HEADINGS = {
    "path": (
        "path filepath|imagepath|photopath imgpath filename|file|imagename|imagefile "
        "imgname|imgfile|imagefilename image|photo img "
        "localpath|relativepath|relpath|fullpath|filepaths|imagelocation photofile|photofilename"
    ),
    "species": "species speciesname|scientificname|latinname taxon|taxonname label|class|category",
    "split": "split",
    "organ": "organ plantpart",
    # An observation is an ID shared by the photos of one individual plant.
    "observation": "observation plantid individualid observationid obsid occurrenceid specimenid",
    "observer": "observer recordedby collector photographer",
    "genus": "genus taxongenusname",
    "family": "family taxonfamilyname",
    "latitude": "latitude decimallatitude lat",
    "longitude": "longitude decimallongitude lon lng long",
    "date": "date eventdate observedon",
    "url": "imageurl photourl url",
    "author": "author credit photographer creator",
    "licence": "licence license",
    "common_name": (
        "commonname commonnames preferredcommonname vernacularname vernacularnames vernacular "
        "englishname"
    ),
    "synonyms": "synonyms synonym synonymy",
    "rank": "taxonrank rank",
    "status": "occurrencestatus",
}
# The headings that identify an export format. The first match applies.
_FORMAT_MARKERS: list[tuple[TableFormat, set[str]]] = [
    ("inaturalist", {"imageurl", "scientificname", "id"}),
    ("plantclef", {"imagename", "speciesid", "learntag"}),
    ("darwin core", {"scientificname", "occurrenceid"}),
    ("darwin core", {"scientificname", "gbifid"}),
]
# The headings of each export format, which have priority over `HEADINGS`.
_FORMAT_HEADINGS: dict[TableFormat, dict[str, str]] = {
    "inaturalist": {
        "species": "scientificname",
        "observation": "id",
        "observer": "userlogin userid",
        "author": "username userlogin",
        "genus": "taxongenusname",
        "family": "taxonfamilyname",
        "parent_species": "taxonspeciesname",
        "obscured": "coordinatesobscured",
        "grade": "qualitygrade",
        "disagreement_count": "numidentificationdisagreements",
    },
    "plantclef": {
        "split": "learntag",
        "observer": "author",
        "url": "imagebackupurl",
        "class_id": "speciesid",
        "fallback_url": "url",
    },
    "darwin core": {"url": "associatedmedia", "observation": "gbifid", "taxon": "scientificname"},
}
# The output of `tepal identify --csv`, whose prediction is `answer`, even with edited columns.
_IDENTIFY_MARKERS = [
    {"photo", "answer"}, {"answer", "rank"}, {"answer", "species1"}, {"species1", "probability1"}
]  # fmt: skip
_TERM_NAMESPACE = re.compile(r"^(?:dwc:|https?://rs\.tdwg\.org/dwc/terms/)")


class Layout(NamedTuple):
    """A table's export format, and the column that holds each field."""

    format: TableFormat
    column_indices: dict[str, int]  # by field


def normalize_heading(heading: str) -> str:
    return re.sub(r"[^\w\0]|_", "", _TERM_NAMESPACE.sub("", heading.casefold()))


def find_layout(header: list[str], columns: Columns, required: Requirement) -> Layout | None:
    """Return the layout of `header`, or None if it lacks the `required` columns.

    `columns` overrides the heading of a field. An empty heading disables the field.
    """
    if unknown_fields := sorted(columns.keys() - HEADINGS.keys()):
        raise TepalError(
            f"there is no field {unknown_fields[0]!r}. Use one of {', '.join(HEADINGS)}."
        )
    keys = list(map(normalize_heading, header))
    table_format = _detect_format(set(keys))
    matches = _match_fields(keys, table_format, columns)
    has_binomial = matches.keys() >= {"genus", "epithet"}
    species_key = keys[matches["species"][0]] if "species" in matches else ""
    if has_binomial and "species" not in columns and species_key in ("label", "class", "category"):
        del matches["species"]  # next to a genus and an epithet, a class is Magnoliopsida
    has_species = "species" in matches or has_binomial
    has_photos = bool(matches.keys() & {"path", "url"}) or table_format == "darwin core"
    if not (has_species or required == "photos") or not (has_photos or required == "species"):
        return None
    for field, heading in columns.items():
        if heading and field not in matches:
            headings = format_list(list(map(repr, header)), 50)
            raise TepalError(f"no column is called {heading!r}. It has {headings}.")
    for field in ("path", "species", "split", "organ", "observation", "observer"):
        indices = matches.get(field, [])
        if len(indices) > 1 and (field in ("path", "species") or keys[indices[0]] == field):
            first, second = header[indices[0]], header[indices[1]]
            if normalize_heading(first) == normalize_heading(second):
                raise TepalError(f"it has two columns called {first.lower()!r}. Rename one.")
            raise TepalError(
                f"both {first!r} and {second!r} could be the {field}. "
                f"Choose one, as in --column '{field}={first}'."
            )
    return Layout(table_format, {field: indices[0] for field, indices in matches.items()})


def _detect_format(keys: set[str]) -> TableFormat:
    for table_format, markers in _FORMAT_MARKERS:
        if markers <= keys and "path" not in keys:
            return table_format
    return "identify" if any(markers <= keys for markers in _IDENTIFY_MARKERS) else "plain"


def _match_fields(
    keys: list[str], table_format: TableFormat, columns: Columns
) -> dict[str, list[int]]:
    """Return, for each field, the indices of the `keys` that match it with the highest priority."""
    headings = HEADINGS | {"epithet": "specificepithet epithet"}
    for field, format_headings in _FORMAT_HEADINGS.get(table_format, {}).items():
        headings[field] = f"{format_headings} {headings.get(field, '')}"
    if table_format == "identify":
        headings["species"] += " answer"
        del headings["common_name"]  # it names the prediction, even after the answer is corrected
    overrides = {field: normalize_heading(heading) for field, heading in columns.items()}
    indices_by_key = defaultdict(list)
    for index, key in enumerate(keys):
        indices_by_key[key].append(index)
    matches = {}
    for field, priority_groups in (headings | overrides).items():
        for group in priority_groups.split():
            indices = sorted(index for key in group.split("|") for index in indices_by_key[key])
            if indices and (field in overrides or keys[indices[0]] not in overrides.values()):
                matches[field] = indices
                break
    return matches
