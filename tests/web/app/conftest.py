import json
import zipfile
from pathlib import Path

import pytest
from playwright.sync_api import expect

TIMEOUT_MS = 60_000
PHONE_OPTIONS = {
    "viewport": {"width": 390, "height": 720},
    "has_touch": True,
    "timezone_id": "America/St_Johns",
    "geolocation": {"latitude": 47.5, "longitude": -52.75, "accuracy": 8},
    "permissions": ["geolocation"],
}


class FieldApp:
    """A page object for one tab. `errors` has its JavaScript errors and CSP violations."""

    def __init__(self, page):
        self.page, self.errors = page, []
        page.set_default_timeout(TIMEOUT_MS)
        page.on("pageerror", self.errors.append)
        page.on("console", lambda log: "Security Policy" in log.text and self.errors.append(log))

    def expect(self, selector):
        return expect(self.page.locator(selector))

    def click_button(self, name):
        scope = self.page.locator("dialog[open]")
        scope = scope if scope.count() else self.page
        scope.get_by_role("button", name=name, exact=True).click()

    def add_photos(self, *photos, source="camera"):
        """Add `photos`, which are paths or (file name, content) tuples, as newly created files."""
        pairs = [
            (photo.name, photo.read_bytes()) if isinstance(photo, Path) else photo
            for photo in photos
        ]
        files = [{"name": name, "mimeType": "image/jpeg", "buffer": data} for name, data in pairs]
        self.page.set_input_files("#camera-input" if source == "camera" else "#file-input", files)

    def identify_photos(self, *photos, expected_name, source="camera"):
        self.add_photos(*photos, source=source)
        self.expect("#name:visible").to_have_text(expected_name)

    def download_notebook(self, directory):
        self.page.click("#notebook-tab")
        with self.page.expect_download() as event:
            self.click_button("Export notebook")
        event.value.save_as(path := directory / event.value.suggested_filename)
        return path

    def export_plants(self, directory):
        """Return the exported plants, with the `content` of each photo."""
        with zipfile.ZipFile(self.download_notebook(directory)) as archive:
            plants = json.loads(archive.read("notebook.json"))["plants"]
            for photo in (photo for plant in plants for photo in plant["photos"]):
                photo["content"] = archive.read(photo["file"])  # this verifies the CRC
        return plants


@pytest.fixture
def phone_options():
    return PHONE_OPTIONS


@pytest.fixture
def context(browser):
    with browser.new_context(**PHONE_OPTIONS) as context:
        yield context


@pytest.fixture
def open_app():
    """Return a function that opens `url` in a new tab of `context`."""
    apps = []

    def open_tab(context, url):
        apps.append(FieldApp(context.new_page()))
        apps[-1].page.goto(url)
        return apps[-1]

    yield open_tab
    assert not [error for app in apps for error in app.errors]


@pytest.fixture
def app(open_app, context, server):
    """The start view, once the notebook's database is open and the model is loaded."""
    app = open_app(context, server.url)
    app.expect("#model-status").to_contain_text("6 species")
    return app


@pytest.fixture(scope="session")
def lance_photos(leaves):
    return sorted(leaves.glob("train/lance leaf/*"))
