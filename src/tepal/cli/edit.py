"""`tepal edit`"""

from collections.abc import Container
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from tepal.cli import options
from tepal.cli.output import print_lines
from tepal.cli.summary import format_model_summary


def edit(
    model: options.ModelDirectory,
    output: options.OutputModel,
    rename: Annotated[
        list[str] | None,
        Option(metavar="OLD=NEW", help="Rename a species, or merge it into the species NEW."),
    ] = None,
    remove_species: Annotated[
        list[str] | None, Option(metavar="NAME", help="Remove a species and its photos.")
    ] = None,
    remove_photo: Annotated[
        list[str] | None,
        Option(metavar="FILE_OR_ID", help="Remove a training photo, or a folder of them."),
    ] = None,
    names: Annotated[
        Path | None, Option(metavar="TABLE", help="Common names and synonyms of the species.")
    ] = None,
    force: options.Force = False,
) -> None:
    """Rename, merge or remove species, or remove photos, without the old photos."""
    if not (rename or remove_species or remove_photo or names):
        raise BadParameter("give --rename, --remove-species, --remove-photo or --names.")
    for assignment in rename or ():
        if "=" not in assignment:
            raise BadParameter(f"--rename takes OLD=NEW, not {assignment!r}.")

    from tepal.cli.saving import load_for_update, save_with_fallback_directory
    from tepal.model.overwrite import check_species_overlap, is_same_directory
    from tepal.training.edit import ModelEdit

    with load_for_update(model, output, device="cpu") as (base_model, initial_revision):
        renames = [_split_assignment(text, base_model.species) for text in rename or ()]
        model_edit = ModelEdit(
            base_model, renames, remove_species or [], [*(remove_photo or ())], names
        )
        if not force and not is_same_directory(model, output):
            check_species_overlap(output, model_edit.species)
        new_model = model_edit.apply()
        save_with_fallback_directory(new_model, output, initial_revision, force=force)
    print_lines(format_model_summary(new_model, output))


def _split_assignment(text: str, species: Container[str]) -> tuple[str, str]:
    """Split OLD=NEW at the first "=", unless one of `species` ends at a later one."""
    indices = [index for index, character in enumerate(text) if character == "="]
    index = next((index for index in indices if text[:index].strip() in species), indices[0])
    return text[:index].strip(), text[index + 1 :]
