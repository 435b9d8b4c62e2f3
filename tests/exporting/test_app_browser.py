"""An exported app's backend in Chromium, against Python. It downloads the real runtime."""

import io
import json
import shutil
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import ExifTags, Image, ImageCms
from playwright.sync_api import expect
from synthetic_species import VECTOR_WIDTH, SpeciesSampler, decide_observation, normalize_vectors

import tepal
from tepal.calibration.background import BackgroundPhoto
from tepal.calibration.mislabels import SuspectedMislabel
from tepal.exporting.app_data import describe_exemplars, describe_policy
from tepal.exporting.web_runtime import load_web_runtime
from tepal.images.decoding import decode_photo
from tepal.model.pictures import encode_pictures
from tepal.web.api.routes import create_app

TIMEOUT_MS = 60_000
RECORD_EVENTS_SCRIPT = """window.events = {};
for (const type of ["offline-ready", "update-ready"])
  addEventListener(type, (event) => events[type] = event);"""
LOAD_SCRIPT = "async () => (await import('./backend.js')).loadModel()"
IDENTIFY_SCRIPT = """async (photos) => {
  const backend = await import("./backend.js");
  await backend.loadModel();
  const blobs = photos.map((bytes) => new Blob([Uint8Array.fromHex(bytes)]));
  const result = await backend.identify(blobs).catch(({ message, photoIndex }) => (
    { message, photoIndex }));
  for (const image of result.results?.[0].images ?? []) {
    await Object.assign(new Image(), { src: image.url.m }).decode();
  }
  return result;
}"""
DECIDE_SCRIPT = """async (json) => {
  const { policy, exemplars, signatures, observations } = JSON.parse(json);
  const { DecisionPolicy } = await import("./decision-policy.js");
  const { computeSimilarities } = await import("./exemplars.js");
  const stored = Int8Array.from(signatures);
  const decisionPolicy = new DecisionPolicy(policy);
  return JSON.stringify(observations.map(({ photos, position }) => decisionPolicy.decide(
    photos.map((photo) => ({ ...photo, ...computeSimilarities(photo.vector, stored, exemplars) })),
    position)));
}"""
DECODE_SCRIPT = """async ([bytes, size, extension]) => {
  const { decodePixels } = await import("./photo-pixels.js");
  return (await decodePixels(new Blob([Uint8Array.fromHex(bytes)]), size, extension)).toHex();
}"""


@pytest.fixture(scope="module", autouse=True)
def cached_runtime(browser):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tepal.exporting.app.load_web_runtime", cache(load_web_runtime))
        yield


@pytest.fixture
def open_page(browser, static_host):
    """A function that opens a path of `static_host`, in one browser profile."""
    errors = []

    def open_path(path):
        page = context.new_page()
        page.on("pageerror", errors.append)
        page.goto(f"{static_host.url}/{path}")
        return page

    with browser.new_context() as context:
        context.set_default_timeout(TIMEOUT_MS)
        context.add_init_script(RECORD_EVENTS_SCRIPT)
        yield open_path
    assert not errors


@pytest.fixture
def modules_page(open_page, static_host):
    """An empty page beside the device's modules."""
    shutil.copytree(f"{tepal.__path__[0]}/web/app/device", static_host.directory / "device")
    return open_page("device/")


def wait_for_event(page, event_type):
    page.evaluate(
        """(type) => new Promise((resolve, reject) => {
          setInterval(() => events[type] && resolve(), 20);
          setTimeout(() => reject(new Error(`No ${type} event`)), 60_000);
        })""",
        event_type,
    )


def identify_photos(page, photos):
    return page.evaluate(IDENTIFY_SCRIPT, [photo.hex() for photo in photos])


def encode_image(image, image_format, **options):
    image.save(buffer := io.BytesIO(), image_format, **options)
    return buffer.getvalue()


