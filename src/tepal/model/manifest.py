"""The schema of `manifest.json` in the current model format.

`field(name=...)` gives the JSON key where it differs from the attribute. Every key is required:
`migrations.py` supplies those that an earlier format lacks. The entry of the encoder has the key
`Method.encoder_key`, and its schema is the method's. msgspec validates here because importing
pydantic would add about 0.1 s to `tepal.load`.
"""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

from tepal.datasets.domains import Routing
from tepal.model.sharing import PicturePolicy

MANIFEST_NAME = "manifest.json"
FORMAT_NAME = "tepal-model"
FORMAT_VERSION = 7
RENAMES_KEY = "renames"  # optional in `settings`: current names by the hash of an earlier name

type PositiveFloat = Annotated[float, Meta(gt=0, lt=1e30)]
type LinearModelEntry = tuple[list[float], float]  # the coefficients and the intercept


class SpeciesEntry(Struct):
    name: str
    photo_count: int = field(name="photos")
    genus: str
    family: str
    common_name: str
    synonyms: list[str]


class TemperatureEntry(Struct):
    temperature: PositiveFloat


class EstimateEntry(Struct):
    photo_count: int = field(name="photos")
    species_count: int = field(name="species")
    top1: float
    macro_top1: float


class ClassifierEntry(Struct):
    temperature_scaling: TemperatureEntry = field(name="calibration")
    estimate: EstimateEntry | None


class DomainsEntry(Struct):
    routing: Routing
    classifiers: dict[str, ClassifierEntry]


class ConfidenceModelEntry(Struct):
    familiarity: LinearModelEntry
    accuracy: LinearModelEntry
    outlier_similarity: float
    outlier_slope: float
    scaling: tuple[float, float]


class CalibratorEntry(Struct):
    models: dict[str, ConfidenceModelEntry]
    precision: float
    use_relative_scores: bool = field(name="by_standing")


class FamiliarityEntry(Struct):
    similarity_moments: tuple[float, float] = field(name="likeness")
    margin_moments: tuple[float, float] = field(name="lead")
    thresholds: dict[str, float]
    use_relative_scores: bool = field(name="by_standing")


class FusionEntry(Struct):
    correlation: float
    duplicate_similarity: float = field(name="copy_likeness")
    organ_weights: dict[str, float]


class CalibrationEntry(Struct):
    exemplars_file: str = field(name="examples")
    calibrator: CalibratorEntry | None
    rejection: FamiliarityEntry | None
    fusion: FusionEntry
    geographic_bandwidth: float | None = field(name="place_reach")
    suspected_mislabels: list[tuple[int, int, float]] = field(name="doubts")


class Manifest(Struct):
    format: str
    format_version: int
    head_file: str = field(name="head")
    temperature_scaling: TemperatureEntry = field(name="calibration")
    estimate: EstimateEntry | None
    domains: DomainsEntry | None
    settings: dict[str, Any]
    libraries: dict[str, str]
    species: list[SpeciesEntry]
    calibration: CalibrationEntry | None = field(name="trust")
    pictures_file: str | None = field(name="pictures")
    picture_policy: PicturePolicy
    training_file: str | None = field(name="photos")
    background_file: str | None = field(name="background")
    curves: list[dict[str, int | float]]
