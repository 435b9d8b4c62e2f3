"""VLFeat through ctypes, as a test oracle and a speed baseline. Debian calls it libvlfeat-dev."""

import ctypes
from ctypes import c_double, c_int, c_void_p
from ctypes import c_ulonglong as vl_size
from ctypes.util import find_library

import numpy as np
from sklearn.mixture import GaussianMixture

LIBRARY_PATH = find_library("vl")
VL_TYPE_FLOAT, VL_FISHER_FLAG_IMPROVED = 1, 3
_library = LIBRARY_PATH and ctypes.CDLL(LIBRARY_PATH)


class _DsiftFilter(ctypes.Structure):
    """The start of VlDsiftFilter. Its accessors are inline functions, which ctypes cannot call."""

    _fields_ = (
        ("size_steps_bounds", c_int * 8),
        ("geometry", c_int * 5),
        ("flat_window", c_int),
        ("window_size", c_double),
        ("descriptor_count", c_int),
        ("descriptor_width", c_int),
        ("keypoints", c_void_p),
        ("descriptors", c_void_p),
    )


def _call_function(name, *arguments, return_type=None):
    function = getattr(_library, name)
    function.restype = return_type
    return function(
        *(c_void_p(arg.ctypes.data) if isinstance(arg, np.ndarray) else arg for arg in arguments)
    )


def _copy_floats(address, *shape):
    return np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_float)), shape).copy()


def compute_dense_sift(grey, *, stride, cell_size):
    """Return (descriptors, 128) in row-major order, with the flat window."""
    grey, filter_type = np.ascontiguousarray(grey, np.float32), ctypes.POINTER(_DsiftFilter)
    pointer = _call_function(
        "vl_dsift_new_basic", *grey.shape[::-1], stride, cell_size, return_type=filter_type
    )
    dsift = pointer.contents
    dsift.flat_window = 1
    _call_function("vl_dsift_process", pointer, grey)
    descriptors = _copy_floats(dsift.descriptors, dsift.descriptor_count, dsift.descriptor_width)
    _call_function("vl_dsift_delete", pointer)
    return descriptors


def compute_fisher_vector(rows, weights, means, variances):
    """Return the power- and L2-normalised Fisher vector of `rows`."""
    rows, weights, means, variances = (
        np.ascontiguousarray(array, np.float32) for array in (rows, weights, means, variances)
    )
    vector = np.zeros(2 * means.size, np.float32)
    mixture_arguments = means, vl_size(means.shape[1]), vl_size(len(means)), variances, weights
    data_arguments = rows, vl_size(len(rows)), VL_FISHER_FLAG_IMPROVED
    _call_function("vl_fisher_encode", vector, VL_TYPE_FLOAT, *mixture_arguments, *data_arguments)
    return vector


def fit_mixture(rows, gaussian_count, *, max_iterations, seed):
    """Return the weights, means and variances."""
    rows, width = np.ascontiguousarray(rows, np.float32), rows.shape[1]
    rng = c_void_p(_call_function("vl_get_rand", return_type=c_void_p))
    _call_function("vl_rand_seed", rng, seed)
    sizes = vl_size(width), vl_size(gaussian_count)
    gmm = c_void_p(_call_function("vl_gmm_new", VL_TYPE_FLOAT, *sizes, return_type=c_void_p))
    _call_function("vl_gmm_set_max_num_iterations", gmm, vl_size(max_iterations))
    _call_function("vl_gmm_cluster", gmm, rows, vl_size(len(rows)))
    matrix_shape = gaussian_count, width
    shapes = {"priors": [gaussian_count], "means": matrix_shape, "covariances": matrix_shape}
    parameters = [
        _copy_floats(_call_function(f"vl_gmm_get_{name}", gmm, return_type=c_void_p), *shape)
        for name, shape in shapes.items()
    ]
    _call_function("vl_gmm_delete", gmm)
    return parameters


def create_sklearn_mixture(weights, means, variances):
    mixture = GaussianMixture(len(weights), covariance_type="diag")
    mixture.weights_, mixture.means_, mixture.covariances_ = weights, means, variances
    mixture.precisions_cholesky_ = variances**-0.5
    return mixture
