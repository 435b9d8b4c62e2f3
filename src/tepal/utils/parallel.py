"""Thread pools, BLAS thread limits and the rank of a distributed process."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from tepal.utils.logging import track_progress

MAX_WORKERS = 32

_blas_limits: list[int] = []
_blas_lock, _blas_limiter = threading.Lock(), ExitStack()


def count_cores() -> int:
    """Return the number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def limit_blas_threads(max_threads: int) -> Iterator[None]:
    """Limit BLAS threads in the whole process. If contexts overlap, the lowest limit applies."""
    from threadpoolctl import threadpool_limits

    def update_limits(operation: Callable[[int], None]) -> None:
        with _blas_lock:
            operation(max_threads)
            _blas_limiter.close()
            if _blas_limits:
                _blas_limiter.enter_context(threadpool_limits(min(_blas_limits), "blas"))

    update_limits(_blas_limits.append)
    try:
        yield
    finally:
        update_limits(_blas_limits.remove)


def get_process_rank() -> int | None:
    """Return the rank of this process if torchrun started several, and otherwise None."""
    is_distributed = os.environ.get("WORLD_SIZE", "1") != "1" and "RANK" in os.environ
    return int(os.environ["RANK"]) if is_distributed else None


def map_ordered[T, R](
    function: Callable[[T], R], items: Iterable[T], *, worker_count: int, prefetch_count: int
) -> Generator[R, None, None]:
    """Map `function` over `items` in order, with up to `prefetch_count` pending on threads."""
    if prefetch_count == 1:
        yield from map(function, items)
        return
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(worker_count)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= prefetch_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def map_parallel[T, R](
    function: Callable[[T], R], photos: Sequence[T], *, progress: bool
) -> Iterable[R]:
    """Map `function` over `photos` on all cores, in order, with a progress bar if `progress`."""
    worker_count = min(count_cores(), MAX_WORKERS)
    prefetch_count = 4 * worker_count if len(photos) > 1 else 1
    results = map_ordered(
        function, photos, worker_count=worker_count, prefetch_count=prefetch_count
    )
    return track_progress(results, total=len(photos), enabled=progress and bool(photos))
