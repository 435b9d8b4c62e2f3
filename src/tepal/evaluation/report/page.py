"""Render the report's page.

No type checker sees the template, so it reads only this package's objects and `Evaluation`.
Exemplars are the training photos that a model stores among its `parts`. Each has a signature (its
embedding), a subclass (a cluster within its species) and possibly a picture (a small JPEG).
"""

from base64 import b64encode
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from numpy.typing import NDArray
from PIL import Image

from tepal import __version__
from tepal.datasets.records import PhotoRecord
from tepal.evaluation.predictions import Predictions
from tepal.evaluation.report import charts, findings
from tepal.evaluation.report.paths import format_path
from tepal.evaluation.report.suspects import Suspect
from tepal.evaluation.results import Evaluation
from tepal.images.decoding import decode_photo
from tepal.images.pictures import encode_jpeg
from tepal.model.directory import read_species
from tepal.model.model import Model
from tepal.model.pictures import Picture
from tepal.model.sharing import is_openly_licensed, select_pictures
from tepal.utils.parallel import map_parallel
from tepal.utils.text import format_count, format_list

type Context = dict[str, Any]  # the template's variables for one element

MAX_PAIRS, MAX_CARDS, MAX_SPECIES_NEEDING_PHOTOS = 8, 16, 15
# A large model shows fewer and smaller pictures of its subclasses, to limit the page's size.
MAX_GALLERY_PICTURES, MAX_PICTURES_PER_SUBCLASS = 7000, 8
MAX_FULL_SIZE_PICTURES, REDUCED_SIZE = 2500, 80


class InlineImage(NamedTuple):
    data_uri: str
    credit: str


