"""The stages of the `fisher` method as scikit-learn transformers.

A sample is a photo. Between the stages it is a grid of descriptors, (..., rows, columns, width),
whose rows and columns may differ from photo to photo.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from math import ceil
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, column_or_1d

from tepal.images.decoding import Photo, decode_photo, read_photo_content
from tepal.methods.fisher import defaults
from tepal.methods.fisher.arrays import sample_descriptors
from tepal.methods.fisher.descriptors.extraction import DESCRIPTOR_WIDTHS, extract_descriptors
from tepal.methods.fisher.descriptors.pca import Pca
from tepal.methods.fisher.embedding.polynomials import Polynomials
from tepal.methods.fisher.embedding.trainer import EmbeddingTrainer
from tepal.methods.fisher.encoding.mixture import fit_mixture
from tepal.methods.fisher.encoding.vectors import compute_fisher_vector, compute_vector_width
from tepal.methods.fisher.schema import GridSpec
from tepal.utils.arrays import Float32Array
from tepal.utils.errors import PhotoError
from tepal.utils.parallel import count_cores, map_parallel

Seed = int | np.random.RandomState | None
MAX_TERMS = 25_000  # their covariance takes 2.5 GB


class _BaseTransformer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    def fit_transform(self, X: Iterable[Any], y: Any = None) -> Any:
        """Fit to the photos `X`, which may be an iterator, with labels `y`, and transform them."""
        X = list(X) if isinstance(X, Iterator) else X
        return self.fit(X, y).transform(X)

    def _check_range(self, kind: type, minimum: float, *names: str, maximum: float = 1e9) -> None:
        for name in names:
            check_scalar(getattr(self, name), name, kind, min_val=minimum, max_val=maximum)

    def _validate_grids(self, X: Iterable[ArrayLike], *, reset: bool) -> list[Float32Array]:
        if not reset:
            check_is_fitted(self)
        grids = [_validate_grid(grid) for grid in X]
        if reset:
            if not grids:
                raise ValueError("X holds no photo.")
            self.n_features_in_ = grids[0].shape[-1]
        for grid in grids:
            if grid.shape[-1] != self.n_features_in_ or not grid.size:
                raise ValueError(
                    f"Each photo needs descriptors of {self.n_features_in_} values, "
                    f"but one has the shape {grid.shape}."
                )
        return grids

    def _sample_grids(self, grids: list[Float32Array], rng: np.random.Generator) -> Float32Array:
        self._check_range(Integral, 1, "n_samples")
        count = ceil(self.n_samples / len(grids))
        return np.concatenate([sample_descriptors(grid, count, rng) for grid in grids])

    def _create_rng(self) -> np.random.Generator:
        return np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))


class DenseDescriptors(_BaseTransformer):
    """Extract local descriptors on a dense grid. It is stateless, and needs no fitting.

    Args:
        kind: "sift", "c-sift", "opponent-sift", "hsv-sift", "self-similarity" or "colour".
        size: Photos are resized to the area of `size` × `size` pixels. With None, they must be
            grey or RGB arrays, of uint8 or of floats from 0 to 1, and are not resized.
        patches: The side of a patch in pixels at each scale: multiples of 4 from 8 up.
        step: The distance between the centres of patches, in pixels.
        mirror: Whether to append the mirror image's descriptors as further scales.
        root: Whether SIFT descriptors are RootSIFT.
        least_contrast: SIFT descriptors whose norm is below this are attenuated towards zero.
    """

    def __init__(
        self,
        kind: str = "sift",
        *,
        size: int | None = defaults.SIZE,
        patches: Sequence[int] = defaults.PATCH_SIZES,
        step: int = defaults.STRIDE,
        mirror: bool = False,
        root: bool = True,
        least_contrast: float = defaults.MIN_CONTRAST,
    ) -> None:
        self.kind, self.size, self.patches, self.step = kind, size, patches, step
        self.mirror, self.root, self.least_contrast = mirror, root, least_contrast

    def fit(self, X: Iterable[Photo], y: Any = None) -> Self:
        """Return the transformer unchanged, ignoring `X` and `y`."""
        return self

    def transform(self, X: Iterable[Photo]) -> list[Float32Array]:
        """Return a (scales, rows, columns, width) grid for each path, image or array in `X`."""
        is_one_array = isinstance(X, np.ndarray) and (
            X.ndim == 2 or (X.ndim == 3 and X.shape[2] <= 4)
        )
        if is_one_array or isinstance(X, str | bytes | os.PathLike):
            raise ValueError("X must be a list of photos, not one photo.")
        if (kind := self.kind) not in DESCRIPTOR_WIDTHS:
            raise ValueError(f"kind must be one of {', '.join(DESCRIPTOR_WIDTHS)}, not {kind!r}.")
        self._check_range(Integral, 1, "step", *([] if self.size is None else ["size"]))
        self._check_range(Real, 0, "least_contrast")
        spec = GridSpec(
            patch_sizes=tuple(np.atleast_1d(self.patches).tolist()),
            stride=int(self.step),
            mirror=bool(self.mirror),
            root_sift=bool(self.root),
            min_contrast=float(self.least_contrast),
        )
        return _map_photos(lambda photo: extract_descriptors(self._decode(photo), kind, spec), X)

    def _decode(self, photo: Any) -> NDArray[Any]:
        if self.size is not None:
            try:
                return decode_photo(read_photo_content(photo), self.size, keep_aspect_ratio=True)
            except PhotoError as error:
                name = photo if isinstance(photo, str | os.PathLike) else "a photo"
                raise PhotoError(f"Cannot read {name}: {error}.") from error
        pixels = np.atleast_3d(photo)
        if np.ndim(photo) in (2, 3) and pixels.shape[2] in (1, 3) and pixels.size:
            is_float = pixels.dtype.kind == "f"
            if pixels.dtype == np.uint8 or (is_float and pixels.min() >= 0 and pixels.max() <= 1):
                return pixels
        raise ValueError(
            "With size=None, a photo is a grey or RGB array of uint8, or of floats from 0 to 1."
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


class DescriptorPCA(_BaseTransformer):
    """Project each descriptor onto its principal components.

    Args:
        n_components: The number of components to keep, or all if descriptors have fewer values.
        n_samples: The number of descriptors to fit, sampled equally from all photos.
        random_state: The seed of the sampling.

    Attributes:
        pca_: The fitted `mean` and the (n_features_in_, n_components) `axes`.
        n_features_in_: The width of the input descriptors.
    """

    def __init__(
        self,
        n_components: int = defaults.DESCRIPTOR_WIDTH,
        *,
        n_samples: int = defaults.SAMPLE_COUNT,
        random_state: Seed = None,
    ) -> None:
        self.n_components, self.n_samples, self.random_state = n_components, n_samples, random_state

    def fit(self, X: Iterable[ArrayLike], y: Any = None) -> Self:
        """Fit the components to the grids in `X`, ignoring `y`."""
        self._check_range(Integral, 1, "n_components")
        samples = self._sample_grids(self._validate_grids(X, reset=True), self._create_rng())
        self.pca_ = Pca.fit(samples, self.n_components)
        return self

    def transform(self, X: Iterable[ArrayLike]) -> list[Float32Array]:
        """Return the grids in `X` with each descriptor projected."""
        grids = self._validate_grids(X, reset=False)
        return _map_photos(self.pca_, grids)


class PolynomialEmbedding(_BaseTransformer):
    """Project each descriptor's polynomials to a latent descriptor that separates the classes.

    Args:
        n_components: The width of a latent descriptor.
        neighbours: 0, 1 (left) or 2 (left and right) neighbours to multiply a descriptor with.
        offset: The distance to a neighbour, in columns of the grid.
        ridge: The ridge of canonical correlation analysis (CCA), relative to the mean variance.
        whitening: From 0 to 1, how far descriptors are whitened before the ridge is added.
        linear_gain: The scale of the first-order terms relative to the ridge.
        photo_spread: The weight of the within-class covariance of the photos' means.
        limit: Descriptors are clipped at this many standard deviations. None disables clipping.
        unit: Whether to L2-normalise latent descriptors.
        refine_epochs: Epochs of gradient descent after CCA, if `n_components <= n_features_in_`.
        int8: Whether to multiply in 8 bits, if the processor allows it and `limit` is at most 3.
        n_samples: The number of descriptors to fit, sampled equally from all photos.
        random_state: The seed of the sampling and the refinement.

    Attributes:
        embedding_: The fitted projection, with (n_components, terms) `components` and a `bias`.
        classes_: The sorted distinct labels.
        n_features_in_: The width of the input descriptors.
    """

    def __init__(
        self,
        n_components: int = defaults.DESCRIPTOR_WIDTH,
        *,
        neighbours: int = 2,
        offset: int = defaults.NEIGHBOUR_OFFSET // defaults.STRIDE,
        ridge: float = defaults.RIDGE,
        whitening: float = defaults.WHITENING,
        linear_gain: float = defaults.LINEAR_GAIN,
        photo_spread: float = defaults.PHOTO_COVARIANCE_WEIGHT,
        limit: float | None = defaults.CLIP_LIMIT,
        unit: bool = True,
        refine_epochs: int = defaults.REFINE_EPOCHS,
        int8: bool = True,
        n_samples: int = defaults.SAMPLE_COUNT,
        random_state: Seed = None,
    ) -> None:
        self.n_components, self.neighbours, self.offset = n_components, neighbours, offset
        self.ridge, self.whitening, self.linear_gain = ridge, whitening, linear_gain
        self.photo_spread, self.limit, self.unit = photo_spread, limit, unit
        self.refine_epochs, self.int8 = refine_epochs, int8
        self.n_samples, self.random_state = n_samples, random_state

    def fit(self, X: Iterable[ArrayLike], y: ArrayLike) -> Self:
        """Fit the embedding to the grids in `X`. `y` has one label for each grid."""
        self._check_range(Integral, 1, "n_components", "offset")
        self._check_range(Integral, 0, "neighbours", maximum=2)
        self._check_range(Real, 1e-3, "ridge", "linear_gain")
        if self.limit is not None:
            self._check_range(Real, 1e-3, "limit")
        self._check_range(Real, 0, "whitening", maximum=1)
        self._check_range(Real, 0, "photo_spread")
        self._check_range(Integral, 0, "refine_epochs")
        grids, rng = self._validate_grids(X, reset=True), self._create_rng()
        classes, labels = np.unique(column_or_1d(y), return_inverse=True)
        check_consistent_length(grids, labels)
        if len(classes) < 2:
            raise ValueError("y must hold at least two classes.")
        width = self.n_features_in_
        if (term_count := width * (width + 3) // 2 + self.neighbours * width**2) > MAX_TERMS:
            raise ValueError(
                f"Descriptors of {width} values give {term_count:,} polynomial terms, and the "
                f"limit is {MAX_TERMS:,}. Put DescriptorPCA before this."
            )
        samples = self._sample_grids(grids, rng)
        trainer = EmbeddingTrainer(
            polynomials=Polynomials.fit(samples, self.neighbours, self.offset, self.limit),
            photo_count=len(grids),
            sample_count=self.n_samples,
            width=self.n_components,
            ridge=self.ridge,
            whitening=self.whitening,
            linear_gain=self.linear_gain,
            photo_covariance_weight=self.photo_spread,
            normalize=self.unit,
            refine_epochs=self.refine_epochs,
            int8=self.int8,
        )
        photos = zip(labels, grids, rng.spawn(len(grids)), strict=True)
        summaries = _map_photos(lambda photo: trainer.summarize_photo(*photo), photos)
        self.embedding_, self.classes_ = trainer.fit(summaries, rng)[0], classes
        return self

    def transform(self, X: Iterable[ArrayLike]) -> list[Float32Array]:
        """Return the grids in `X` with each descriptor replaced by its latent descriptor."""
        grids = self._validate_grids(X, reset=False)
        embed = partial(self.embedding_, int8=self.int8, worker_count=_count_photo_workers(grids))
        return _map_photos(embed, grids)


class FisherVector(_BaseTransformer):
    """Fit a diagonal Gaussian mixture to descriptors, and encode each photo as one Fisher vector.

    A vector covers the whole photo, then each band, then the centre. Descriptors in a plain
    (count, width) array have no such regions, and need `bands=0` and `centre=False`.

    Args:
        n_gaussians: The number of mixture components.
        bands: The number of horizontal bands.
        centre: Whether the central ninth is a further region.
        improved: Whether to apply power and L2 normalisation.
        max_iter: The maximum number of iterations of expectation-maximisation.
        tol: Fitting stops when the mean log-likelihood gains less than this in an iteration.
        n_samples: The number of descriptors to fit, sampled equally from all photos.
        random_state: The seed of the sampling and the initialisation.

    Attributes:
        mixture_: The fitted `weights`, `means` and `variances`.
        n_features_in_: The width of the input descriptors.
    """

    def __init__(
        self,
        n_gaussians: int = 128,
        *,
        bands: int = defaults.BAND_COUNT,
        centre: bool = False,
        improved: bool = True,
        max_iter: int = 100,
        tol: float = 1e-2,
        n_samples: int = defaults.SAMPLE_COUNT,
        random_state: Seed = None,
    ) -> None:
        self.n_gaussians, self.bands, self.improved = n_gaussians, bands, improved
        self.centre, self.max_iter, self.tol = centre, max_iter, tol
        self.n_samples, self.random_state = n_samples, random_state

    def fit(self, X: Iterable[ArrayLike], y: Any = None) -> Self:
        """Fit the mixture to the grids in `X`, ignoring `y`."""
        self._check_range(Integral, 1, "n_gaussians", "max_iter")
        self._check_range(Real, 0, "tol")
        rng = self._create_rng()
        self.mixture_ = fit_mixture(
            self._sample_grids(self._validate_grids(X, reset=True), rng),
            self.n_gaussians,
            rng=rng,
            max_iterations=self.max_iter,
            tolerance=self.tol,
            worker_count=count_cores(),
        )
        return self

    def transform(self, X: Iterable[ArrayLike]) -> Float32Array:
        """Return a matrix with the Fisher vector of each grid in `X`."""
        self._check_range(Integral, 0, "bands")
        grids = self._validate_grids(X, reset=False)
        if (self.bands or self.centre) and any(grid.ndim < 3 for grid in grids):
            raise ValueError("Regions need rows and columns. Use bands=0 and centre=False.")
        encode = partial(
            compute_fisher_vector,
            mixture=self.mixture_,
            band_count=self.bands,
            include_centre=self.centre,
            normalize=self.improved,
            worker_count=_count_photo_workers(grids),
        )
        gaussian_count, descriptor_width = self.mixture_.means.shape
        width = compute_vector_width(gaussian_count, descriptor_width, self.bands, self.centre)
        return np.array(_map_photos(encode, grids), np.float32).reshape(-1, width)


def _validate_grid(grid: ArrayLike) -> Float32Array:
    """Return `grid` in float32. A valid one skips `check_array`, which is slow for small grids."""
    is_float32 = type(grid) is np.ndarray and grid.dtype == np.float32
    if is_float32 and np.ndim(grid) > 1 and np.size(grid) and np.isfinite(grid).all():
        return np.asarray(grid)
    return check_array(grid, dtype=np.float32, allow_nd=True, input_name="X")


def _map_photos[T, R](function: Callable[[T], R], photos: Iterable[T]) -> list[R]:
    return list(map_parallel(function, list(photos), progress=False))


def _count_photo_workers(grids: list[Float32Array]) -> int:
    """Return the number of threads for each of `grids`: several if cores would otherwise idle."""
    return max(count_cores() // max(len(grids), 1), 1)
