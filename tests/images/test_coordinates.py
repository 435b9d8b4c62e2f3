import numpy as np
import pytest

from tepal.images.coordinates import compute_unit_vectors


def test_compute_unit_vectors_maps_degrees_to_earth_axes():
    vectors = compute_unit_vectors([0, 0, 90, -30], [0, 90, 17, 180])
    expected = [[1, 0, 0], [0, 1, 0], [0, 0, 1], [-(0.75**0.5), 0, -0.5]]
    assert np.allclose(vectors.T, expected)
    assert compute_unit_vectors(0, -90) == pytest.approx([0, -1, 0])
