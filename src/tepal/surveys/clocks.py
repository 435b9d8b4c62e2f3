"""Estimate how far apart two cameras' clocks are, from the plants that both photographed."""

from collections.abc import Sequence

import numpy as np

from tepal.utils.arrays import Float32Array, FloatArray

# The start and end of some photos of one plant in seconds, and the probability of each species.
type Event = tuple[float, float, Float32Array]

MAX_OFFSET_SECONDS = 14 * 3600  # a camera may be set to another time zone
MAX_EVENTS = 1000
KERNEL_SECONDS = 20  # the standard deviation of the time between two cameras' photos of one plant
MIN_MATCHES = 4.0
MIN_PEAK_RATIO = 1.3  # of the best offset's score to that of any distant offset
PEAK_SECONDS = 150


def estimate_clock_offset(events: Sequence[Event], other_events: Sequence[Event]) -> float | None:
    """Return the seconds by which the clock of `other_events` is ahead, or None if it is unclear.

    The offset is the peak of the cross-correlation of the events, in which each pair counts by how
    much its probabilities agree.
    """
    (times, roots), (other_times, other_roots) = map(_stack_events, (events, other_events))
    differences = np.rint(other_times - times[:, None]).astype(np.int64)
    agreements = roots @ other_roots.T
    is_near = np.abs(differences) <= MAX_OFFSET_SECONDS
    histogram = np.bincount(
        differences[is_near] + MAX_OFFSET_SECONDS,
        (1 + agreements[is_near]) / 2,
        minlength=2 * MAX_OFFSET_SECONDS + 1,
    )
    kernel = np.exp(-0.5 * np.linspace(-3, 3, 6 * KERNEL_SECONDS + 1) ** 2)
    scores = np.convolve(histogram, kernel, "same")
    peak_score = scores[peak := int(scores.argmax())]
    scores[max(peak - PEAK_SECONDS, 0) : peak + PEAK_SECONDS] = 0
    is_clear = peak_score >= max(MIN_MATCHES, MIN_PEAK_RATIO * scores.max())
    return float(peak - MAX_OFFSET_SECONDS) if is_clear else None


def _stack_events(events: Sequence[Event]) -> tuple[FloatArray, FloatArray]:
    """Return the middle times, and the centred unit vectors of the probabilities' square roots."""
    starts, ends, probabilities = map(np.array, zip(*events[:MAX_EVENTS], strict=True))
    roots = np.sqrt(probabilities)
    roots -= roots.mean(axis=1, keepdims=True)
    return (starts + ends) / 2, roots / np.maximum(np.linalg.norm(roots, axis=1)[:, None], 1e-9)
