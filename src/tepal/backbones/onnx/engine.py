"""Run a graph with ONNX Runtime, one photo per call, so that no photo can affect another.

Callers run the photos of a batch on their own threads. A lone photo uses the session's thread pool.
"""

import os
import threading
from contextlib import suppress
from functools import cache, partial
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from tepal.utils.parallel import count_cores
from tepal.utils.stored_files import StoredFile

# ONNX Runtime sends usage reports unless this is set before it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

# The ETW backend of Windows builds ignores that variable.
onnxruntime.disable_telemetry_events()

INPUT_NAME = "pixels"
MAX_THREADS_PER_PHOTO = 4  # with more, MLAS splits float32 products so that they round differently
RUNS_BEFORE_RELOAD = 8  # a reload takes about half as long as a run
# A run of DINOv2-L at 336 pixels holds 50 MB, so 32 of them would bring a process over 2 GB.
LARGE_GRAPH_BYTES, MAX_LARGE_GRAPH_RUNS = 200 * 10**6, 20
# The producer name of graphs whose int8 weights cannot saturate: see `weight_quantization`.
BOUNDED_PAIRS_PRODUCER = "tepal-bounded-pairs"
_HEADER_BYTES = 64  # a serialized model starts with its IR version and its producer name

# Serialized single-node graphs for matrices of any size, because onnx is slow to import.
_MATMUL_GRAPHS = {
    # MatMul(a, b)
    "float32": (
        "080a3a4b0a130a01610a016212016322064d61744d756c3a001201675a0f0a0161120a0a08080112040a000a"
        "005a0f0a0162120a0a08080112040a000a00620f0a0163120a0a08080112040a000a0042040a00100a"
    ),
    # MatMulInteger(a, int8 b), where a has the zero point 128
    "uint8": (
        "080a3a600a1d0a01610a01620a017a120163220d4d61744d756c496e74656765723a001201672a0910022a02"
        "800142017a5a0f0a0161120a0a08080212040a000a005a0f0a0162120a0a08080312040a000a00620f0a0163"
        "120a0a08080612040a000a0042040a00100a"
    ),
}


def create_matmul_session(dtype: str) -> onnxruntime.InferenceSession:
    """Return a session that multiplies its inputs `a`, whose type is `dtype`, and `b`."""
    return _create_session(bytes.fromhex(_MATMUL_GRAPHS[dtype]))


@cache
def has_int8_saturation() -> bool:
    """Return whether sums of uint8 × int8 products overflow 16 bits, as on x86 without VNNI."""
    inputs = {"a": np.full((8, 8), 255, np.uint8), "b": np.full((8, 8), 127, np.int8)}
    return bool((create_matmul_session("uint8").run(None, inputs)[0] != 8 * 127 * 127).any())


def has_bounded_pairs(graph: bytes) -> bool:
    """Return whether the int8 weights of `graph` give exact sums on every processor."""
    return BOUNDED_PAIRS_PRODUCER.encode() in graph[:_HEADER_BYTES]


def _create_session(
    graph: bytes | Path, *, thread_count: int = 1, unsigned_weights: bool = False
) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.log_severity_level = 3  # errors only
    # A spinning pool doubles a photo's CPU time when other work shares the cores.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.x64quantprecision", str(int(unsigned_weights)))
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


