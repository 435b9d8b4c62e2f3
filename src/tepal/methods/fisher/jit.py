"""Inner loops, compiled once by Numba. They release the GIL, so photos run in parallel."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any, cast

from tepal.utils.extras import require_extra

_FASTMATH_FLAGS = {"reassoc", "contract", "arcp", "nsz", "nnan", "afn"}


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function`. Without Numba its module still imports, and a call raises TepalError."""
    if not find_spec("numba"):
        return cast(Function, lambda *_: require_extra("fisher", function.__module__))
    import numba

    jit = partial(numba.njit, nogil=True, fastmath=_FASTMATH_FLAGS, error_model="numpy")
    try:
        return cast(Function, jit(cache=True)(function))
    except RuntimeError:  # neither the package's directory nor the user's cache is writable
        return cast(Function, jit()(function))
