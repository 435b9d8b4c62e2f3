"""A codebook, the fitted stages of one part of the encoder, and their stored names.

A part is a descriptor kind with a projection, such as "sift:2", and yields one Fisher vector.
"""

from dataclasses import dataclass
from typing import Any, Self

from numpy.typing import NDArray

from tepal.methods.fisher.descriptors.extraction import DESCRIPTOR_WIDTHS, extract_descriptors
from tepal.methods.fisher.descriptors.foreground import ForegroundModel
from tepal.methods.fisher.descriptors.pca import Pca
from tepal.methods.fisher.embedding.polynomials import Polynomials
from tepal.methods.fisher.embedding.projection import Embedding
from tepal.methods.fisher.encoding.mixture import Mixture
from tepal.methods.fisher.schema import EmbeddingEntry, GridSpec, PartEntry, PolynomialsEntry
from tepal.utils.arrays import Float32Array
from tepal.utils.stored_files import Tensors


@dataclass(frozen=True)
class Extractor:
    """The stages that all parts with one `kind` of descriptor share."""

    kind: str
    pca: Pca
    foreground: ForegroundModel | None

    def __call__(
        self, pixels: NDArray[Any], spec: GridSpec
    ) -> tuple[Float32Array, Float32Array | None]:
        """Return the descriptors of `pixels` after PCA, and their foreground weights if any."""
        grid = self.pca(extract_descriptors(pixels, self.kind, spec))
        return grid, self.foreground(grid) if self.foreground else None


@dataclass(frozen=True)
class Codebook:
    extractor: Extractor
    embedding: Embedding | None
    mixture: Mixture

    def to_entry(self) -> PartEntry:
        if not self.embedding:
            return PartEntry(self.extractor.kind, None)
        polynomials = self.embedding.polynomials
        entry = PolynomialsEntry(
            polynomials.neighbour_count, polynomials.neighbour_offset, polynomials.clip_limit
        )
        return PartEntry(self.extractor.kind, EmbeddingEntry(entry, self.embedding.normalize))

    def to_tensors(self, name: str) -> Tensors:
        """Return the tensors, with the part's `name` as the prefix of each key."""
        tensors: Tensors = {
            "pca.mean": self.extractor.pca.mean,
            "pca.axes": self.extractor.pca.axes,
            "mixture.weights": self.mixture.weights,
            "mixture.means": self.mixture.means,
            "mixture.variances": self.mixture.variances,
        }
        if foreground := self.extractor.foreground:
            tensors |= {"focus.quadratic": foreground.quadratic, "focus.linear": foreground.linear}
        if embedding := self.embedding:
            tensors["embedding.components"] = embedding.components
            tensors["embedding.bias"] = embedding.bias
            tensors["polynomials.mean"] = embedding.polynomials.mean
            tensors["polynomials.deviation"] = embedding.polynomials.std
        return {f"{name}.{key}": tensor for key, tensor in tensors.items()}

    @classmethod
    def from_entry(cls, name: str, entry: PartEntry, tensors: Tensors) -> Self:
        """Invert `to_entry` and `to_tensors` for the part `name`."""

        def get_tensors(*keys: str) -> list[Any]:
            return [tensors[f"{name}.{key}"] for key in keys]

        pca, foreground, embedding = Pca(*get_tensors("pca.mean", "pca.axes")), None, None
        if len(pca.mean) != DESCRIPTOR_WIDTHS[entry.kind]:
            raise ValueError(f"the PCA of {name} does not match the width of {entry.kind}")
        if f"{name}.focus.linear" in tensors:
            foreground = ForegroundModel(*get_tensors("focus.quadratic", "focus.linear"))
        if entry.embedding:
            stored = entry.embedding.polynomials
            mean, std = get_tensors("polynomials.mean", "polynomials.deviation")
            components, bias = get_tensors("embedding.components", "embedding.bias")
            polynomials = Polynomials(
                mean, std, stored.neighbour_count, stored.neighbour_offset, stored.clip_limit
            )
            embedding = Embedding(polynomials, components, bias, entry.embedding.normalize)
        mixture = Mixture(*get_tensors("mixture.weights", "mixture.means", "mixture.variances"))
        return cls(Extractor(entry.kind, pca, foreground), embedding, mixture)