def test_decision_policy_matches_python(modules_page):
    sampler = SpeciesSampler()
    sampler.centres["Flaora alba"] = sampler.centres["Flaora nigra"]
    for name, *copies in (  # species that only their family, or no taxon, tells from the rest
        ("Flbora rubra", "Flbora verna", "Flbura rubra", "Flbura verna"),
        ("Flaura rubra", "Flcura rubra", "Fldora rubra"),
    ):
        sampler.centres |= dict.fromkeys(copies, sampler.centres[name])
    rng, names = sampler.rng, list(sampler.centres)
    noise = normalize_vectors(rng.normal(size=(60, VECTOR_WIDTH)))
    model = sampler.train_model(
        [name for name in names if name not in ("Flcora alba", "Fldura verna")],
        photo_count=40,
        get_fields=lambda name, index: {
            "latitude": (60.1 if name.endswith("alba") else 40.4) + index / 10,
            "longitude": -179.9,
        },
        background=[BackgroundPhoto(rng.bytes(16), "", vector) for vector in noise[:40]],
    )
    parts, observations, expected_decisions = model.parts, [], []
    assert parts.calibration.geographic_prior and parts.calibration.calibrator.background
    for _ in range(400):
        sampler.noise = rng.choice([0.7, 2.2, 5])
        name, other_name = rng.choice(names, 2)
        pool = [sampler.sample_vectors(name, 8), sampler.sample_vectors(other_name, 1)]
        vectors = rng.choice(np.vstack([*pool, rng.choice(noise[40:], 1)]), rng.integers(1, 6))
        point = [None, None, (61.5, 179.2), (41, -180), (-30, 20)][rng.integers(5)]
        expected_decisions.append(decide_observation(model, vectors, coordinates=point))
        rows = zip(vectors.tolist(), model.log_probabilities(vectors).tolist(), strict=True)
        photos = [{"vector": vector, "logProbabilities": scores} for vector, scores in rows]
        position = point and {"latitude": point[0], "longitude": point[1]}
        observations.append({"photos": photos, "position": position})
    test_vectors = {
        "policy": describe_policy(parts),
        "exemplars": describe_exemplars(parts, parts.classifier.head),
        "signatures": parts.calibration.exemplars.quantized_signatures.ravel().tolist(),
        "observations": observations,
    }
    decisions = json.loads(modules_page.evaluate(DECIDE_SCRIPT, json.dumps(test_vectors)))
    for actual, expected in zip(decisions, expected_decisions, strict=True):
        rank = actual["rank"]
        name = rank if rank == "unknown" else getattr(parts.taxonomy, rank)[actual["species"]]
        assert tepal.Answer(name, rank) == expected.answer
        assert actual.get("unknownReason") == expected.unknown_reason
        assert actual.get("outlierIndex") == expected.outlier_index
        assert actual.get("confidence") == pytest.approx(expected.confidence, abs=1e-4)
        assert actual["unknownScore"] == pytest.approx(expected.unknown_score, abs=1e-3)
        assert np.allclose(actual["logProbabilities"], expected.log_probabilities, atol=1e-3)
    outcomes = {decision.unknown_reason or decision.answer.rank for decision in expected_decisions}
    assert outcomes == {"species", "genus", "family", "unfamiliar", "undecided", "disagreement"}


def test_decode_pixels_matches_python(modules_page):
    size, rng = 56, np.random.default_rng(0)

    def compute_errors(content, extension):
        pixels = bytes.fromhex(
            modules_page.evaluate(DECODE_SCRIPT, [content.hex(), size, extension])
        )
        return abs(
            np.frombuffer(pixels, np.uint8) - decode_photo(content, size).ravel().astype(int)
        )

    for shape in (56, 56), (1, 1), (30, 41), (300, 40), (100, 75), (75, 200), (111, 90):
        image = Image.fromarray(rng.integers(0, 256, (*shape, 3), np.uint8))
        assert compute_errors(encode_image(image, "PNG"), "png").max() == 0
        assert compute_errors(encode_image(image, "JPEG"), "jpg").max() == 0
    texture = Image.fromarray(rng.integers(0, 256, (12, 12, 4), np.uint8))
    translucent = texture.resize((401, 343))
    large = texture.convert("RGB").resize((1603, 901))  # it needs several strips
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped_profile = profile.replace(b"rXYZ", b"....").replace(b"gXYZ", b"rXYZ")
    swapped_profile = swapped_profile.replace(b"....", b"gXYZ")
    for content, extension in (
        (encode_image(translucent, "PNG"), "png"),
        (encode_image(large, "JPEG"), "jpg"),
        (encode_image(large.crop((0, 0, 1600, 896)), "JPEG", exif=exif), "jpg"),
        (encode_image(large, "JPEG", icc_profile=swapped_profile), "jpg"),
    ):
        assert compute_errors(content, extension).mean() < 1


