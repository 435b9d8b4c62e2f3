"""`tepal.review`"""

import os
import sys
import threading
import webbrowser
from contextlib import nullcontext

from tepal.surveys.store import Survey, open_survey
from tepal.utils.parallel import limit_blas_threads
from tepal.web.listening import create_listener, run_app
from tepal.web.review.routes import create_app

HOST = "127.0.0.1"


def review(
    survey: Survey | str | os.PathLike[str], *, port: int = 8001, open_browser: bool = False
) -> None:
    """Print the URL of a page for checking a survey's records, and serve it until interrupted.

    Only this computer can connect. If TEPAL_KEY is set, the page asks for that key.

    Args:
        survey: A survey, or its directory.
        port: The port to listen on. 0 selects a free port.
        open_browser: Whether to open the page in the default browser, if there is a desktop.
    """
    with (
        nullcontext(survey) if isinstance(survey, Survey) else open_survey(survey) as store,
        create_listener(HOST, port, option_names="--port") as listener,
        limit_blas_threads(1),  # the products are small, and idle BLAS threads spin
    ):
        app = create_app(store, key=os.environ.get("TEPAL_KEY") or None)
        url = f"http://{HOST}:{listener.getsockname()[1]}/"
        print(f"Reviewing on {url}", flush=True)
        if open_browser and _has_desktop():  # some browsers' commands return only when they exit
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        run_app(app, listener)


def _has_desktop() -> bool:
    """Return False where `webbrowser` would start a text browser in the terminal."""
    has_display = any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
    return has_display or sys.platform in ("darwin", "win32")
