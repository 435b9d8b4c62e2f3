"""Convert predictions to the responses of Pl@ntNet's API.

Exemplars are the training photos that a model stores among its `parts`. Each has a subclass, or
look (a cluster within its species), and possibly a picture (a small JPEG).
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import PurePath

from fastapi import HTTPException

from tepal import __version__
from tepal.datasets.domains import normalize_organ
from tepal.model.model import Model
from tepal.model.predictor import Predictor, ScoredInput
from tepal.model.sharing import select_pictures
from tepal.web.access import AccessControl
from tepal.web.api import schemas

MAX_RESULTS_WITH_IMAGES = 20
MAX_APP_EXAMPLES = 6  # of each species
_PLANTNET_ORGAN_NAMES = {"entire": "habit", "stem": "bark", "natural": "other", "": "other"}


def escape_species_names(model: Model) -> Model:
    """Return `model` with UTF-8 species names: JSON requires them, and directory names do not."""
    parts = model.parts
    names = tuple(map(_escape_surrogates, model.species))
    counts = dict(zip(names, parts.photo_counts.values(), strict=True))
    parts = replace(parts, photo_counts=counts, taxonomy=replace(parts.taxonomy, species=names))
    return Model(parts, model.encoder)


class ResponseBuilder:
    """Holds the species and pictures that clients may get. See `serve` for `examples`."""

    def __init__(self, predictor: Predictor, access: AccessControl, examples: bool | None) -> None:
        parts, allowed_mask = predictor.parts, predictor.policy.allowed
        self.predictor, self.compute_token = predictor, access.compute_picture_token
        # A server without a key answers only this machine. With one, even a loopback client may be
        # a proxy, so no client counts as the owner.
        self.is_private = access.key is None
        # Read the pictures now, since the model's directory may be replaced while the server runs.
        self.pictures = parts.stored_and_private_pictures
        if examples is False:
            self.pictures = {}
        elif not examples and not self.is_private:
            self.pictures = select_pictures(parts.stored_pictures, parts.picture_policy)
        self.pictures_by_token = {
            self.compute_token(exemplar_id): picture
            for exemplar_id, picture in self.pictures.items()
        }
        self.species_indices = {name: index for index, name in enumerate(predictor.species)}
        self.species = schemas.build_species_list(parts.taxonomy)
        self.listed_species = [
            schemas.build_listed_species(index, species)
            for index, species in enumerate(self.species)
            if allowed_mask is None or allowed_mask[index]
        ]

    @cached_property
    def app_model(self) -> schemas.AppModel:
        parts, calibration = self.predictor.parts, self.predictor.calibration
        directory, revision = next(reversed(parts.revisions.items()), (PurePath(), ""))
        return schemas.AppModel(
            id=revision,
            title=_escape_surrogates(directory.name) or "Tepal",
            input_size=self.predictor.encoder.size,
            uses_position=bool(calibration.geographic_prior),
            uses_organs=bool(parts.domains.classifiers or calibration.fusion.organ_weights),
            species=[
                schemas.AppSpecies(
                    name=species.scientific_name,
                    common_name=next(iter(species.common_names), ""),
                    synonyms=species.synonyms or [],
                    genus=species.genus,
                    family=species.family,
                    examples=list(
                        islice(self._iterate_examples(int(species.id)), MAX_APP_EXAMPLES)
                    ),
                )
                for species in self.listed_species
            ],
        )

    def _iterate_examples(self, species_index: int) -> Iterator[schemas.AppExample]:
        if not (example_indices := self.predictor.calibration.example_indices):
            return
        for index in example_indices[species_index]:
            exemplar_id = self.predictor.parts.exemplar_ids[index]
            if picture := self.pictures.get(exemplar_id):
                yield schemas.AppExample(
                    url=self._get_picture_path(exemplar_id),
                    author=picture.author,
                    license=picture.licence,
                    citation=picture.credit,
                )

    def _get_picture_path(self, exemplar_id: str) -> str:
        return f"pictures/{self.compute_token(exemplar_id)}.jpg"

    def build_response(
        self,
        inputs: list[ScoredInput],
        query: schemas.Query,
        result_count: int,
        language: str,
        base_url: str,
    ) -> schemas.Identified:
        """Identify the one plant that `inputs` show."""
        identification = self.predictor.build_identification(inputs, result_count)
        answer = identification.answer
        assert answer
        if answer.rank == "unknown" and not query.no_reject:
            raise HTTPException(404, "Species not found")
        results = []
        for candidate in identification.candidates:
            index = self.species_indices[candidate.species]
            results.append(schemas.Result(score=candidate.probability, species=self.species[index]))
            if query.include_related_images:
                results[-1].images = []
                if self.pictures and len(results) <= MAX_RESULTS_WITH_IMAGES:
                    self._add_related_images(results[-1], index, inputs, base_url)
        return schemas.Identified(
            query=query,
            language=language,
            prefered_referential=query.project,
            best_match=identification.candidates[0].species,
            results=results,
            version=f"Tepal {__version__}",
            answer=schemas.Answer(
                name=answer.name, rank=answer.rank, common_name=answer.common_name
            ),
            confidence=identification.confidence,
            unknown_score=identification.unknown_score,
            unknown_reason=identification.unknown_reason,
            outlier_index=identification.outlier_index,
        )

    def _add_related_images(
        self, result: schemas.Result, species_index: int, inputs: list[ScoredInput], base_url: str
    ) -> None:
        """Add to `result` the exemplars of the subclass that best matches any one of `inputs`."""
        explanations = (
            self.predictor.explain("", scored.prediction, species_index, as_examples=True)
            for scored in inputs
            if scored.prediction
        )
        best = max(explanations, key=lambda explanation: explanation.nearest[0].similarity)
        result.look, result.looks, result.images = best.look, best.looks, []
        for neighbour in best.nearest:
            if picture := self.pictures.get(neighbour.id):
                url = base_url + self._get_picture_path(neighbour.id)
                organ = normalize_organ(picture.organ)
                short_path = _escape_surrogates("/".join(PurePath(neighbour.file).parts[-2:]))
                image = schemas.RelatedImage(
                    organ=_PLANTNET_ORGAN_NAMES.get(organ, organ),
                    author=picture.author,
                    license=picture.licence,
                    url=dict.fromkeys("oms", url),  # the sizes: original, medium and small
                    citation=picture.credit,
                    file=short_path if self.is_private and short_path else None,
                )
                result.images.append(image)


def _escape_surrogates(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
