"""Estimate the share of wrong labels from held-out probabilities.

In the model, a label follows the rescaled probabilities, or with the probability `rate` is any
other species. Hard photos do not raise `rate`: their labels are still among the probable species.
For the same reason, confusions between similar species are not detected.
"""

from typing import NamedTuple

import numpy as np

from tepal.heads.temperature import compute_softmax
from tepal.utils.arrays import Float32Array, IndexArray

MIN_NOISE_RATE = 0.05  # clean collections also have photos that show little of their species
MIN_LOG_LIKELIHOOD_RATIO = 2  # a one-sided test at about 2.5%
_RATES = np.arange(51) / 100
_SCALES = 1.2 ** np.arange(-1, 7)  # wrong labels inflate the fitted temperature


class LabelNoise(NamedTuple):
    rate: float  # the share of wrong labels
    scale: float  # the factor that calibrates the log-probabilities for the true species

    def compute_top_probabilities(self, log_probabilities: Float32Array) -> Float32Array:
        """Return for each row the probability that its top species is the true one."""
        return compute_softmax(log_probabilities, 1 / self.scale).max(axis=1)


def detect_label_noise(log_probabilities: Float32Array, labels: IndexArray) -> LabelNoise | None:
    """Return the maximum-likelihood fit if its `rate` is significantly above `MIN_NOISE_RATE`."""
    rows, rates = np.arange(len(labels)), _RATES[:, None, None]
    probabilities = np.array(
        [compute_softmax(log_probabilities, 1 / scale)[rows, labels] for scale in _SCALES]
    )
    noise_probabilities = (1 - probabilities) / (log_probabilities.shape[1] - 1)
    log_likelihoods = np.log((1 - rates) * probabilities + rates * noise_probabilities).sum(axis=2)
    log_ratio = log_likelihoods.max() - log_likelihoods[_RATES <= MIN_NOISE_RATE].max()
    if log_ratio < MIN_LOG_LIKELIHOOD_RATIO:
        return None
    rate_index, scale_index = np.unravel_index(log_likelihoods.argmax(), log_likelihoods.shape)
    return LabelNoise(float(_RATES[rate_index]), float(_SCALES[scale_index]))
