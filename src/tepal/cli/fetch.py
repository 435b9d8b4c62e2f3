"""`tepal fetch`"""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

import tepal
from tepal.cli import options
from tepal.cli.output import print_lines
from tepal.datasets.download.species.options import MAX_PER_SPECIES, SearchOptions, ServiceName
from tepal.utils.text import format_count

MAX_LINES_PER_SECTION = 15


def fetch(
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to fill.")],
    what: Annotated[
        str | None,
        Argument(
            metavar="[WHAT]", help="An export that links to photos, flowers-102 or plantnet-300k."
        ),
    ] = None,
    species: Annotated[
        Path | None,
        Option(metavar="LIST", help="In place of WHAT, a file of scientific names to search for."),
    ] = None,
    per_species: Annotated[
        int, Option(metavar="N", min=1, max=MAX_PER_SPECIES, help="Photos of each species.")
    ] = SearchOptions.per_species,
    near: Annotated[
        str | None,
        Option(metavar="LAT,LON[,KM]", help="Search here first, within 50 km unless KM is given."),
    ] = None,
    service: Annotated[
        ServiceName, Option(case_sensitive=False, help="Where to search.")
    ] = SearchOptions.service,
    language: Annotated[
        str, Option(metavar="CODE", help="The language of the common names, such as de or pt-BR.")
    ] = SearchOptions.language,
    api_url: Annotated[
        str | None, Option(metavar="URL", help="The address of a mirror of the service's API.")
    ] = None,
    most_mb: Annotated[float, Option(help="The largest photo to accept, in MB.")] = 50,
    linked_size: Annotated[
        bool, Option("--linked-size", help="Get iNaturalist's photos as linked, not at 500 pixels.")
    ] = False,
    allow_private: Annotated[
        bool, Option("--allow-private", help="Also follow links into your own network.")
    ] = False,
    column: options.ColumnNames = None,
) -> None:
    """Download photos into a folder that train reads."""
    if (what is None) == (species is None):
        raise BadParameter("Give either WHAT or --species LIST.")
    try:
        search_options = SearchOptions(per_species, near, service, language, api_url)
    except tepal.TepalError as error:
        raise BadParameter(str(error)) from error
    if species is None and search_options != SearchOptions():
        raise BadParameter(
            "--per-species, --near, --service, --language and --api-url need --species."
        )

    from tepal.datasets.download.directory import DEAD_LINKS_NAME

    result = tepal.fetch(
        what,
        output,
        species=species,
        **vars(search_options),
        most_mb=most_mb,
        linked_size=linked_size,
        allow_private=allow_private,
        columns=options.parse_columns(column),
        progress=True,
    )
    lines = [f"{output} has {format_count(result.photos, 'photo')}."]
    if species is not None:
        lines = _format_species_summary(result, per_species)
    if result.dead_links:
        link_count = format_count(len(result.dead_links), "dead link")
        report_path = output / DEAD_LINKS_NAME
        lines.append(f"{report_path} lists {link_count}. The same command tries them again.")
    print_lines([*lines, f"Next: tepal train {shlex.quote(str(output))} -o MODEL"])


def _format_species_summary(result: "tepal.Fetched", per_species: int) -> list[str]:
    from tepal.datasets.download.directory import REPORT_NAME

    photo_counts = {name.species: name.photos for name in result.names if name.species}
    species_count = format_count(sum(map(bool, photo_counts.values())), "species")
    lines = [
        f"{result.folder} has {format_count(result.photos, 'photo')} of {species_count}, "
        f"and {result.background_photos:,} of other plants."
    ]
    sections = {
        "Synonyms, labelled with the accepted name:": [
            f"{name.name}: {name.species}" for name in result.names if name.status == "synonym"
        ],
        "Left out; correct the list and run this again:": [
            name.format_problem() for name in result.names if name.status == "unmatched"
        ],
        "Failed; the same command tries them again:": [
            name.format_problem() for name in result.names if name.status == "failed"
        ],
        f"Fewer than {format_count(per_species, 'photo')}:": [
            f"{species}: {count}"
            for species, count in sorted(photo_counts.items(), key=lambda item: item[1])
            if count < per_species
        ],
    }
    for heading, entries in sections.items():
        if entries:
            lines += [heading, *(f"  {entry}" for entry in entries[:MAX_LINES_PER_SECTION])]
        if len(entries) > MAX_LINES_PER_SECTION:
            lines.append(f"  and {len(entries) - MAX_LINES_PER_SECTION:,} more")
    return [*lines, f"{result.folder / REPORT_NAME} lists every name."]
