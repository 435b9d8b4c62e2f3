"""Save a model: lock the target, check it, and move private pictures to the private index.

A picture is a small JPEG of an exemplar, a training photo that the model stores. It is private if
it has no open licence, and the private index is the user's local database of pictures. A revision
is the hash of a manifest. `ModelParts` has a model's stored components.
"""

from dataclasses import replace
from pathlib import Path

from tepal.model.directory import check_model_output, read_revision
from tepal.model.overwrite import check_species_overlap, check_unchanged, find_revision
from tepal.model.parts import ModelParts
from tepal.model.pictures import Picture, encode_pictures
from tepal.model.private_index import PrivatePhoto, write_private_photos
from tepal.model.serialization import read_model, write_model
from tepal.model.sharing import PicturePolicy, get_picture_policy, select_pictures
from tepal.utils.directories import lock_directory
from tepal.utils.logging import logger
from tepal.utils.text import format_count


def save_model(parts: ModelParts, target: Path, *, examples: bool | None, force: bool) -> None:
    """Write `parts` to `target`. `examples` stores all pictures, none or, if None, the default."""
    check_model_output(target)
    policy = get_picture_policy(examples, default=parts.picture_policy)
    pictures = (
        parts.stored_and_private_pictures
        if examples
        else select_pictures(parts.stored_pictures, policy)
    )
    with lock_directory(target):
        base_revision = find_revision(parts.revisions, target)
        if base_revision and not force:
            advice = "Load it again and repeat the change, save elsewhere, or pass force=True."
            check_unchanged(target, base_revision, advice)
        elif not force:
            check_species_overlap(target, parts.taxonomy.species)
        removed_photos = {
            photo_id: PrivatePhoto(picture)
            for photo_id, picture in parts.stored_pictures.items()
            if photo_id not in pictures
        }
        if write_private_photos(removed_photos | parts.unsaved_photos):
            if removed_photos:
                logger.info(
                    "Moved %s to your private index.", format_count(len(removed_photos), "picture")
                )
        elif examples is None and base_revision and base_revision == read_revision(target):
            pictures = _read_private_pictures(parts, target, policy) | pictures
        file = encode_pictures(pictures) if pictures else None
        revision = write_model(replace(parts, pictures_file=file, picture_policy=policy), target)
        parts.revisions[target.resolve()] = revision


def _read_private_pictures(
    parts: ModelParts, target: Path, policy: PicturePolicy
) -> dict[str, Picture]:
    """Return the private pictures in `target`, which an update would lose without the index."""
    stored_pictures = read_model(target).stored_pictures
    private_ids = stored_pictures.keys() - select_pictures(stored_pictures, policy).keys()
    pictures = {
        photo_id: stored_pictures[photo_id]
        for photo_id in parts.exemplar_ids
        if photo_id in private_ids
    }
    if pictures:
        count = format_count(len(pictures), "picture")
        logger.warning("%s therefore still holds %s without an open licence.", target, count)
    return pictures
