import numpy  # noqa: F401 (it loads a BLAS library)
from threadpoolctl import ThreadpoolController, threadpool_limits

from tepal.utils.parallel import limit_blas_threads


def test_limit_blas_threads_applies_lowest_active_limit():
    def get_thread_counts():
        libraries = ThreadpoolController().select(user_api="blas").info()
        return {library["num_threads"] for library in libraries}

    first, second = limit_blas_threads(1), limit_blas_threads(2)
    with threadpool_limits(3, "blas"):
        first.__enter__(), second.__enter__()
        assert get_thread_counts() == {1}
        first.__exit__(None, None, None)
        assert get_thread_counts() == {2}
        second.__exit__(None, None, None)
        assert get_thread_counts() == {3}
