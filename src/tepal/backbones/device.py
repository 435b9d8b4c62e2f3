"""Select the compute device, without importing torch if there is no GPU driver."""

import ctypes
import os
import re
from functools import cache

from tepal.utils.errors import TepalError
from tepal.utils.extras import format_install_hint, has_extra, require_extra
from tepal.utils.logging import logger


def select_device(request: str) -> str:
    """Resolve the `request` "auto", or check that the requested device exists."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", request):
        raise TepalError(f"Unknown device {request!r}. Use auto, cpu, cuda, cuda:N or mps.")
    if request == "cpu" or (request == "auto" and not _has_gpu_driver()):
        return "cpu"
    if request == "auto" and not has_extra("torch"):
        _log_unused_gpu()
        return "cpu"
    require_extra("torch", f"The device {request}")
    import torch

    if request == "auto":
        if torch.cuda.is_available():
            return "cuda"
        logger.info("Using the CPU: torch %s finds no GPU that it can use.", torch.__version__)
        return "cpu"
    if request == "mps":
        is_available = torch.backends.mps.is_available()
    else:
        is_available = int(request.partition(":")[2] or 0) < torch.cuda.device_count()
    if not is_available:
        raise TepalError(f"torch finds no device {request!r}. Use the device auto or cpu.")
    return request


@cache  # log once per process
def _log_unused_gpu() -> None:
    logger.info("Using the CPU: the GPU needs the torch extra. %s", format_install_hint("torch"))


def _has_gpu_driver() -> bool:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return os.path.exists("/dev/kfd")  # AMD's ROCm, which torch also calls cuda
    return bool(driver.cuInit(0) == 0)