@pytest.mark.slow
def test_app_answers_as_api_does_without_network(leaves, tiny_vit, static_host, open_page):
    config = {"epochs": 1, "keep_better": False, "look_price": 0.01}
    model = tepal.train(leaves, backbone=tiny_vit, method="fgdcc", config=config)
    pictures = {key: picture._replace(author=key) for key, picture in model.pictures.items()}
    mislabels = tuple(SuspectedMislabel(index, 0, 0.9) for index in range(0, len(pictures), 2))
    calibration = replace(model.parts.calibration, suspected_mislabels=mislabels)
    parts = replace(model.parts, pictures_file=encode_pictures(pictures), calibration=calibration)
    model, suspect_ids = tepal.Model(parts, model.encoder), set(parts.exemplar_ids[::2])
    assert model.parts.classifier.head.slots.shape[1] > 1
    tepal.export_app(model, static_host.directory / "flora", examples=True)
    wait_for_event(open_page("flora/"), "offline-ready")
    data_paths = [path for path in static_host.requested_paths if path.endswith((".bin", ".wasm"))]
    assert len(data_paths) == len(set(data_paths)) == 5

    static_host.is_reachable = False
    page = open_page("flora/index.html?from=link#/species")
    wait_for_event(page, "offline-ready")
    species = page.evaluate(LOAD_SCRIPT)["species"]
    assert [entry["name"] for entry in species] == list(model.species)
    example_ids = {example["author"] for entry in species for example in entry["examples"]}
    assert example_ids and example_ids.isdisjoint(suspect_ids)
    photos = [path.read_bytes() for path in sorted(leaves.glob("test/*/[01].jpg"))]
    outcomes = set()
    with TestClient(create_app(model), base_url="http://127.0.0.1") as client:
        for indices in [0], [2], [4], [6, 7], [8, 9], [0, 1, 10], [10, 11]:
            actual = identify_photos(page, [photos[index] for index in indices])
            expected = client.post(
                "/v2/identify/all?no-reject=true&include-related-images=true",
                files=[("images", photos[index]) for index in indices],
            ).json()
            assert actual["answer"]["name"] == expected["answer"]["name"]
            assert actual.get("outlierIndex") == expected.get("outlierIndex")
            assert actual.get("confidence") == pytest.approx(expected.get("confidence"), abs=0.02)
            actual_top, expected_top = actual["results"][0], expected["results"][0]
            assert actual_top["score"] == pytest.approx(expected_top["score"], abs=0.02)
            actual_ids, expected_ids = (
                {image["author"] for image in top["images"]} for top in (actual_top, expected_top)
            )
            assert actual_ids == expected_ids != set()
            assert actual_ids.isdisjoint(suspect_ids)
            outcomes.add(expected.get("unknownReason") or expected["answer"]["rank"])
    assert {"species", "disagreement"} <= outcomes

    heic = encode_image(Image.new("RGB", (64, 64)), "HEIF")
    for content, message in (heic, "HEIC"), (b"text", "damaged"), (photos[0][:-400], "damaged"):
        failure = identify_photos(page, [photos[0], content])
        assert message in failure["message"] and failure["photoIndex"] == 1


@pytest.mark.slow
def test_update_is_atomic_and_leaves_other_app_alone(model, leaves, static_host, open_page):
    def get_first_species(page):
        return page.evaluate(LOAD_SCRIPT)["species"][0]["name"]

    def check_for_update(page):
        return page.evaluate("""async () => {
          const registration = await navigator.serviceWorker.ready;
          await registration.update();
          const worker = registration.installing ?? registration.waiting;
          while (worker?.state === "installing") await new Promise((end) => setTimeout(end, 20));
          return worker?.state ?? "redundant";
        }""")

    directory, old_name = static_host.directory, model.species[0]
    tepal.export_app(model, directory, examples=True)
    tepal.export_app(model, directory / "nested")
    wait_for_event(page := open_page(""), "offline-ready")
    wait_for_event(open_page("nested/"), "offline-ready")
    page.set_input_files("#file-input", next(leaves.glob("test/*/0.jpg")))
    page.locator("#name:visible").wait_for()

    taxonomy = replace(model.parts.taxonomy, species=("Nova species", *model.species[1:]))
    old_description = (directory / "model.json").read_bytes()
    tepal.export_app(tepal.Model(replace(model.parts, taxonomy=taxonomy), model.encoder), directory)
    new_description = (directory / "model.json").read_bytes()
    (directory / "model.json").write_bytes(old_description)  # an incomplete upload
    static_host.requested_paths.clear()
    assert check_for_update(page) == "redundant"
    (directory / "model.json").write_bytes(new_description)
    assert check_for_update(page) == "installed"
    assert not [path for path in static_host.requested_paths if path.endswith((".bin", ".wasm"))]

    static_host.is_reachable = False
    page.reload()
    assert get_first_species(page) == old_name
    with page.expect_event("load"):
        page.get_by_role("button", name="Update").click()
    assert get_first_species(page) == "Nova species"
    wait_for_event(page, "offline-ready")
    expect(page.locator("#plant-count")).to_have_text("1")
    cached_urls = page.evaluate("""async () => (
      await (await caches.open(`tepal ${location.origin}/`)).keys()).map(({ url }) => url)""")
    assert not [url for url in cached_urls if "/pictures-" in url]
    assert get_first_species(open_page("nested/")) == old_name
