import io
import os
import socket
from dataclasses import replace

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image, ImageOps

import tepal
from tepal.calibration.mislabels import SuspectedMislabel
from tepal.images.decoding import hash_content
from tepal.surveys.records import Species
from tepal.web.review.photos import MAX_PIXELS, render_jpeg
from tepal.web.review.routes import SURVEY_HEADER, create_app
from tepal.web.review.search import TaxonSearch

REJECT_ACTION = {"kind": "reject", "id": 1, "version": 1}
SPECIES = [
    Species("Acer negundo", "Acer", "Sapindaceae", "Érable à Giguère"),
    Species("Carex flacca", "Carex", "Cyperaceae", "sedge"),
    Species("Carex nigra", "Carex", "Cyperaceae", "sedge"),
    Species("Rhus aromatica", "Rhus", "Anacardiaceae", "fragrant sumac"),
    Species(
        "Toxicodendron vernix", "Toxicodendron", "Anacardiaceae", "poison sumac", ("Rhus vernix",)
    ),
]


def create_client(survey, **options):
    headers = {SURVEY_HEADER: survey.get_uuid()}
    return TestClient(create_app(survey, **options), "http://127.0.0.1:8001", headers=headers)


def encode_image(image, image_format, **options):
    image.save(buffer := io.BytesIO(), image_format, **options)
    return buffer.getvalue()


def list_api_responses(client, headers):
    """Request every route of the application's API."""
    paths = ["survey", "revision", "records", "records/1", "records/1/examples", "taxa?query=a"]
    paths += ["photos/1?size=full", "examples/0?size=full"]
    responses = [client.get(f"/api/{path}", headers=headers) for path in paths]
    return [*responses, client.post("/api/actions", json=REJECT_ACTION, headers=headers)]


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example:8001", "Sec-Fetch-Site": "same-origin"},
        {"Origin": "https://site.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:3000"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"X-Forwarded-For": "192.0.2.1"},
    ],
)
def test_api_refuses_other_origins_hosts_and_proxies(survey, headers):
    responses = list_api_responses(create_client(survey), headers)
    assert {response.status_code for response in responses} == {403}
    assert survey.get_record(1).state == "unreviewed"


def test_api_requires_key_if_set(survey):
    client = create_client(survey, key="secret")
    assert {response.status_code for response in list_api_responses(client, {})} == {401}
    assert client.get("/api/records/1?api-key=secret").json()["coordinates"] == [43, -89]


def test_api_refuses_tab_of_another_survey(survey):
    _, *responses = list_api_responses(create_client(survey), {SURVEY_HEADER: "other"})
    assert {response.status_code for response in responses} == {412}
    assert survey.get_record(1).state == "unreviewed"


def test_responses_cannot_be_framed_embedded_or_cached(survey):
    client = create_client(survey)
    assert "frame-ancestors 'none'" in client.get("/").headers["content-security-policy"]
    headers = client.get("/api/photos/1?size=preview").headers
    assert headers["cross-origin-resource-policy"] == "same-origin"
    assert headers["cache-control"] == "no-store"
    preflight = {"Origin": "https://site.example", "Access-Control-Request-Method": "POST"}
    response = client.options("/api/actions", headers=preflight)
    assert "access-control-allow-origin" not in response.headers


def test_files_are_served_only_by_id(survey):
    client = create_client(survey)
    path = survey.get_photo(1).path
    for url in "/..%2Froutes.py", "/survey.sqlite", f"/api/photos/{path}", f"/api/examples/{path}":
        assert client.get(url, params={"size": "full"}).status_code == 404
    assert client.get(f"/api/photos/{10**30}?size=full").status_code == 404
    assert client.get("/api/photos/1?size=full").content == path.read_bytes()


@pytest.mark.parametrize(
    ("action", "status", "message"),
    [
        ({"kind": "delete"}, 400, "delete"),
        ({"kind": "reject", "id": 1}, 400, "version"),
        ({"kind": "undo", "action_id": 0}, 400, "action_id"),
        ({"kind": "confirm", "id": 3, "version": 3}, 400, "no taxon"),
        ({"kind": "split", "id": 2, "version": 2, "photo_ids": [1]}, 400, "some of the photos"),
        ({"kind": "confirm_all", "versions": [[1, 1], [4, 99]]}, 409, "Record 4 has changed"),
    ],
)
def test_invalid_action_changes_nothing(survey, action, status, message):
    records = survey.list_records()
    response = create_client(survey).post("/api/actions", json=action)
    assert (response.status_code, survey.list_records()) == (status, records)
    assert message in response.json()["detail"]


def test_photo_is_refused_if_file_has_another_image(survey, replace_photo):
    client, content = create_client(survey), survey.get_photo(1).path.read_bytes()
    path = replace_photo(1, content, os.fsdecode(b"caf\xe9.jpg"))
    assert client.get("/api/records/1").json()["photos"][0]["name"] == path.name
    path.write_bytes(content[:2] + b"\xff\xfe\x00\x05new" + content[2:])  # adds a JPEG comment
    assert client.get("/api/photos/1?size=preview").status_code == 200
    path.write_bytes(survey.get_photo(2).path.read_bytes())
    assert "a different image" in client.get("/api/photos/1?size=preview").json()["detail"]


