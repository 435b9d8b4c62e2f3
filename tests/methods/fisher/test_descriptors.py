import colorsys

import numpy as np
import pytest
import vlfeat
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from tepal.fisher import DenseDescriptors
from tepal.methods.fisher.descriptors import self_similarity, sift
from tepal.methods.fisher.descriptors.extraction import DESCRIPTOR_WIDTHS

KINDS = list(DESCRIPTOR_WIDTHS)


def create_texture(height, width, seed=0):
    smooth = gaussian_filter(np.random.default_rng(seed).random((height, width, 3)), (1.2, 1.2, 0))
    return 0.2 + 0.5 * (smooth - smooth.min()) / np.ptp(smooth)


def extract_grid(kind, photo, **parameters):
    parameters = {"size": None, "patches": [16], "root": False, "least_contrast": 0} | parameters
    return DenseDescriptors(kind, **parameters).transform([photo])[0]


def compute_reference_cells(maps, top, left, cell_size):
    """Return (4, 4, depth): a triangular filter at each cell's centre, with edge padding."""
    padded = np.pad(maps, [(cell_size, cell_size), (cell_size, cell_size), (0, 0)], mode="edge")
    triangle = (cell_size - np.abs(np.arange(-cell_size, cell_size + 1))) / cell_size**2
    cells = np.empty((4, 4, maps.shape[2]))
    for i, j in np.ndindex(4, 4):
        window = padded[top + i * cell_size :, left + j * cell_size :]
        window = window[: len(triangle), : len(triangle)]
        cells[i, j] = np.einsum("y,x,yxd->d", triangle, triangle, window)
    return cells


def compute_reference_sift(channel, top, left, cell_size, is_circular):
    dy, dx = np.gradient(channel)
    if is_circular:  # inner differences span two pixels, and outer ones span one
        y_spans, x_spans = (np.r_[1, np.full(length - 2, 2), 1] for length in channel.shape)
        dy -= np.rint(dy * y_spans[:, None]) / y_spans[:, None]
        dx -= np.rint(dx * x_spans) / x_spans
    bin_distances = (np.arctan2(dy, dx)[..., None] * 4 / np.pi - np.arange(8) + 4) % 8 - 4
    maps = np.hypot(dy, dx)[..., None] * np.maximum(1 - np.abs(bin_distances), 0)
    window = sift.compute_cell_window(cell_size)
    cells = compute_reference_cells(maps, top, left, cell_size)
    descriptor = (cells * np.outer(window, window)[..., None]).ravel()
    clipped = np.minimum(descriptor / np.linalg.norm(descriptor), 0.2)
    return clipped / np.linalg.norm(clipped)


@pytest.mark.skipif(not vlfeat.LIBRARY_PATH, reason="VLFeat is not installed")
@given(st.integers(33, 70), st.integers(33, 70), st.integers(1, 7), st.integers(2, 8))
def test_sift_matches_vlfeat(height, width, stride, cell_size):
    grey = create_texture(height, width)[..., 0]
    actual = extract_grid("sift", grey, patches=[4 * cell_size], step=stride).reshape(-1, 128)
    expected = vlfeat.compute_dense_sift(grey, stride=stride, cell_size=cell_size)
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() < 0.01  # VLFeat's arctangent is the less accurate one


@pytest.mark.parametrize("kind", ["sift", "opponent-sift", "c-sift", "hsv-sift"])
def test_colour_sift_concatenates_sift_of_each_channel(kind):
    photo = create_texture(30, 41)
    r, g, b = np.moveaxis(photo, 2, 0)
    o1, o2, o3 = (r - g) / 2**0.5, (r + g - 2 * b) / 6**0.5, (r + g + b) / 3**0.5  # opponent space
    _, saturation, value = np.vectorize(colorsys.rgb_to_hsv)(r, g, b)
    channels = {
        "sift": [photo.mean(axis=2)],
        "opponent-sift": [o1, o2, o3],
        "c-sift": [o1 / (o3 + 0.05), o2 / (o3 + 0.05), o3],
        "hsv-sift": [np.arctan2(o1, o2) / 2 / np.pi, saturation * value / (value + 0.05), value],
    }[kind]
    [grid] = extract_grid(kind, photo, step=7)
    for row, column in np.ndindex(grid.shape[:2]):
        expected = [
            compute_reference_sift(channel, 7 * row, 7 * column, 4, (kind, i) == ("hsv-sift", 0))
            for i, channel in enumerate(channels)
        ]
        assert grid[row, column] == pytest.approx(np.concatenate(expected), abs=2e-3)


