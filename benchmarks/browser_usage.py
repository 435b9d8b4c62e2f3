"""Measure the CPU time and the memory of the Chromium processes that this process started."""

import threading
import time
from contextlib import contextmanager, suppress

import psutil

SAMPLE_INTERVAL = 0.1  # seconds


def sum_browser_processes(get_value):
    total = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += get_value(process) if "chrom" in process.name() else 0
    return total


def get_browser_cpu_seconds():
    return sum_browser_processes(lambda process: sum(process.cpu_times()[:4]))


def get_browser_bytes():
    """Return the proportional set size, which counts a shared page once."""
    return sum_browser_processes(lambda process: process.memory_full_info().pss)


@contextmanager
def measure_browser(rows):
    """Append the block's seconds, the browser's CPU seconds and its peak bytes to `rows`."""
    samples, is_finished = [], threading.Event()

    def sample_memory():
        while not is_finished.wait(SAMPLE_INTERVAL):
            samples.append(get_browser_bytes())

    threading.Thread(target=sample_memory, daemon=True).start()
    cpu_start, start = get_browser_cpu_seconds(), time.perf_counter()
    yield
    seconds = time.perf_counter() - start
    is_finished.set()
    cpu_seconds = get_browser_cpu_seconds() - cpu_start
    rows.append((seconds, cpu_seconds, max([get_browser_bytes(), *samples])))
