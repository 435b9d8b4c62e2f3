"""The summary that `tepal train`, `tepal add` and `tepal edit` print."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import tepal
from tepal.utils.text import format_count

if TYPE_CHECKING:
    from tepal.model.parts import ModelParts


def format_model_summary(model: "tepal.Model", output: Path) -> Iterator[str]:
    """Yield the lines that describe `model`, which has been saved to `output`."""
    parts = model.parts  # its stored components
    # A subclass, which users know as a look, is a visual cluster within a species.
    subclass_count = format_count(len(parts.classifier.head.subclass_species), "look")
    photo_count = format_count(sum(parts.photo_counts.values()), "photo")
    yield f"Saved {output}: {len(model.species):,} species, {subclass_count}, {photo_count}."
    yield from format_performance(parts)
    if parts.stored_pictures:
        noun = "training photo" if parts.picture_policy == "all" else "openly licensed photo"
        picture_count = format_count(len(parts.stored_pictures), noun)
        yield f"It holds small pictures of {picture_count}. --no-examples leaves them out."
    yield f"Next: tepal identify {shlex.quote(str(output))} PHOTO_OR_FOLDER"


def format_performance(parts: "ModelParts") -> Iterator[str]:
    """Yield the lines on a model's estimated accuracy and expected answers."""
    yield f"Estimated accuracy: {_format_accuracy(parts)}."
    yield from _format_answer_rates(parts)


def _format_accuracy(parts: "ModelParts") -> str:
    if not (estimate := parts.classifier.estimate):
        return "unknown, as no photo was held out"
    is_cross_validated = parts.method.is_cross_validated(parts.settings)
    protocol = "cross-validation on" if is_cross_validated else "held out:"
    sample = format_count(estimate.photos, "photo")
    if estimate.species < len(parts.photo_counts):
        sample += f" of {estimate.species:,} of the species; the others have too few observations"
    return (
        f"{estimate.top1:.1%} of photos, {estimate.macro_top1:.1%} for the average species "
        f"({protocol} {sample})"
    )


def _format_answer_rates(parts: "ModelParts") -> Iterator[str]:
    if not (calibrator := parts.calibration.calibrator):
        yield "Expected answers: unknown, as too few photos were held out. Few will get a name."
        return
    yield "Expected answers, if about a fifth of the plants are not in the model:"
    for rank, rate in calibrator.estimate_answer_rates().items():
        title = "nothing" if rank == "unknown" else f"a {rank}"
        precision = "" if rate.right is None else f", {rate.right:.0%} of them right"
        if rate.share or rank != "family":
            yield f"  {title:10}{rate.share:6.1%} of photos{precision}"
