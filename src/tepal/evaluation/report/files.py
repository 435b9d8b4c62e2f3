"""Write the report's directory: the private and public pages, and three CSV tables."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tepal.evaluation.report.page import Report
from tepal.evaluation.report.paths import format_path
from tepal.utils.directories import write_files
from tepal.utils.logging import logger
from tepal.utils.outputs import check_output_path, list_file_names
from tepal.utils.text import encode_csv

PRIVATE_PAGE, PUBLIC_PAGE = "index.html", "public.html"
SPECIES_TABLE, MISTAKES_TABLE, SUSPECTS_TABLE = "species.csv", "mistakes.csv", "suspect-labels.csv"
PHOTO_COLUMNS = "photo", "species", "taken_for", "probability"
SUSPECT_COLUMNS = *PHOTO_COLUMNS, "id"
GENERATOR_TAG = b'<meta name="generator" content="Tepal'


def check_report_directory(directory: Path) -> None:
    """Raise `TepalError` if a report in `directory` would replace unrelated files."""
    check_output_path(directory, kind="report", is_directory=True, is_replaceable=_is_replaceable)


def _is_replaceable(directory: Path) -> bool:
    """Return whether every file that a report would replace in `directory` is from a report."""
    names = list_file_names(directory)
    pages = names & {PRIVATE_PAGE, PUBLIC_PAGE}
    if not all(GENERATOR_TAG in (directory / name).read_bytes()[:1000] for name in pages):
        return False
    # Earlier releases wrote no such table, so one beside their pages may be the user's.
    if SUSPECTS_TABLE in names:
        header = encode_csv([SUSPECT_COLUMNS]).rstrip()
        if not (directory / SUSPECTS_TABLE).read_bytes().startswith(header):
            return False
    return PRIVATE_PAGE in pages or names.isdisjoint((SPECIES_TABLE, MISTAKES_TABLE))


def write_report(report: Report, directory: Path) -> None:
    check_report_directory(directory)
    contents = {
        PRIVATE_PAGE: report.render_page().encode(errors="replace"),
        PUBLIC_PAGE: replace(report, is_public=True).render_page().encode(errors="replace"),
        SPECIES_TABLE: encode_csv(_iterate_species_rows(report)),
        MISTAKES_TABLE: encode_csv(_iterate_misclassified_rows(report)),
        SUSPECTS_TABLE: encode_csv(_iterate_suspect_rows(report)),
    }
    write_files(directory, contents, private_names=(PRIVATE_PAGE, MISTAKES_TABLE, SUSPECTS_TABLE))
    logger.info("The report is %s. To share it, send %s.", directory / PRIVATE_PAGE, PUBLIC_PAGE)


def _iterate_species_rows(report: Report) -> Iterator[Sequence[object]]:
    has_names = bool(report.model.common_names or report.model.synonyms)
    columns = "species", "training_photos", "scored_photos", "top1", "most_taken_for", "need"
    yield *columns, *(("common_name", "synonyms") if has_names else ())
    for species in report.summaries:
        counts = species.training_count, species.scored_count
        accuracy = round(species.accuracy, 4) if species.scored_count else ""
        names = (species.common_name, " | ".join(species.synonyms)) if has_names else ()
        need = round(species.photo_need, 4)
        yield species.name, *counts, accuracy, species.confused_with, need, *names


def _iterate_misclassified_rows(report: Report) -> Iterator[Sequence[object]]:
    yield *PHOTO_COLUMNS, *_get_common_name_columns(report)
    predictions = report.predictions
    for i in report.misclassified_indices:
        path = format_path(predictions.records[i].path, report.source)
        names, common_names = _get_names(
            report, predictions.labels[i], predictions.predicted_labels[i]
        )
        yield path, *names, round(float(predictions.confidences[i]), 4), *common_names


def _iterate_suspect_rows(report: Report) -> Iterator[Sequence[object]]:
    yield *SUSPECT_COLUMNS, *_get_common_name_columns(report)
    for suspect in report.suspects:
        path = format_path(suspect.record.path, report.source) if suspect.record else ""
        names, common_names = _get_names(report, suspect.label, suspect.predicted_label)
        yield path, *names, round(suspect.probability, 4), suspect.photo_id, *common_names


def _get_common_name_columns(report: Report) -> tuple[str, ...]:
    return ("common_name", "taken_for_common_name") if report.model.common_names else ()


def _get_names(report: Report, *labels: int) -> tuple[list[str], list[str]]:
    """Return the scientific names of `labels`, and their common names if the model has any."""
    taxonomy = report.model.parts.taxonomy
    common_names = [taxonomy.common_names[label] for label in labels if any(taxonomy.common_names)]
    return [taxonomy.species[label] for label in labels], common_names