class OnnxEngine:
    """Holds one session, so the weights are in memory once.

    A session's thread count is fixed, and a pool slows a batch that already occupies every core.
    So the session is reloaded after `RUNS_BEFORE_RELOAD` consecutive runs that suit the other kind.
    """

    name = "onnx"
    batch_size = 1

    def __init__(self, graph: bytes | StoredFile) -> None:
        content = graph if isinstance(graph, bytes) else graph.read()  # this verifies the checksum
        # A file with a handle stays readable after its deletion, so its content need not be kept.
        self.graph = (
            graph if isinstance(graph, StoredFile) and graph.handle else StoredFile("", content)
        )
        self._extension, self._core_count = b"", count_cores()
        self._has_bounded_pairs = has_bounded_pairs(content)
        # Other graphs may round differently on several threads, so they always use one.
        max_threads = MAX_THREADS_PER_PHOTO if self._has_bounded_pairs else 1
        self._pool_size = min(self._core_count, max_threads)
        self._session: onnxruntime.InferenceSession | None = None
        self._thread_count, self._running_count, self._mismatch_count = self._pool_size, 0, 0
        self._entry_lock, self._run_finished = threading.Lock(), threading.Condition()
        self._max_runs = MAX_LARGE_GRAPH_RUNS if len(content) > LARGE_GRAPH_BYTES else inf

    def set_expected_concurrency(self, run_count: int) -> None:
        """Make the first session suit `run_count` concurrent runs, which saves a reload."""
        with self._entry_lock:
            if self._session is None:
                self._thread_count = self._select_thread_count(run_count)

    def start_loading(self) -> None:
        """Load the session on another thread, while the caller prepares the input of a run."""

        def load_session() -> None:
            with suppress(Exception), self._entry_lock:  # the run tries again, and raises the error
                self._session = self._session or self._load_session()

        if self._session is None and not self._entry_lock.locked():
            threading.Thread(target=load_session).start()

    def extend_graph(self, extension: bytes) -> None:
        """Merge the serialized model `extension`, such as more outputs, into later runs' graph."""
        with self._entry_lock, self._run_finished:
            self._run_finished.wait_for(lambda: self._running_count == 0)
            self._session, self._extension = None, extension

    def run(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        return np.stack([self.run_session({INPUT_NAME: photo})[0] for photo in pixels])

    def run_session(self, inputs: dict[str, NDArray[np.uint8]]) -> list[NDArray[np.float32]]:
        """Return all outputs of the graph for `inputs`."""
        self._start_run()
        try:
            assert self._session is not None
            return list(self._session.run(None, inputs))
        finally:
            with self._run_finished:
                self._running_count -= 1
                self._run_finished.notify()

    def _start_run(self) -> None:
        """Load or reload the session if necessary, and count one more run."""
        with self._entry_lock, self._run_finished:  # the first blocks new runs during the wait
            self._run_finished.wait_for(lambda: self._running_count < self._max_runs)
            thread_count = self._select_thread_count(self._running_count + 1)
            is_mismatch = thread_count != self._thread_count
            self._mismatch_count = self._mismatch_count + 1 if is_mismatch else 0
            if self._mismatch_count > RUNS_BEFORE_RELOAD:
                self._run_finished.wait_for(lambda: self._running_count == 0)
                self._session, self._thread_count, self._mismatch_count = None, thread_count, 0
            self._session = self._session or self._load_session()
            self._running_count += 1

    def _load_session(self) -> onnxruntime.InferenceSession:
        # The graphs of older models can saturate. uint8 × uint8 is exact, but slower.
        is_unsigned = not self._has_bounded_pairs and has_int8_saturation()
        create_session = partial(
            _create_session, thread_count=self._thread_count, unsigned_weights=is_unsigned
        )

        def read_graph() -> bytes:  # Protocol Buffers merges concatenated messages
            return self.graph.read() + self._extension

        # ONNX Runtime needs half the memory if it reads a file. Its errors share no base class.
        with suppress(Exception):  # a deleted file, a full disk, or a path that is not Unicode
            if self._extension:
                with TemporaryDirectory() as directory:
                    (path := Path(directory, "graph.onnx")).write_bytes(read_graph())
                    return create_session(path)
            if isinstance(self.graph.source, Path):
                return create_session(self.graph.source)
        return create_session(read_graph())

    def _select_thread_count(self, run_count: int) -> int:
        """Return the size of the pool if `run_count` runs leave it idle cores, and otherwise 1."""
        thread_count = min(run_count, self._max_runs) + self._pool_size - 1
        return self._pool_size if thread_count <= self._core_count else 1
