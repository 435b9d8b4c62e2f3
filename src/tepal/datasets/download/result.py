"""The result of `tepal.fetch`."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class FetchedName:
    """An entry of a species list, and the taxon that it matched.

    Attributes:
        name: The entry, as the list has it.
        status: "accepted", "synonym", "unmatched", or "failed" if a request failed.
        species: The accepted name, which labels the photos. Empty without a match.
        common_name: Its common name in the requested language, if it has one.
        taxon_id: Its ID at the service.
        photos: The number of its photos in the table.
        reason: Why the name is unmatched, or the request failed.
        suggestions: The names that may have been meant.
    """

    name: str
    status: str
    species: str = ""
    common_name: str = ""
    taxon_id: str = ""
    photos: int = 0
    reason: str = ""
    suggestions: tuple[str, ...] = ()

    def format_problem(self) -> str:
        hint = f". Did you mean {' or '.join(self.suggestions)}?" if self.suggestions else ""
        return f"{self.name}: {self.reason}{hint}"


@dataclass(frozen=True)
class Fetched:
    """The result of `fetch`.

    Attributes:
        folder: The output directory.
        photos: The number of photos that its table lists, including those of earlier runs.
        dead_links: The reason for each failed download, by URL.
        background_photos: With `species`, the number of photos of other plants.
        names: With `species`, what became of each name in the list.
    """

    folder: Path
    photos: int
    dead_links: dict[str, str]
    background_photos: int = 0
    names: tuple[FetchedName, ...] = ()
