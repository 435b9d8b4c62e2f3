import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest


class RecordingHandler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requested_paths.append(self.path)
        del self.headers["If-Modified-Since"]  # a test rewrites files within one second
        if self.server.is_reachable:
            super().do_GET()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def static_host(tmp_path):
    """A file server for its `directory`. It drops connections unless `is_reachable`."""
    (directory := tmp_path / "host").mkdir()
    handler = partial(RecordingHandler, directory=directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.directory, server.url = directory, f"http://127.0.0.1:{server.server_port}"
        server.requested_paths, server.is_reachable = [], True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
