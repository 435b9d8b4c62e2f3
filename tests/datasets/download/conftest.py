import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tepal.datasets.download import client, hosts


@pytest.fixture
def server(monkeypatch):
    """Run a loopback server that answers from `responses`, by path, and records its `requests`.

    A response is a body, a (status, headers, body) tuple, or a list of those to return in order.
    """
    state = SimpleNamespace(responses={}, requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(
                SimpleNamespace(path=self.path, time=time.monotonic(), headers=self.headers)
            )
            response = state.responses.get(self.path, (404, {}, b""))
            response = response.pop(0) if isinstance(response, list) else response
            status, headers, body = (
                (200, {"Content-Length": len(response)}, response)
                if isinstance(response, bytes)
                else response
            )
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    for name in "http", "https", "all":
        monkeypatch.delenv(f"{name}_proxy", raising=False)
        monkeypatch.delenv(f"{name.upper()}_PROXY", raising=False)
    monkeypatch.setattr(client, "BACKOFF_SECONDS", 0.01)
    monkeypatch.setattr(hosts, "MAX_REQUESTS_PER_SECOND", 1000)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http_server:
        state.url = f"http://127.0.0.1:{http_server.server_port}"
        threading.Thread(target=http_server.serve_forever, args=[0.01], daemon=True).start()
        yield state
        http_server.shutdown()
