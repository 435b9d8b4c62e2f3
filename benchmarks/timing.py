"""Time commands and functions.

As a script, this file runs its arguments as a command and prints the seconds and the peak bytes.
A child's peak memory starts at that of its parent, so it imports only the standard library.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

TEPAL_COMMAND = sys.executable, "-m", "tepal"
FAST_OPTIONS = "--quality", "fast"  # the network that the baseline uses
BASELINE_COMMAND = sys.executable, str(Path(__file__).with_name("baseline.py"))


class ResourceUsage(NamedTuple):
    seconds: float
    peak_bytes: float

    def __str__(self):
        return f"{self.seconds:.{int(self.seconds < 10)}f} s, {self.peak_bytes / 1e9:.2f} GB"


def set_cache_directory(directory):
    """Move the cache and the private index of this process and its children to `directory`."""
    os.environ["TEPAL_CACHE"] = os.environ["TEPAL_PRIVATE_INDEX"] = str(directory)


def run_on_cpu(*command):
    """Run `command` with the GPUs hidden and return its standard output, or exit if it fails."""
    arguments, environment = list(map(str, command)), os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    process = subprocess.run(arguments, capture_output=True, text=True, env=environment)
    if process.returncode:
        sys.exit(f"{arguments} failed:\n{process.stderr[-2000:]}")
    return process.stdout


def measure_command(*command):
    return ResourceUsage(*map(float, run_on_cpu(sys.executable, __file__, *command).split()))


def time_implementations(implementations, round_count, *, pause_seconds=0.0):
    """Call the functions in the dict `implementations` in turn, and return their median seconds."""
    durations = {name: [] for name in implementations}
    for _ in range(round_count):
        for name, function in implementations.items():
            time.sleep(pause_seconds)
            start = time.perf_counter()
            function()
            durations[name].append(time.perf_counter() - start)
    return {name: median(seconds) for name, seconds in durations.items()}


if __name__ == "__main__":
    start = time.perf_counter()
    process = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    print(time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
    sys.exit(bool(status))
