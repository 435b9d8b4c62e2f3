"""`tepal info`"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from tepal.cli import options
from tepal.cli.output import print_result
from tepal.cli.summary import format_performance
from tepal.utils.text import format_alternatives, format_count, format_list

if TYPE_CHECKING:
    from tepal.model.description import ModelInfo

MAX_SUSPECT_LABELS = 10
MAX_COLUMN_WIDTH = 40  # a longer cell shifts only its own row


def info(model: options.ModelDirectory, as_json: options.AsJson = False) -> None:
    """Show a model's species, accuracy and licences, and what sharing it would reveal."""
    from tepal.model.description import describe_model
    from tepal.model.serialization import read_model

    parts = read_model(model)
    description = describe_model(parts)

    def format_sections() -> Iterator[str]:
        species_count = format_count(len(description.species), "species")
        yield f"{model}: {species_count}, {format_count(description.photos, 'photo')}."
        yield from format_performance(parts)
        for format_section in (
            _format_disclosure,
            _format_origin,
            _format_suspects,
            _format_species,
        ):
            if lines := list(format_section(description)):
                yield from ("", *lines)

    print_result(description, format_sections(), as_json=as_json)


def _format_origin(description: "ModelInfo") -> Iterator[str]:
    yield f"Method: {description.method}, on {description.encoder}."
    if description.backbone_licence is not None:
        yield f"Licence of the backbone: {description.backbone_licence or 'not stated'}."
    licences = description.picture_licences.items()
    if counts := [f"{licence or 'not stated'} ({count:,})" for licence, count in licences]:
        yield f"Licences of the pictures: {format_list(counts, 10)}."


def _format_disclosure(description: "ModelInfo") -> Iterator[str]:
    reveals = description.reveals
    yield "A copy of this model reveals:"
    yield f"  hashes of {format_count(reveals.hashes, 'training photo')}"
    if reveals.embeddings:
        yield f"  embeddings of {reveals.embeddings:,}, which show roughly what is in them"
    if reveals.pictures:
        closed_count = reveals.pictures_without_open_licence
        licensing = (
            f"{closed_count:,} without an open licence" if closed_count else "openly licensed"
        )
        yield f"  {format_count(reveals.pictures, 'small picture')}, {licensing}"
    if authors := reveals.authors:
        yield f"  the names of {format_count(len(authors), 'photographer')}: {format_list(authors)}"
    if reveals.squares:
        located_count = sum(species.squares > 0 for species in description.species)
        squares = format_count(reveals.squares, "one-degree square")
        yield f"  where {format_count(located_count, 'species')} were seen, in {squares}"
    if reveals.observation_hashes:
        yield f"  hashes of {format_count(reveals.observation_hashes, 'observation name')}"
    if reveals.background_embeddings:
        photos, labels = (
            format_count(reveals.background_embeddings, "background photo"),
            reveals.background_species,
        )
        yield f"  embeddings of {photos}" + (f", labelled {format_list(labels)}" if labels else "")
    if reveals.earlier_name_hashes:
        yield f"  hashes of {format_count(reveals.earlier_name_hashes, 'earlier species name')}"
    omitted = [
        noun
        for noun, count in (("picture", reveals.pictures), ("location", reveals.squares))
        if not count
    ]
    yield f"It holds no {format_alternatives([*omitted, 'file name', 'date', 'EXIF data'])}."


def _format_suspects(description: "ModelInfo") -> Iterator[str]:
    if not (suspects := description.suspect_labels):
        return
    count = format_count(len(suspects), "suspect label")
    yield f"{count} (tepal edit --remove-photo takes the id):"
    for suspect in suspects[:MAX_SUSPECT_LABELS]:
        yield f"  {suspect.id}  {suspect.species}, taken for {suspect.taken_for}"
    if len(suspects) > MAX_SUSPECT_LABELS:
        yield "  --json lists all."


def _format_species(description: "ModelInfo") -> Iterator[str]:
    """Yield a table of the species, without the columns that are empty."""
    species = description.species
    columns = [
        ["species", *(entry.name for entry in species)],
        ["common name", *(entry.common_name or "" for entry in species)],
        ["family", *(entry.family or "" for entry in species)],
        ["photos", *(f"{entry.photos:6,}" for entry in species)],
        ["looks", *(f"{entry.looks:5,}" for entry in species)],
        ["synonyms", *(format_list(entry.synonyms) for entry in species)],
    ]
    columns = [column for column in columns if any(column[1:])]
    widths = [min(max(map(len, column)), MAX_COLUMN_WIDTH) for column in columns]
    for row in zip(*columns, strict=True):
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
