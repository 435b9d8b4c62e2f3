"""The answers and messages of the app that `tepal serve` serves."""

import io
from dataclasses import replace

import numpy as np
from PIL import Image

import tepal
from tepal.datasets.taxonomy.hierarchy import Taxonomy

IDENTIFY_PATTERN = "**/v2/identify/**"


def encode_image(image, image_format):
    image.save(file := io.BytesIO(), image_format)
    return file.getvalue()


def drop_files(app, *paths):
    """Drop `paths` as the operating system does. Without any, drop an image of the page."""
    session = app.page.context.new_cdp_session(app.page)
    items = [] if paths else [{"mimeType": "text/uri-list", "data": app.page.url}]
    data = {"items": items, "files": list(map(str, paths)), "dragOperationsMask": 1}
    for event_type in "dragEnter", "dragOver", "drop":
        session.send("Input.dispatchDragEvent", {"type": event_type, "x": 9, "y": 9, "data": data})


def test_species_answer_has_examples_and_heat_maps_on_request(app, server, star_photos):
    urls = []
    app.page.on("request", lambda request: urls.append(request.url.removeprefix("blob:")))
    app.identify_photos(*star_photos[:2], expected_name="star leaf", source="gallery")
    app.expect("#answer").to_contain_text("%")
    app.click_button("Enlarge example 2 of star leaf")
    app.expect("dialog figcaption").to_contain_text(["Your photo 1 of 2", "example 2 of 4"])
    app.expect("dialog img >> nth=1").to_have_js_property("naturalWidth", 128)
    app.page.keyboard.press("Escape")
    assert app.page.get_by_role("img", name="Heat map").count() == 0
    assert not any("heat-map" in url for url in urls)
    app.page.click("text=What the app looked at")
    app.expect(".heat-map img").to_have_count(2)
    app.page.set_viewport_size({"width": 320, "height": 600})
    for selector in "body", "main":
        app.expect(selector).to_have_js_property("scrollWidth", 320)
    assert all(url.startswith(server.url) for url in urls)

    app.page.click("text=What the app looked at")
    app.add_photos(star_photos[2])
    app.expect(".heat-map").to_have_count(0)
    app.page.route("**/heat-map*", lambda _: None)
    with app.page.expect_request("**/heat-map*"):
        app.page.click("text=What the app looked at")
    with app.page.expect_event("requestfailed", lambda request: "heat-map" in request.url):
        app.click_button("Next plant")


def test_disagreeing_photo_prompts_and_splits_off(app, star_photos, lance_photos, tmp_path):
    app.identify_photos(star_photos[0], expected_name="star leaf")
    app.add_photos(lance_photos[0])
    app.expect("#answer h2").to_have_text("Is this another plant?")
    app.expect("#photos [data-badge]").to_have_accessible_name("Photo 2: 0.jpg")
    assert "%" not in app.page.inner_text("main") and "star" not in app.page.inner_text("main")
    app.click_button("Yes, another plant")
    app.expect("#name").to_have_text("lance leaf")

    # The first photo is now the outlier, and the confirmed name must stay with it.
    app.click_button("Confirm")
    app.expect("#answer").to_contain_text("Confirmed by you")
    app.add_photos(*star_photos[1:3], source="gallery")
    app.click_button("No, the same")
    app.expect("#name").to_have_text("lance leaf")
    app.click_button("Photo 1: 0.jpg")
    app.click_button("It is another plant")
    app.expect("#name").to_have_text("star leaf")
    app.page.click("#notebook-tab")
    app.expect("#plants b").to_have_text(["star leaf", "lance leaf", "star leaf"])
    assert [
        (plant["correction"], [photo["content"] for photo in plant["photos"]])
        for plant in app.export_plants(tmp_path)
    ] == [
        (None, [star_photos[0].read_bytes()]),
        ("lance leaf", [lance_photos[0].read_bytes()]),
        (None, [path.read_bytes() for path in star_photos[1:3]]),
    ]


def test_unknown_answer_shows_no_name_score_or_heat_map(app, model):
    pixels = np.random.default_rng(0).integers(0, 256, (99, 99, 3), "u1")
    app.add_photos(("noise.png", encode_image(Image.fromarray(pixels), "PNG")))
    app.expect("#answer h2").to_have_text("No answer")
    app.expect("#answer li >> nth=0").to_contain_text("Add a")
    assert not any(name in app.page.inner_text("main") for name in model.species)
    app.page.click("summary")
    app.expect(".candidate:visible").to_have_count(3)
    assert "%" not in app.page.inner_text("main") and app.page.locator("summary").count() == 1


