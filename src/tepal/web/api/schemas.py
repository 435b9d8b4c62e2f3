"""The JSON schemas of Pl@ntNet's API, version 2. Additional fields are marked as Tepal's.

Class names and docstrings are published in /openapi.json, and so appear in generated clients.
"""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from tepal.calibration.decisions import UnknownReason
from tepal.datasets.taxonomy.hierarchy import Taxonomy
from tepal.datasets.taxonomy.names import split_authorship

_SYNONYMS_DESCRIPTION = "Tepal's: other scientific names of the species"


class CamelCaseModel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)


class Name(CamelCaseModel):
    scientific_name_without_author: str
    scientific_name_authorship: str
    scientific_name: str


class Species(Name):
    genus: Name
    family: Name
    common_names: list[str] = []
    synonyms: list[str] | None = Field(default=None, description=_SYNONYMS_DESCRIPTION)


class Date(CamelCaseModel):
    """Always empty: a model holds no dates."""

    timestamp: int = 0
    string: str = ""


class RelatedImage(CamelCaseModel):
    organ: str
    author: str
    license: str
    date: Date = Date()
    url: dict[str, str]
    citation: str
    file: str | None = None


class Result(CamelCaseModel):
    score: float
    species: Species
    images: list[RelatedImage] | None = None
    look: int | None = Field(
        default=None,
        description="Tepal's: the related images' look (a visual subclass of the species)",
    )
    looks: int | None = Field(default=None, description="Tepal's: how many looks the species has")


class Query(CamelCaseModel):
    project: str
    images: list[str]
    organs: list[str]
    include_related_images: bool
    no_reject: bool


class Answer(CamelCaseModel):
    name: str
    rank: Literal["species", "genus", "family", "unknown"]
    common_name: str | None = None


class Identified(CamelCaseModel):
    query: Query
    language: str
    prefered_referential: str
    best_match: str
    results: list[Result]
    predicted_organs: list[dict[str, str]] = []
    version: str
    remaining_identification_requests: int = 2**31 - 1
    answer: Answer = Field(description="Tepal's: a species, a genus, a family or unknown")
    confidence: float | None = Field(
        default=None, description="Tepal's: the probability that the answer is right"
    )
    unknown_score: float | None = Field(
        default=None, description="Tepal's: above 0, the answer is not a species"
    )
    unknown_reason: UnknownReason | None = Field(
        default=None, description="Tepal's: why the answer is unknown"
    )
    outlier_index: int | None = Field(
        default=None, description="Tepal's: the image that fits least, if the images disagree"
    )


class ListedSpecies(Name):
    id: str
    genus: str
    family: str
    common_names: list[str] = []
    synonyms: list[str] | None = Field(default=None, description=_SYNONYMS_DESCRIPTION)


class Project(CamelCaseModel):
    id: str = "all"
    title: str = "Tepal"
    description: str = "The species of this model"
    species_count: int


class Problem(CamelCaseModel):
    status_code: int
    error: str
    message: str
    image_index: int | None = Field(default=None, description="Tepal's: the unusable image")


class AppExample(CamelCaseModel):
    url: str
    author: str
    license: str
    citation: str


class AppSpecies(CamelCaseModel):
    name: str
    common_name: str
    synonyms: list[str]
    genus: str
    family: str
    examples: list[AppExample]


class AppModel(CamelCaseModel):
    """What the field app needs to know of the model. It is not part of the public API."""

    id: str
    title: str
    input_size: int
    uses_position: bool
    uses_organs: bool
    species: list[AppSpecies]


def build_species_list(taxonomy: Taxonomy) -> list[Species]:
    return [
        Species(
            **dict(_build_name(name, *split_authorship(name))),
            genus=_build_name(taxonomy.genus[label]),
            family=_build_name(taxonomy.family[label]),
            common_names=list(filter(None, [taxonomy.common_names[label]])),
            synonyms=list(taxonomy.synonyms[label]) or None,
        )
        for label, name in enumerate(taxonomy.species)
    ]


def build_listed_species(species_index: int, species: Species) -> ListedSpecies:
    taxa = {"genus": species.genus.scientific_name, "family": species.family.scientific_name}
    return ListedSpecies.model_validate(dict(species) | taxa | {"id": str(species_index)})


def _build_name(label: str, name_without_author: str = "", authorship: str = "") -> Name:
    return Name(
        scientific_name_without_author=name_without_author if authorship else label,
        scientific_name_authorship=authorship,
        scientific_name=label,
    )
