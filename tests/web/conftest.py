import subprocess
import sys
from contextlib import contextmanager

import pytest


@pytest.fixture(scope="session")
def start_server(model_directory):
    """Return a context manager that runs `tepal serve` with the given options on a free port."""

    @contextmanager
    def run_server(*options, directory=model_directory):
        command = [sys.executable, "-m", "tepal", "serve", directory, "--port", "0", *options]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        ) as process:
            try:
                process.printed_url = process.stdout.readline().split()[-1]
                process.port = int(process.printed_url.split(":")[-1].split("/")[0])
                process.url = f"http://127.0.0.1:{process.port}"
                yield process
            finally:
                process.kill()

    return run_server


@pytest.fixture(scope="session")
def server(start_server):
    with start_server() as process:
        yield process


@pytest.fixture(scope="session")
def star_photos(leaves):
    return sorted(leaves.glob("train/star leaf/*"))