def test_genus_answer_shows_only_species_of_that_genus(app, star_photos):
    def fulfill_with_genus(route):
        taxa = [("Rhus aromatica", 0.4), ("Acer negundo", 0.35), ("Acer rubrum", 0.25)]
        results = [
            {
                "score": score,
                "species": {"scientificName": name, "genus": {"scientificName": name.split()[0]}},
                "images": [
                    {"url": {"m": f"{author}.jpg"}, "citation": f"{author}, CC0"}
                    for author in ("Ann", "Bo")
                ],
            }
            for name, score in taxa
        ]
        answer = {"name": "Acer", "rank": "genus"}
        route.fulfill(json={"answer": answer, "confidence": 0.9, "results": results})

    app.page.route(IDENTIFY_PATTERN, fulfill_with_genus)
    app.identify_photos(star_photos[0], expected_name="Acer sp.")
    app.expect(".candidate h3").to_have_text(["Acer negundo", "Acer rubrum"])
    app.expect(".examples figcaption").to_have_text(["Ann, CC0", "Bo, CC0"] * 2)
    app.click_button("Choose Acer rubrum")
    app.expect("#answer").to_contain_text("Acer rubrumNamed by youThe app said Acer")


def test_unusable_files_are_reported_in_view(app, star_photos, tmp_path):
    drop_files(app, tmp_path)
    app.expect("#message").to_contain_text("If it is a folder")
    app.expect("#plant-count").to_be_empty()
    heic = "leaf.heic", encode_image(Image.open(star_photos[0]), "HEIF")
    truncated = "cut.jpg", star_photos[1].read_bytes()[:900]
    files = ("<b>notes.jpg", b"text"), heic, truncated, *star_photos[2:6]
    app.identify_photos(*files, expected_name="star leaf", source="gallery")
    app.expect("#message p").to_contain_text(["“<b>notes.jpg” is not a photo", "1 photo was left"])
    app.expect("#photos li >> nth=0").to_have_text("HEIC, no preview")
    app.expect("#photos [data-badge]").to_have_accessible_name("Photo 2: cut.jpg")
    app.expect("#photo-errors").to_contain_text("Photo 2 was not used. The file is damaged")
    for selector in "#message p >> nth=1", "#photo-errors", "#name":
        app.expect(selector).to_be_in_viewport(ratio=1)
    app.expect("#take-photo").to_be_disabled()
    drop_files(app)
    app.click_button("Remove")
    app.click_button("Keep")
    app.expect("#name").to_have_text("star leaf")
    app.click_button("Remove")
    app.click_button("Remove")
    app.expect("#photos li").to_have_count(4)
    app.expect("#photo-errors").to_be_hidden()


def test_unresponsive_server_times_out_and_plant_is_identified_later(app, star_photos):
    app.page.evaluate("""() => {
      const createSignal = AbortSignal.timeout;
      AbortSignal.timeout = (ms) => createSignal.call(AbortSignal, window.isSlow ? ms : ms / 100);
    }""")
    app.page.route(IDENTIFY_PATTERN, lambda _: None)
    app.add_photos(star_photos[0])
    app.expect("#answer").to_contain_text("The server is not answering.")
    app.page.evaluate("window.isSlow = true")
    app.page.unroute(IDENTIFY_PATTERN)
    app.click_button("Try again")
    app.expect("#name").to_have_text("star leaf")


def test_key_survives_new_tab_and_species_can_be_browsed(
    model, start_server, open_app, context, star_photos, tmp_path
):
    common_names, synonyms = {"star leaf": "<b>Étoile"}, {"star leaf": ["Stella foliosa"]}
    taxonomy = Taxonomy.from_names(model.species, (), common_names, synonyms)
    tepal.Model(replace(model.parts, taxonomy=taxonomy, revisions={}), model.encoder).save(tmp_path)
    with start_server("--key", "s&me", directory=tmp_path) as server:
        listed = context.request.get(f"{server.url}/v2/species?api-key=s%26me").json()
        assert [entry["commonNames"] for entry in listed if entry["commonNames"]] == [["<b>Étoile"]]
        app = open_app(context, server.url)
        app.expect("#banners").to_contain_text("This server needs its key.")
        app.add_photos(star_photos[0])
        app.expect("#answer").to_contain_text("This server needs its key.")
        app.click_button("Enter the key")
        app.page.keyboard.type("s&me\n")
        app.expect("#answer .common-name").to_have_text("<b>Étoile")
        app.page.evaluate("localStorage.clear()")
        assert open_app(context, f"{server.url}/#key=s%26me").page.url == f"{server.url}/"
        app = open_app(context, f"{server.url}/#/species")
        app.expect("#species-list i").to_have_text(sorted(model.species))
        for query in "etoile", "foliosa STELLA":
            app.page.fill("#species-search", query)
            app.expect("#species-list a").to_have_text(["star leaf<b>Étoile"])
        app.page.click("#species-list a")
        app.expect("#species-view").to_contain_text("Also called Stella foliosa")
        app.expect("#species-view").to_contain_text("no pictures")  # none has an open licence
