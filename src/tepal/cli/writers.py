"""The output formats of `tepal identify`."""

import csv
import os
import sys
from collections.abc import Callable
from itertools import count
from pathlib import Path
from urllib.parse import quote

import tepal
from tepal.cli.output import print_lines
from tepal.utils.text import escape_formula, format_list

type Writer = Callable[[tepal.Identification], None]


def create_csv_writer(first_result: "tepal.Identification", model: "tepal.Model") -> Writer:
    """Print the header, which depends on `first_result` and `model`, and return the row writer."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    has_common_names, has_synonyms = bool(model.common_names), bool(model.synonyms)

    def build_row(result: "tepal.Identification") -> dict[str, str]:
        assert result.answer
        names = {}
        if has_common_names:
            names["common_name"] = result.answer.common_name or ""
            for rank, candidate in enumerate(result.candidates, start=1):
                names[f"common_name_{rank}"] = candidate.common_name or ""
        if has_synonyms:
            names["answer_synonyms"] = " | ".join(result.answer.synonyms)
        return _build_csv_row(result) | {key: escape_formula(text) for key, text in names.items()}

    writer.writerow(build_row(first_result))
    return lambda result: writer.writerow(build_row(result).values())


def _build_csv_row(result: "tepal.Identification") -> dict[str, str]:
    answer = result.answer
    assert answer
    row = {"photo": " | ".join(result.photos), "answer": answer.name, "rank": answer.rank}
    for rank, candidate in enumerate(result.candidates, start=1):
        row[f"species_{rank}"] = candidate.species
        row[f"probability_{rank}"] = f"{candidate.probability:.6f}"
    row["observation"] = result.observation or ""
    if result.short_list is not None:
        row["short_list"] = " | ".join(candidate.species for candidate in result.short_list)
    if result.why:  # the explanations; a look is a subclass, or visual cluster, of the species
        row["look"] = " | ".join(str(explanation.look) for explanation in result.why)
        row["nearest"] = " | ".join(explanation.nearest[0].id for explanation in result.why)
    row = {column: escape_formula(text) for column, text in row.items()}
    for column, score in ("confidence", result.confidence), ("unknown_score", result.unknown_score):
        row[column] = "" if score is None else f"{score:.6f}"  # a minus sign is not a formula
    return row | {"unknown_reason": result.unknown_reason or ""}


def create_run_file_writer() -> Writer:
    """Return a writer of ImageCLEF runs. It percent-encodes file names, as species have spaces."""
    paths_by_name: dict[str, str] = {}

    def write_result(result: "tepal.Identification") -> None:
        for path in result.photos:
            name = quote(os.fsencode(Path(path).name))
            if name in paths_by_name:
                raise tepal.TepalError(
                    f"A run file identifies photos by file name, which {paths_by_name[name]} and "
                    f"{path} share. Rename one, or use --csv."
                )
            paths_by_name[name] = path
            print_lines(
                f"{name} {candidate.species} {rank} {candidate.probability:.6g}"
                for rank, candidate in enumerate(result.candidates, start=1)
            )

    return write_result


def format_species(name: str, common_name: str | None) -> str:
    """Return `name`, followed by `common_name` unless it already contains that."""
    key = (common_name or name).casefold()
    is_redundant = key == name.casefold() or f"({key})" in name.casefold()
    return name if is_redundant else f"{name} ({common_name})"


def create_table_writer(model: "tepal.Model") -> Writer:
    """Print the header and return the row writer. Paths come last, as their width is unknown."""
    common_names = model.common_names
    titles = {name: format_species(name, common_names.get(name)) for name in model.species}
    max_length = max(map(len, (*titles.values(), "unknown (unfamiliar)")))
    width = min(max_length + 2, 64 if common_names else 42)
    print(f"{'species':{width}}  probability  photo")

    def write_result(result: "tepal.Identification") -> None:
        assert result.answer
        name, rank = result.answer.name, result.answer.rank
        title = titles[name] if rank == "species" else f"{name} ({result.unknown_reason or rank})"
        observation = f"{result.observation}: " if result.observation else ""
        confidence = "" if result.confidence is None else f"{result.confidence:.1%}"
        lines = [f"{title:{width}}  {confidence:>11}  {observation}{format_list(result.photos)}"]
        for candidate in result.candidates[1 if rank == "species" else 0 :]:
            lines.append(
                f"{'  ' + titles[candidate.species]:{width}}  {candidate.probability:11.1%}"
            )
        if result.outlier_index is not None:
            lines.append(f"  Is {result.photos[result.outlier_index]} of another plant?")
        if result.short_list is not None:
            short_list = ", ".join(candidate.species for candidate in result.short_list)
            lines.append(f"  Short list: {short_list or 'none'}")
        for explanation in result.why or ():
            subclass = f"look {explanation.look} of {explanation.looks}"
            lines.append(f"  {explanation.photo} is like {subclass}. Nearest training photos:")
            for neighbour in explanation.nearest:
                similarity = f"{neighbour.similarity:.2f}"
                cells = neighbour.id, similarity, neighbour.file, neighbour.credit
                lines.append("    " + "  ".join(filter(None, cells)))
        print_lines(lines)

    return write_result


def save_pictures(model: "tepal.Model", result: "tepal.Identification", directory: Path) -> None:
    """Save the heat maps and nearest training photos. Duplicate heat map names get a number."""
    from tepal.images.pictures import add_jpeg_comment, encode_jpeg
    from tepal.utils.directories import create_directory

    create_directory(directory)
    for explanation in result.why or ():
        jpeg = encode_jpeg(model.heat_map(explanation.photo, result.candidates[0].species), 85)
        stem = f"{Path(explanation.photo).stem[:50]}-heat"
        paths = (directory / (f"{stem}-{n}.jpg" if n > 1 else f"{stem}.jpg") for n in count(1))
        target = next(path for path in paths if not path.exists() or path.read_bytes() == jpeg)
        target.write_bytes(jpeg)
        for neighbour in explanation.nearest:
            if picture := model.pictures.get(neighbour.id):
                content = add_jpeg_comment(picture.jpeg, picture.credit)
                (directory / f"{neighbour.id}.jpg").write_bytes(content)