@pytest.mark.parametrize(
    ("image_format", "size"),
    [("HEIF", (320, 240)), ("TIFF", (301, 200)), ("PNG", (900, 100)), ("PNG", (100, 900))],
)
def test_render_jpeg_keeps_orientation_and_aspect_ratio(image_format, size):
    image, exif = Image.radial_gradient("L").crop((0, 0, 200, 100)).resize(size), Image.Exif()
    exif[274] = 6  # Orientation
    content = encode_image(image.convert("RGB"), image_format, exif=exif.tobytes())
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("L")
    actual = Image.open(io.BytesIO(render_jpeg(content, "full")))
    assert actual.format == "JPEG"
    assert actual.width / actual.height == pytest.approx(size[1] / size[0], rel=0.02)
    assert actual.size == size[::-1] or max(size) > 4 * min(size)
    assert (
        np.abs(np.subtract(actual.convert("L").resize(expected.size), expected, dtype=int)).mean()
        < 2
    )


def test_render_jpeg_reduces_large_photo():
    content = encode_image(Image.new("L", (3000, 2000)), "JPEG")
    assert Image.open(io.BytesIO(render_jpeg(content, "preview"))).size == (1500, 1000)
    width, height = Image.open(io.BytesIO(render_jpeg(content, "thumbnail"))).size
    assert width * height == pytest.approx(MAX_PIXELS["thumbnail"], rel=0.01)


def test_examples_are_most_similar_training_photos(survey, model, leaves, tiny_vit, tmp_path):
    # Other tests index copies of these photos and delete them. Saving a model restores the paths.
    tepal.train(leaves, backbone=tiny_vit).save(tmp_path / "model")
    client, paths = create_client(survey), sorted(leaves.glob("train/toothed leaf/*"))
    response = client.get("/api/records/1/examples?species=toothed leaf&species=Absent").json()
    vectors = model.embed([survey.get_photo(1).path, *paths])
    photo_ids = [hash_content(path.read_bytes()).hex() for path in paths]
    similarities = dict(zip(photo_ids, vectors[1:] @ vectors[0], strict=True))
    [examples] = response.values()
    actual = [similarities[example["id"]] for example in examples]
    assert actual == pytest.approx(sorted(similarities.values(), reverse=True)[:4], abs=2e-3)
    original = paths[photo_ids.index(examples[0]["id"])].read_bytes()
    assert client.get(f"/api/examples/{examples[0]['id']}?size=full").content == original


@pytest.mark.parametrize(("suspect_count", "expected"), [(6, range(6, 8)), (8, range(8))])
def test_examples_omit_suspects_unless_species_has_no_other_photo(survey, suspect_count, expected):
    parts = survey.load_identifier().parts
    mislabels = tuple(SuspectedMislabel(index, 1, 0.9) for index in range(suspect_count))
    survey.load_identifier().parts = replace(
        parts, calibration=replace(parts.calibration, suspected_mislabels=mislabels)
    )
    url = f"/api/records/1/examples?species={parts.taxonomy.species[0]}"
    [examples] = create_client(survey).get(url).json().values()
    indices = {parts.exemplar_ids.index(example["id"]) for example in examples}
    assert indices <= set(expected) and len(indices) == min(len(expected), 4)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("tox ver", ["Toxicodendron vernix: model", "Tox ver: typed"]),
        ("erable a", ["Acer negundo: model", "Erable a: typed"]),
        ("Poison Sumac", ["Toxicodendron vernix: model"]),
        ("rhus vernix", ["Toxicodendron vernix: model"]),
        ("sedge", ["Carex flacca: model", "Carex nigra: model"]),
        ("acer", ["Acer: model", "Acer negundo: model", "Acer rubrum: survey"]),
        ("cyperaceae", ["Cyperaceae: model"]),
        ("carex flaca", ["Carex flaca: typed", "Carex flacca: model"]),
        ("Acer negundo L.", ["Acer negundo: model"]),
        ("unknown", []),
        (" ", []),
    ],
)
def test_suggest_taxa(query, expected):
    suggestions = TaxonSearch(SPECIES).suggest_taxa(query, ["Acer rubrum", "Carex nigra"])
    assert [f"{taxon.name}: {source}" for taxon, source, _ in suggestions] == expected


def test_review_names_cause_of_failure(survey, tmp_path):
    with pytest.raises(tepal.TepalError, match="is not a Tepal survey"):
        tepal.review(tmp_path)
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        pytest.raises(tepal.TepalError, match=r"Change --port\."),
    ):
        tepal.review(survey, port=listener.getsockname()[1])
    assert survey.get_record(1)  # the caller's survey stays open
