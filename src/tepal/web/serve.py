"""`tepal.serve`"""

import logging
import os
import secrets
import sys
from contextlib import suppress

import numpy as np

from tepal.datasets.checklist import Checklist
from tepal.model.model import Model, load
from tepal.web.access import is_loopback
from tepal.web.addresses import format_qr_code, list_url_hosts
from tepal.web.api.routes import create_app
from tepal.web.listening import create_listener, run_app


def serve(
    model: Model | str | os.PathLike[str],
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    key: str | None = None,
    checklist: Checklist | None = None,
    examples: bool | None = None,
) -> None:
    """Print the server's URL, and serve the API and the field app until interrupted.

    If other devices can connect, the URL is also printed as a QR code.

    Args:
        model: A model, or its directory.
        host: The address to listen on.
        port: The port to listen on. 0 selects a free port.
        key: The API key that clients must send. It defaults to TEPAL_KEY. If there is none and
            `host` is not a loopback address, a key is generated and printed.
        checklist: The species that may be predicted, as a file or as names.
        examples: Which small JPEGs of training photos clients get. True adds those in the user's
            local database to the model's, and False serves none. None adds them only without a key.
    """
    model = model if isinstance(model, Model) else load(model)
    with create_listener(host, port, option_names="--host or --port") as listener:
        address, port = listener.getsockname()[:2]
        key, generated_key = key or os.environ.get("TEPAL_KEY") or None, None
        if key is None and not is_loopback(address):
            key = generated_key = secrets.token_urlsafe(18)
        app = create_app(model, key=key, checklist=checklist, examples=examples)
        model.embed(np.zeros((64, 64, 3), np.uint8))  # warm up the inference engine
        _print_urls(address, port, generated_key)
        logging.getLogger("python_multipart").setLevel(logging.ERROR)  # the client gets the error
        run_app(app, listener)


def _print_urls(address: str, port: int, generated_key: str | None) -> None:
    """Print how to connect. A key that the user chose is secret, and is never printed."""
    fragment = f"#key={generated_key}" if generated_key else ""  # browsers send no fragment
    url, *other_urls = (f"http://{host}:{port}/{fragment}" for host in list_url_hosts(address))
    print(f"Serving on {url}")
    if generated_key:
        print(f"Its key is {generated_key}")
    for other_url in other_urls:
        print(f"Also on {other_url}")
    if not is_loopback(address):
        with suppress(UnicodeEncodeError):  # a legacy code page has no block characters
            print(format_qr_code(url, use_colours=sys.stdout.isatty()))
    sys.stdout.flush()