@dataclass
class Report:
    model: Model
    predictions: Predictions
    result: Evaluation
    source: Path
    suspects: list[Suspect]
    is_public: bool = False  # without file names, and without pictures that may not be shared

    @cached_property
    def pictures(self) -> dict[str, Picture]:
        parts = self.model.parts
        if self.is_public:
            return select_pictures(parts.stored_pictures, parts.picture_policy)
        return parts.stored_and_private_pictures

    @cached_property
    def summaries(self) -> list[findings.SpeciesSummary]:
        parts = self.model.parts
        return findings.summarize_species(parts.taxonomy, parts.photo_counts, self.predictions)

    @cached_property
    def misclassified_indices(self) -> NDArray[np.intp]:
        """The photos whose first candidate is wrong, the most confident first."""
        order = np.argsort(-self.predictions.log_probabilities.max(axis=1), kind="stable")
        return order[~self.predictions.is_correct[order]]

    def render_page(self) -> str:
        environment = Environment(
            loader=PackageLoader(__package__, ""),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters.update(
            format_count=format_count,
            format_list=format_list,
            percent="{:.1%}".format,
            number="{:,}".format,
        )
        parts = self.model.parts
        species_needing_photos = [summary for summary in self.summaries if summary.photo_need]
        species_needing_photos.sort(
            key=lambda summary: (-summary.photo_need, summary.training_count)
        )
        return environment.get_template("page.html").render(
            version=__version__,
            date=date.today(),
            model_name="" if self.is_public else self._get_model_name(),
            source_name="" if self.is_public else self.source.resolve().name,
            method_name=parts.settings["method"],
            encoder_name=parts.encoder_state.name,
            is_public=self.is_public,
            has_pictures=bool(self.pictures),
            has_subclasses=len(parts.classifier.head.subclass_species) > len(self.summaries),
            result=self.result,
            summaries=self.summaries,
            accuracy_chart=charts.plot_accuracy_by_photo_count(self.summaries),
            reliability_chart=charts.plot_reliability(self.predictions),
            training_charts=parts.curves and charts.plot_training_curves(parts.curves),
            species_needing_photos=species_needing_photos[:MAX_SPECIES_NEEDING_PHOTOS],
            omitted_species_count=len(species_needing_photos[MAX_SPECIES_NEEDING_PHOTOS:]),
            confused_pairs=self._build_confused_pairs(),
            misclassified_cards=[
                self._build_misclassified_card(i) for i in self.misclassified_indices[:MAX_CARDS]
            ],
            misclassified_count=len(self.misclassified_indices),
            suspect_cards=list(map(self._build_suspect_card, self.suspects[:MAX_CARDS])),
            suspects=self.suspects,
            held_out_count=self.model.estimate.photos if self.model.estimate else 0,
            skipped_photos=[
                (format_path(Path(name), self.source), reason)
                for name, reason in islice(self.result.skipped.items(), MAX_CARDS)
                if not self.is_public
            ],
            gallery=self._build_gallery(),
        )

    def _get_model_name(self) -> str:
        """Return the name of the model's directory, or "" if it is unsaved."""
        parts = self.model.parts
        for directory in reversed(parts.revisions):  # those of a model that it extends, too
            entries = read_species(directory)
            if {entry.name: entry.photo_count for entry in entries} == parts.photo_counts:
                return directory.name
        return ""

    def _iterate_pictures(self, exemplar_indices: Iterable[int]) -> Iterator[Picture]:
        photo_ids = self.model.parts.exemplar_ids
        return filter(None, (self.pictures.get(photo_ids[i]) for i in exemplar_indices))

    def _find_nearest_images(
        self, label: int, signatures: NDArray[Any], count: int
    ) -> list[InlineImage]:
        """Return the `count` pictures of species `label` most similar to any of `signatures`."""
        if not (exemplars := self.model.parts.calibration.exemplars):
            return []
        species_slice = exemplars.get_species_slice(label)
        similarities = exemplars.compute_similarities(signatures, species_slice).max(axis=0)
        pictures = self._iterate_pictures(species_slice.start + np.argsort(-similarities))
        return [_inline_picture(picture) for picture in islice(pictures, count)]

    def _build_gallery(self) -> list[list[Context]]:
        """Return for each species a row for each subclass with pictures, and its main organ."""
        if not (exemplars := self.model.parts.calibration.exemplars) or not self.pictures:
            return [[] for _ in self.summaries]
        species_groups = findings.group_by_subclass(exemplars)
        groups = [indices for subclasses in species_groups for indices in subclasses.values()]
        max_count = min(max(MAX_GALLERY_PICTURES // len(groups), 1), MAX_PICTURES_PER_SUBCLASS)
        total = sum(len(list(self._iterate_pictures(indices))[:max_count]) for indices in groups)
        is_reduced = total > MAX_FULL_SIZE_PICTURES

        def build_row(subclass: int, indices: NDArray[np.intp]) -> Context:
            pictures = list(self._iterate_pictures(indices))
            organs = Counter(picture.organ.lower() for picture in pictures)
            organ = next((name for name in organs if 2 * organs[name] > len(pictures)), "")
            images = [_inline_picture(picture, is_reduced) for picture in pictures[:max_count]]
            return {"number": subclass + 1, "size": len(indices), "organ": organ, "images": images}

        def build_rows(subclasses: dict[int, NDArray[np.intp]]) -> list[Context]:
            rows = (build_row(subclass, indices) for subclass, indices in subclasses.items())
            return [row for row in rows if row["images"]]

        return list(map_parallel(build_rows, species_groups, progress=False))

    def _build_confused_pairs(self) -> list[list[Context]]:
        """Return the most confused pairs of species. In each, the one with more errors is first."""
        predictions, indices = self.predictions, self.misclassified_indices
        counts = findings.count_confusions(predictions)
        unordered_counts = Counter((min(pair), max(pair)) for pair in counts.elements())
        misclassified_pairs = np.c_[
            predictions.labels[indices], predictions.predicted_labels[indices]
        ]

        def build_side(pair: tuple[int, int]) -> Context:
            signatures = predictions.signatures[
                indices[np.isin(misclassified_pairs, pair).all(axis=1)]
            ]
            images = self._find_nearest_images(pair[0], signatures, 4)
            return {"species": self.summaries[pair[0]], "count": counts[pair], "images": images}

        return [
            sorted(map(build_side, (pair, pair[::-1])), key=lambda side: -side["count"])
            for pair, _ in unordered_counts.most_common(MAX_PAIRS)
        ]

    def _create_picture(self, record: PhotoRecord, file_hash: bytes) -> Picture | None:
        if self.is_public and not is_openly_licensed(record.licence, record.author):
            return None
        jpeg = self.model.encoder.create_picture(record.path, file_hash)
        return Picture(jpeg, record.author, record.licence, record.organ) if jpeg else None

    def _build_misclassified_card(self, index: int) -> Context:
        predictions, record = self.predictions, self.predictions.records[index]
        return self._build_card(
            self._create_picture(record, predictions.file_hashes[index]),
            format_path(record.path, self.source),
            predictions.signatures[index],
            predictions.labels[index],
            predictions.predicted_labels[index],
            float(predictions.confidences[index]),
        )

    def _build_suspect_card(self, suspect: Suspect) -> Context:
        exemplars, record = self.model.parts.calibration.exemplars, suspect.record
        assert exemplars
        picture = self.pictures.get(suspect.photo_id)
        if record and not picture and not self.is_public:
            picture = self._create_picture(record, bytes.fromhex(suspect.photo_id))
        return self._build_card(
            picture,
            format_path(record.path, self.source) if record else f"id {suspect.photo_id[:12]}",
            exemplars.quantized_signatures[suspect.exemplar_index],
            suspect.label,
            suspect.predicted_label,
            suspect.probability,
            suspect.copy_labels,
        )

    def _build_card(
        self,
        picture: Picture | None,
        file_name: str,
        signature: NDArray[Any],
        label: int,
        predicted_label: int,
        probability: float,
        copy_labels: Iterable[int] = (),
    ) -> Context:
        nearest_images = self._find_nearest_images(predicted_label, signature[None], 1)
        return {
            "image": picture and _inline_picture(picture),
            "file_name": "" if self.is_public else file_name,
            "species": self.summaries[label],
            "predicted_species": self.summaries[predicted_label],
            "probability": probability,
            "copy_species": [self.summaries[other].name for other in copy_labels],
            "nearest_image": next(iter(nearest_images), None),
        }


def _inline_picture(picture: Picture, is_reduced: bool = False) -> InlineImage:
    jpeg = picture.jpeg
    if is_reduced:
        pixels = decode_photo(jpeg, REDUCED_SIZE, keep_aspect_ratio=True)
        jpeg = encode_jpeg(Image.fromarray(pixels), 60)
    return InlineImage(f"data:image/jpeg;base64,{b64encode(jpeg).decode()}", picture.credit)
