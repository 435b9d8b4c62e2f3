"""Domains: the kinds of photo that may each have a classifier, as in ImageCLEF 2013's plant task.

A photo shows a leaf on a uniform background (a sheet), or an organ in a natural scene.
"""

import re
from typing import Literal

type Routing = Literal["none", "background", "organ"]  # what selects a photo's classifier

SHEET, NATURAL = "sheet", "natural"
# Named after the three runs in the paper that describes the Fisher vector method.
ROUTING_PRESETS: dict[str, Routing] = {"run1": "none", "run2": "background", "run3": "organ"}
_SYNONYMS = {
    SHEET: "sheet sheetasbackground scan scanlike pseudoscan leafscan",
    NATURAL: "natural naturalbackground",
    "entire": "entire habit whole wholeplant full",
    "flower": "flower flowers inflorescence",
    "fruit": "fruit fruits seed seeds fruitorseed",
    "leaf": "leaf leaves",
    "stem": "stem bark trunk",
}
DOMAINS = tuple(_SYNONYMS)
_DOMAIN_BY_SYNONYM = {name: domain for domain in DOMAINS for name in _SYNONYMS[domain].split()}


def normalize_organ(organ: str) -> str:
    """Return a key that is equal for all synonyms of `organ`."""
    name = re.sub(r"[\s_-]", "", organ.casefold())
    return _DOMAIN_BY_SYNONYM.get(name, name)


def get_domain(organ: str, routing: Routing) -> str | None:
    """Return the domain that `routing` sends `organ` to, or None for the general classifier."""
    domain = normalize_organ(organ)
    if routing == "none" or domain not in DOMAINS:
        return None
    if routing == "background":
        return SHEET if domain == SHEET else NATURAL
    return None if domain == NATURAL else domain
