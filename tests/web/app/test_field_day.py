"""The whole workflow: export an app, use it without a network, and import its notebook."""

import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import tepal

SPECIES_NAMES = "star leaf", "lance leaf", "clover leaf"


@pytest.mark.slow
def test_offline_app_keeps_plants_across_restarts_for_a_survey(
    browser, phone_options, open_app, model_directory, leaves, tmp_path
):
    def launch_browser(**options):
        return browser.browser_type.launch_persistent_context(
            tmp_path / "profile",
            executable_path=shutil.which("chromium") or shutil.which("chromium-browser"),
            args=["--disable-background-networking", "--disable-component-update"],
            **phone_options,
            **options,
        )

    tepal.export_app(model_directory, tmp_path / "site" / "flora")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as host, launch_browser() as context:
        threading.Thread(target=host.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{host.server_port}/flora/"
        try:
            open_app(context, url).expect("#model-status").to_contain_text("works offline")
        finally:
            host.shutdown()

    with launch_browser(offline=True) as context:  # the host is closed too
        app = open_app(context, url)
        for name in SPECIES_NAMES:
            app.identify_photos(leaves / "train" / name / "0.jpg", expected_name=name)
            app.expect("#position").to_contain_text("47.50000° N")
            app.click_button("Next plant")
        app.page.click("#previous-plant a")
        app.page.fill("#note", "Wet ditch")
        app.click_button("Confirm")
        app.expect("#answer").to_contain_text("Confirmed by you")

    with launch_browser(offline=True) as context:
        app = open_app(context, f"{url}#/notebook")
        app.expect("#plants b").to_have_text(SPECIES_NAMES[::-1])
        archive_path = app.download_notebook(tmp_path)

    with tepal.survey(model_directory, archive_path, tmp_path / "survey") as survey:
        records = sorted(survey.list_records(), key=lambda record: record.id)
    assert [(record.taxon.name, record.state, record.note) for record in records] == [
        ("star leaf", "unreviewed", ""),
        ("lance leaf", "unreviewed", ""),
        ("clover leaf", "confirmed", "Wet ditch"),
    ]
    for record in records:
        assert record.coordinates == pytest.approx((47.5, -52.75)) and record.time.tzinfo
