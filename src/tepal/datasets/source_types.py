"""The types of a source of labelled photos, apart from the readers, which are slow to import."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol

LabelLocation = Literal["folders", "filename", "keywords"]


class DataFrame(Protocol):
    """A table of pandas, Polars or PyArrow, none of which Tepal imports to read it."""

    @property
    def columns(self) -> Any: ...

    def __getitem__(self, column_name: Any, /) -> Any: ...


# A path, a data frame, (path, species) pairs, rows as mappings, or a mapping of either columns
# by name or species by path.
type Source = (
    str
    | os.PathLike[str]
    | DataFrame
    | Iterable[Sequence[Any] | Mapping[str, Any]]
    | Mapping[Any, Any]
)