def test_root_sift_is_square_root_of_l1_normalized_sift():
    plain = extract_grid("sift", create_texture(30, 30))
    root_sift = extract_grid("sift", create_texture(30, 30), root=True)
    assert root_sift**2 == pytest.approx(plain / plain.sum(axis=-1, keepdims=True), abs=1e-5)


def test_colour_descriptor_has_mean_and_std_of_each_cell():
    photo = create_texture(20, 28)
    opponent = photo @ (np.array([[1, -1, 0], [1, 1, -2], [1, 1, 1]]).T / np.sqrt([2, 6, 3]))
    means, squares = (compute_reference_cells(maps, 5, 10, 4) for maps in (opponent, opponent**2))
    expected = np.concatenate([means, np.sqrt(squares - means**2)], axis=2).ravel()
    assert extract_grid("colour", photo, step=5)[0, 1, 2] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("patch_size", "stride"), [(16, 5), (24, 3), (8, 9)])
def test_self_similarity_has_best_match_of_each_log_polar_bin(patch_size, stride):
    grey = create_texture(29, 34)[..., 0]
    padded = np.pad(grey, 20, mode="edge")
    [grid] = extract_grid("self-similarity", grey, patches=[patch_size], step=stride)
    offsets = self_similarity.get_log_polar_offsets(patch_size // 2)
    assert set(offsets[:, 0]) == set(range(40))
    assert np.abs(offsets[:, 1:]).max() == patch_size // 2

    def compute_ssd(y, x, dy, dx):
        return np.square(padded[y:, x:][:5, :5] - padded[y + dy :, x + dx :][:5, :5]).sum()

    for row, column in np.ndindex(grid.shape[:2]):
        y, x = (18 + patch_size // 4 * 3 // 2 + stride * index for index in (row, column))
        adjacent_ssds = (compute_ssd(y, x, *shift) for shift in ((0, 1), (0, -1), (1, 0), (-1, 0)))
        variance, similarities = max(self_similarity.NOISE_SSD, *adjacent_ssds), np.zeros(40)
        for bin_index, dy, dx in offsets:
            similarity = np.exp(-compute_ssd(y, x, dy, dx) / variance)
            similarities[bin_index] = max(similarities[bin_index], similarity)
        expected = (similarities - similarities.min()) / (np.ptp(similarities) + 1e-3)
        assert grid[row, column] == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(
    ("kind", "transform", "tolerance"),
    [
        ("sift", lambda photo: 0.6 * photo + 0.3, 1e-3),
        ("opponent-sift", lambda photo: 0.6 * photo + 0.3, 1e-3),
        ("c-sift", lambda photo: 1.4 * photo, 0.02),
        ("hsv-sift", lambda photo: 1.4 * photo, 0.03),
        ("self-similarity", lambda photo: 1 - photo, 1e-3),
    ],
)
def test_descriptors_are_invariant_to_intensity_change(kind, transform, tolerance):
    photo = create_texture(40, 40)
    grid = extract_grid(kind, photo)
    assert np.abs(extract_grid(kind, transform(photo)) - grid).max() < tolerance
    assert np.abs(extract_grid(kind, create_texture(40, 40, seed=1)) - grid).max() > 0.1


@pytest.mark.parametrize("kind", KINDS)
def test_scales_share_their_centres(kind):
    photo = create_texture(50, 60)
    small, large = extract_grid(kind, photo, patches=[16, 32], step=6)
    assert np.array_equal(large, extract_grid(kind, photo, patches=[32], step=6)[0])
    assert small == pytest.approx(extract_grid(kind, photo, patches=[16], step=6)[0, 1:-1, 1:-1])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("width", [21, 40, 43])
def test_mirror_appends_the_scales_of_the_flipped_photo(kind, width):
    photo, options = create_texture(30, width), {"patches": [12, 24], "step": 5}
    grid, flipped = (extract_grid(kind, view, **options) for view in (photo, photo[:, ::-1]))
    actual = extract_grid(kind, photo, mirror=True, **options)
    assert np.array_equal(actual[:2], grid)
    assert np.abs(actual[2:] - flipped).max() < 1e-5
    assert not np.allclose(grid, flipped, atol=0.01)


@given(st.sampled_from(KINDS), st.integers(1, 30), st.integers(1, 30), st.integers(0, 255))
def test_descriptors_handle_blank_tiny_and_grey_photos(kind, height, width, level):
    blank = extract_grid(kind, np.full((height, width, 3), level, np.uint8), root=True)
    assert blank.size and np.isfinite(blank).all()
    assert kind == "colour" or not blank.any()
    grey = np.random.default_rng(level).integers(256, size=(height, width), dtype=np.uint8)
    expected = extract_grid(kind, np.dstack([grey] * 3))
    assert np.allclose(extract_grid(kind, grey), expected, atol=2e-3)
