"""The app's notebook: storage, positions and the exported file."""

import io
import json
import os
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from tepal.images.exif import read_capture_metadata

STORED_PLANT = Path(__file__).with_name("stored") / "database-1.json"
COUNT_BLOBS_SCRIPT = """async () => {
  const { awaitRequest, runTransaction } = await import("./database.js");
  return runTransaction("readonly", ({ originals, thumbnails }) =>
    Promise.all([originals, thumbnails].map((store) => awaitRequest(store.count()))));
}"""


def encode_with_exif(image, time=None, has_gps=False, image_format="JPEG", orientation=1):
    exif = Image.Exif()
    exif[Base.Orientation] = orientation
    if time:
        exif.get_ifd(IFD.Exif)[Base.DateTimeOriginal] = f"{time:%Y:%m:%d %H:%M:%S}"
    if has_gps:
        tags = exif.get_ifd(IFD.GPSInfo)
        tags[GPS.GPSLatitudeRef], tags[GPS.GPSLatitude] = "S", (33, 30, 0)
        tags[GPS.GPSLongitudeRef], tags[GPS.GPSLongitude] = "E", (18, 15, 36)
    image.save(file := io.BytesIO(), image_format, exif=exif.tobytes(), quality=95)
    return file.getvalue()


def test_notebook_survives_reload_and_exports(app, star_photos, lance_photos, tmp_path):
    app.page.evaluate("() => { navigator.storage.persist = () => { window.isRequested = true } }")
    app.identify_photos(star_photos[0], expected_name="star leaf")
    assert app.page.evaluate("window.isRequested")
    app.expect("#position").to_have_text("47.50000° N, 52.75000° W ± 8 m")
    app.page.fill("#note", note := "<i>Ditch</i> é\n=1+1")
    app.click_button("Next plant")
    app.identify_photos(lance_photos[0], expected_name="lance leaf")
    app.click_button("Change name")
    app.page.keyboard.type(" Salix  alba\n")
    app.expect("#name").to_have_text("Salix alba")
    app.expect("#position").to_contain_text("47.50000° N")
    app.page.reload()
    app.expect("#name").to_have_text("Salix alba")
    app.page.click("#identify-tab")
    app.expect("#model-status").to_contain_text("6 species")  # the model redraws the list

    first, second = app.export_plants(tmp_path)
    [photo], time = first.pop("photos"), datetime.fromisoformat(first.pop("time"))
    assert time.utcoffset() == time.astimezone(ZoneInfo("America/St_Johns")).utcoffset()
    assert datetime.now(UTC) - timedelta(minutes=5) < time
    assert time <= datetime.fromisoformat(first.pop("modified")) <= datetime.now(UTC)
    assert uuid.UUID(first.pop("id")).version == 4
    assert (photo["name"], photo["content"]) == ("0.jpg", star_photos[0].read_bytes())
    assert 0.5 < first["answer"].pop("confidence") <= 1
    assert first == {
        "latitude": 47.5,
        "longitude": -52.75,
        "accuracy": 8,
        "answer": {"name": "star leaf", "rank": "species"},
        "correction": None,
        "hasUncheckedPhotos": False,
        "note": note,
    }
    assert (second["answer"]["name"], second["correction"]) == ("lance leaf", "Salix alba")

    app.expect("#notebook-summary").to_have_text("2 plants, all exported")
    app.page.click("#plants a >> nth=0")
    app.page.fill("#note", "Edited after the export")
    app.page.click("#notebook-tab")
    app.click_button("Delete 1 exported plant")
    app.click_button("Delete")
    app.expect("#plants b").to_have_text(["Salix alba"])
    assert app.page.evaluate(COUNT_BLOBS_SCRIPT) == [1, 1]


