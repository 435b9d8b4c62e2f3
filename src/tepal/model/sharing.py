"""Which pictures (small JPEGs) of training photos, with credits, a model may give to others."""

import re
from collections.abc import Mapping
from typing import Literal

from tepal.model.pictures import Picture

type PicturePolicy = Literal["open", "all", "none"]

# These patterns match text whose punctuation has been replaced by spaces.
_OPEN_LICENCE = re.compile(
    r"\b(cc ?(by(nc|sa|nd)*|0|zero)|public domain|no rights reserved|creative commons attribution"
    r"|creative commons zero|creativecommons org (licenses (by|publicdomain)|publicdomain))\b"
)
_PUBLIC_DOMAIN_CODE = re.compile(r"(cc )?pdm?\b")
_RESTRICTION = re.compile(r"\b(all rights reserved|not|except)\b")


def get_picture_policy(examples: bool | None, default: PicturePolicy = "open") -> PicturePolicy:
    """Translate the `examples` argument of `train`, `add` and `Model.save`."""
    if examples is None:
        return default
    return "all" if examples else "none"


def is_openly_licensed(licence: str, credit: str = "") -> bool:
    """Return whether `licence` is CC0, the public domain, or CC BY with or without NC, SA and ND.

    If `licence` is empty, a licence named in `credit` counts, as in "Ann, CC BY-SA 4.0".
    """
    licence, credit = (re.sub(r"[\W_]+", " ", text.lower()).strip() for text in (licence, credit))
    text = licence or credit
    if _RESTRICTION.search(text):
        return False
    return bool(_OPEN_LICENCE.search(text) or _PUBLIC_DOMAIN_CODE.match(licence))


def select_pictures(pictures: Mapping[str, Picture], policy: PicturePolicy) -> dict[str, Picture]:
    """Return the entries of `pictures` that `policy` allows to be shared."""
    return {
        photo_id: picture
        for photo_id, picture in pictures.items()
        if policy == "all"
        or (policy == "open" and is_openly_licensed(picture.licence, picture.author))
    }
