"""Score photos with prototype heads that were fitted without their species, for calibration.

Masking a species' score is not equivalent: whitening has learnt to ignore that species' variation,
so its photos resemble the other species less than those of an unknown species do.
"""

from concurrent.futures import Executor

import numpy as np

from tepal.heads.fitter import HeadConfig, HeadFitter
from tepal.utils.arrays import Float32Array, IndexArray

MIN_SPECIES = 3  # so that two remain
# Each species costs one fit, and in a larger set it has less influence on the whitening.
MAX_SPECIES, MAX_PHOTOS = 30, 5000


def score_omitted_species(
    fitter: HeadFitter, config: HeadConfig, labels: IndexArray, indices: IndexArray, pool: Executor
) -> Float32Array | None:
    """Return the scores of the photos at `indices`, with -inf for their own species.

    Return None if the number of species or photos is outside the limits.
    """
    species_count = len(fitter.indices_by_species)
    if not MIN_SPECIES <= species_count <= MAX_SPECIES or len(labels) > MAX_PHOTOS:
        return None
    scores = np.full((len(indices), species_count), -np.inf, np.float32)

    def score_species(species: int) -> None:
        others = np.delete(np.arange(species_count), species)
        rows = np.flatnonzero(labels[indices] == species)
        head = fitter.select_species(others).fit_head(config)
        scores[np.ix_(rows, others)] = head.compute_scores(fitter.vectors[indices[rows]])

    list(pool.map(score_species, np.unique(labels[indices])))
    return scores
