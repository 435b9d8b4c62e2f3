import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from tepal.heads.temperature import compute_log_softmax, fit_temperature


@pytest.mark.parametrize("temperature", [0.3, 4.0])
def test_fit_temperature_recovers_known_temperature(temperature):
    rng = np.random.default_rng(0)
    true_logits = 3 * rng.normal(size=(20_000, 8))
    labels = rng.multinomial(1, softmax(true_logits, axis=1)).argmax(axis=1)
    scores = (true_logits * temperature).astype("f4")
    estimate = fit_temperature(scores, labels, np.ones(len(labels)))
    assert estimate == pytest.approx(temperature, rel=0.05)
    assert np.allclose(
        compute_log_softmax(scores, estimate), log_softmax(scores / estimate, 1), atol=1e-4
    )


def test_fit_temperature_limits_confidence_on_small_validation_set():
    scores = 10 * np.eye(4, dtype="f4")
    temperature = fit_temperature(scores, np.arange(4), np.ones(4))
    assert 0.9 < np.exp(compute_log_softmax(scores, temperature)).max() < 0.995