def test_gallery_photo_gets_current_position_only_if_just_taken(app, star_photos, tmp_path):
    image, now = Image.open(star_photos[0]), datetime.now(ZoneInfo("America/St_Johns"))
    earlier = now - timedelta(hours=1)
    for source, content, expected_text in [
        ("gallery", encode_with_exif(image, now), "47.50000° N"),
        ("gallery", encode_with_exif(image), "Are you at the plant now?"),
        ("gallery", encode_with_exif(image, earlier, has_gps=True), "33.50000° S, 18.26000° E"),
        ("camera", encode_with_exif(image, earlier), "taken earlier"),
    ]:
        app.add_photos(("leaf.jpg", content), source=source)
        app.expect("#position:visible").to_contain_text(expected_text)
        app.click_button("Next plant")
    assert [plant["latitude"] for plant in app.export_plants(tmp_path)] == [47.5, None, None, None]
    app.expect("#plants").not_to_contain_text("Not identified yet")  # an answer redraws the list
    app.page.click("#plants a >> nth=2")
    app.click_button("I am here")
    app.expect("#position").to_contain_text("47.50000° N")


def test_old_gallery_file_without_exif_is_marked(app, star_photos, tmp_path):
    (path := tmp_path / "old.jpg").write_bytes(star_photos[0].read_bytes())
    os.utime(path, (1e9, 1e9))
    app.page.set_input_files("#file-input", path)
    app.expect("#position:visible").to_contain_text("taken earlier")
    assert app.export_plants(tmp_path)[0]["photos"][0]["isOldFile"]


def test_photo_added_after_the_name_is_unchecked_until_split(
    app, star_photos, lance_photos, tmp_path
):
    app.identify_photos(star_photos[0], expected_name="star leaf")
    app.click_button("Confirm")
    app.expect("#answer").to_contain_text("Confirmed by you")
    app.add_photos(lance_photos[0])
    app.expect("#answer").to_contain_text("Is this another plant?")
    assert app.export_plants(tmp_path)[0]["hasUncheckedPhotos"]
    app.page.go_back()
    button = app.page.get_by_role("button", name="Yes, another plant")
    button.evaluate("(button) => { button.click(); button.click(); }")  # a double tap
    app.expect("#name:visible").to_have_text("lance leaf")
    assert [plant["hasUncheckedPhotos"] for plant in app.export_plants(tmp_path)] == [False, False]


def test_exif_reader_matches_python(app, star_photos):
    image, time = Image.open(star_photos[0]), datetime(2026, 6, 1, 9, 30, 5)
    contents = [
        encode_with_exif(image, time, True, name) for name in ("JPEG", "HEIF", "PNG", "WEBP")
    ]
    script = """async (files) => {
      const { readExif } = await import("./exif.js");
      return files.map((bytes) => readExif(Uint8Array.from(bytes)));
    }"""
    truncated = [contents[0][:length] for length in range(0, 200, 5)]
    results = app.page.evaluate(script, list(map(list, contents + truncated)))
    for content, result in zip(contents, results, strict=False):
        expected_coordinates = read_capture_metadata(content).coordinates
        assert tuple(result["position"].values()) == pytest.approx(expected_coordinates)
        local_time = datetime.fromtimestamp(result["time"] / 1000, ZoneInfo("America/St_Johns"))
        assert local_time.replace(tzinfo=None) == time
    assert results[len(contents) + 10] == {"time": None, "position": None}


def test_large_photo_is_uploaded_small_and_upright_with_its_position(app, star_photos, tmp_path):
    pixels = np.asarray(Image.open(star_photos[0]).resize((2000, 1500)), np.int16)
    pixels = (pixels + np.random.default_rng(0).integers(-9, 9, pixels.shape)).clip(0, 255)
    image = Image.fromarray(pixels.astype(np.uint8))
    original = encode_with_exif(image, datetime(2026, 6, 1), has_gps=True, orientation=6)
    app.page.evaluate("""() => {
      const send = fetch;
      window.fetch = (url, options) => { window.form ??= options.body; return send(url, options); };
    }""")
    app.identify_photos(("large.jpg", original), expected_name="star leaf")
    *upload, byte_count = app.page.evaluate("""async () => {
      const { width, height } = await createImageBitmap(form.get("images"));
      return [width, height, +form.get("latitude"), form.get("images").size];
    }""")
    assert upload == [750, 1000, -33.5] and byte_count < len(original) / 3
    assert app.export_plants(tmp_path)[0]["photos"][0]["content"] == original


