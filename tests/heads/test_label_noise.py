import numpy as np
import pytest
from scipy.special import log_softmax

from tepal.heads.label_noise import detect_label_noise


def sample_predictions(species_count, spread, rate, photo_count=2000):
    """Return calibrated log-probabilities, and labels of which the share `rate` is wrong."""
    rng = np.random.default_rng(0)
    scores = log_softmax(spread * rng.normal(size=(photo_count, species_count)), axis=1)
    species = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    offsets = rng.integers(1, species_count, photo_count) * (rng.random(photo_count) < rate)
    return scores, (species + offsets) % species_count


@pytest.mark.parametrize("species_count", [2, 10, 200])
@pytest.mark.parametrize("spread", [0.3, 2, 10], ids=["guessing", "hard", "easy"])
def test_correct_labels_have_no_noise(species_count, spread):
    assert detect_label_noise(*sample_predictions(species_count, spread, 0)) is None


@pytest.mark.parametrize("species_count", [2, 10, 200])
@pytest.mark.parametrize("rate", [0.12, 0.3])
def test_rate_and_scale_are_recovered(species_count, rate):
    scores, labels = sample_predictions(species_count, 6, rate, 100_000 // species_count)
    noise = detect_label_noise(log_softmax(scores / 1.5, axis=1), labels)
    assert noise.rate == pytest.approx(rate, abs=0.03)
    assert noise.scale == pytest.approx(1.5, rel=0.25)
