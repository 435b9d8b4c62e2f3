"""Matrix products through ONNX Runtime, on one thread and without the GIL.

A BLAS library would start its own threads for each photo, and has no 8-bit product.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tepal.backbones.onnx.engine import create_matmul_session

_get_session = cache(create_matmul_session)


def multiply_matrices(left: NDArray[Any], right: NDArray[Any]) -> NDArray[Any]:
    """Return `left @ right` for float32 matrices, or exactly in int32 for int8 matrices."""
    if left.dtype == np.int8:
        left = left.view(np.uint8) ^ np.uint8(128)
    return _get_session(left.dtype.name).run(None, {"a": left, "b": right})[0]