def test_two_tabs_merge_their_edits(app, open_app, context, star_photos):
    app.identify_photos(star_photos[0], expected_name="star leaf")
    other = open_app(context, app.page.url)
    other.expect("#evidence").to_contain_text("What the app looked at")  # the layout is final
    other.page.fill("#note", "From the second tab")
    app.click_button("Confirm")
    other.expect("#answer").to_contain_text("Confirmed by you")
    app.expect("#note").to_have_value("From the second tab")
    other.click_button("Delete this plant")
    other.expect("dialog").to_contain_text("not been exported")
    other.page.keyboard.press("Enter")  # the default is to keep it
    other.expect("dialog").to_have_count(0)
    other.click_button("Delete this plant")
    other.click_button("Delete")
    app.expect("#start-view").to_be_visible()


def test_full_storage_is_reported_and_offers_the_photo(app, server, star_photos):
    session = app.page.context.new_cdp_session(app.page)
    session.send("Storage.overrideQuotaForOrigin", {"origin": server.url, "quotaSize": 1})
    content = star_photos[0].read_bytes() + np.random.default_rng(0).bytes(2_000_000)
    app.add_photos(("leaf.jpg", content))
    app.expect("#message").to_contain_text("Not saved. This device's storage is full.")
    with app.page.expect_download() as event:
        app.click_button("Download this photo")
    assert event.value.path().read_bytes() == content
    assert app.page.evaluate(COUNT_BLOBS_SCRIPT) == [0, 0]


def test_plant_is_saved_without_server_or_secure_context(
    open_app, context, server, star_photos, tmp_path
):
    def serve_only_static_files(route):  # no request reaches the network
        if "app-model" in route.request.url:
            return route.abort()
        name = route.request.url.rpartition("/")[2]
        route.fulfill(response=context.request.get(f"{server.url}/{name}"))

    context.route("http://laptop.test/**", serve_only_static_files)
    app = open_app(context, "http://laptop.test/")
    assert not app.page.evaluate("isSecureContext")
    app.add_photos(star_photos[0])
    app.expect("#answer").to_contain_text("The server cannot be reached.")
    app.expect("#position").to_contain_text("https")
    [plant] = app.export_plants(tmp_path)
    assert plant["answer"] is None and plant["photos"][0]["content"] == star_photos[0].read_bytes()


def test_database_version_1_opens_whole(context, open_app, server, star_photos, tmp_path):
    page, stored = context.new_page(), json.loads(STORED_PLANT.read_text())
    page.goto(f"{server.url}/v2/_status")
    script = """([plant, bytes]) => new Promise((resolve) => {
      const request = indexedDB.open("tepal-notebook:/", 1);
      request.onupgradeneeded = ({ target: { result: database } }) => {
        database.createObjectStore("plants", { keyPath: "id" }).put(plant);
        for (const name of ["originals", "thumbnails"]) {
          database.createObjectStore(name).put(new Blob([Uint8Array.from(bytes)]), plant.photos[0].id);
        }
      };
      request.onsuccess = () => resolve(request.result.close());
    })"""  # noqa: E501
    page.evaluate(script, [stored, list(star_photos[0].read_bytes())])
    app = open_app(context, f"{server.url}/#/plant/{stored['id']}")
    app.expect("#answer").to_contain_text("The app said Acer negundo")
    app.expect("#answer").to_contain_text("This answer is from another model.")
    [plant] = app.export_plants(tmp_path)
    for name in "id", "time", "modified", "correction", "note":
        assert plant[name] == stored[name]
    assert (plant["latitude"], plant["answer"]["confidence"]) == (48.4, 0.93)
    assert plant["photos"][0]["content"] == star_photos[0].read_bytes()
    app.page.go_back()
    app.click_button("Identify again")
    app.expect("#answer").to_contain_text("The app said star leaf")
