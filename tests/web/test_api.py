import asyncio
import io
import json
import signal
import socket
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx2
import numpy as np
import pytest
import uvicorn
from fastapi.testclient import TestClient
from PIL import Image

import tepal
from tepal.calibration.geographic_prior import GeographicPrior
from tepal.datasets.grid import get_cell_index
from tepal.datasets.taxonomy.hierarchy import Taxonomy
from tepal.images.pictures import encode_jpeg
from tepal.web.addresses import format_qr_code
from tepal.web.api import uploads
from tepal.web.api.routes import create_app
from tepal.web.listening import create_listener

IDENTIFY_PATH = "/v2/identify/all"
CLIENT_OPTIONS = {"trust_env": False, "timeout": 60}
FORM_HEADERS = {"Content-Type": "multipart/form-data; boundary=b"}
PART_HEADER = b'--b\r\nContent-Disposition: form-data; name="images"; filename="a.jpg"\r\n\r\n'
FINAL_BOUNDARY = b"\r\n--b--\r\n"


def post_photos(server, photos, query="", path=IDENTIFY_PATH, **options):
    """Upload `photos`, each of which is a path or a (file name, content) tuple."""
    files = [
        ("images", photo if isinstance(photo, tuple) else (photo.name, photo.read_bytes()))
        for photo in photos
    ]
    url = f"{server.url}{path}?{query}"
    return httpx2.post(url, files=files, **CLIENT_OPTIONS, **options)


def get_path(server, path, **options):
    return httpx2.get(server.url + path, **CLIENT_OPTIONS, **options)


def encode_png(image):
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def begin_upload(server, content_length, body_prefix=b"", path=IDENTIFY_PATH, expected_status=100):
    """Send the headers and `body_prefix`, and return the socket after the server's first response.

    Status 100 means that the route has begun to read the body, so the request counts as active.
    """
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=30)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {content_length}\r\n"
    head += f"Content-Type: {FORM_HEADERS['Content-Type']}\r\nExpect: 100-continue\r\n\r\n"
    connection.sendall(head.encode())
    assert connection.recv(100).startswith(f"HTTP/1.1 {expected_status} ".encode())
    connection.sendall(body_prefix)
    return connection


@pytest.mark.parametrize("photo_count", [1, 3])
def test_identify_route_matches_python_api_and_cli(
    server, run_cli, model, model_directory, star_photos, photo_count
):
    response = post_photos(
        server,
        star_photos[:photo_count],
        "nb-results=4&api-key=any&lang=fr",
        data={"organs": ["leaf"] * photo_count},
    ).json()
    candidates = [
        {"species": result["species"]["scientificName"], "probability": result["score"]}
        for result in response["results"]
    ]
    [expected] = model.identify(star_photos[:photo_count], together=True, top=4)
    assert candidates == list(expected.to_json()["candidates"])
    process = run_cli(
        "identify", model_directory, *star_photos[:photo_count], "--together", "--top", 4, "--json"
    )
    assert candidates == json.loads(process.stdout)["candidates"]
    assert (response["bestMatch"], response["language"]) == ("star leaf", "fr")
    assert (
        response["query"]["organs"] == ["leaf"] * photo_count
        and len(response["query"]["images"]) == photo_count
    )


def test_identify_route_returns_fields_that_plantnet_clients_need(server, star_photos):
    response = post_photos(
        server, star_photos[:1], "include-related-images=True", path="/v2/identify/weurope"
    ).json()
    assert {"query", "language", "preferedReferential", "bestMatch", "version"} < response.keys()
    assert isinstance(response["remainingIdentificationRequests"], int)
    species, [image, *_] = response["results"][0]["species"], response["results"][0]["images"]
    for taxon in species, species["genus"], species["family"]:
        names = "scientificNameWithoutAuthor", "scientificNameAuthorship", "scientificName"
        assert all(isinstance(taxon[name], str) for name in names)
    assert (
        species["commonNames"] == []
        and {"organ", "author", "license", "date", "citation"} < image.keys()
    )
    jpeg = httpx2.get(image["url"]["m"], **CLIENT_OPTIONS).content
    assert Image.open(io.BytesIO(jpeg)).size == (128, 128)


def test_identify_route_returns_404_for_unknown_unless_no_reject(server):
    pixels = np.random.default_rng(0).integers(0, 256, (99, 99, 3), "u1")
    noise = "noise.png", encode_png(Image.fromarray(pixels))
    assert post_photos(server, [noise]).json() == {
        "statusCode": 404,
        "error": "Not Found",
        "message": "Species not found",
    }
    response = post_photos(server, [noise], "no-reject=true").json()
    assert response["answer"]["rank"] == "unknown" and len(response["results"]) == 6


def test_identify_route_uses_coordinates_as_python_api_does(model, star_photos):
    counts = np.array([[0, get_cell_index((48.8, 2.3)), 50], [1, get_cell_index((-30, 20)), 50]])
    prior = GeographicPrior(counts, len(model.species), 3.0)
    calibration = replace(model.parts.calibration, geographic_prior=prior)
    model = tepal.Model(replace(model.parts, calibration=calibration), model.encoder)
    files, all_scores = {"images": star_photos[0].read_bytes()}, set()
    with TestClient(create_app(model), "http://localhost") as client:
        for coordinates, argument in (None, "data"), ((48.8, 2.3), "data"), ((-30, 20), "params"):
            fields = dict(zip(("latitude", "longitude"), coordinates or (), strict=False))
            response = client.post(IDENTIFY_PATH, files=files, **{argument: fields}).json()
            scores = tuple(result["score"] for result in response["results"])
            [expected] = model.identify(star_photos[0], at=coordinates, top=10)
            assert scores == tuple(candidate.probability for candidate in expected.candidates)
            all_scores.add(scores)
    assert len(all_scores) == 3


def test_heat_map_stops_when_client_disconnects(model, star_photos, monkeypatch):
    is_started, is_released, batch_sizes = threading.Event(), threading.Event(), []
    compute_vectors = model.encoder.compute_vectors

    def compute_when_released(pixels):
        batch_sizes.append(len(pixels))
        is_started.set()
        is_released.wait(30)
        return compute_vectors(pixels)

    monkeypatch.setattr(model.encoder, "compute_vectors", compute_when_released)
    monkeypatch.setattr("tepal.utils.parallel.MAX_WORKERS", 2)
    body = PART_HEADER + star_photos[0].read_bytes() + FINAL_BOUNDARY
    server = uvicorn.Server(uvicorn.Config(create_app(model), log_config=None, ws="none"))
    with create_listener("127.0.0.1", 0, option_names="") as listener, ThreadPoolExecutor() as pool:
        server.port = listener.getsockname()[1]
        server.url = f"http://127.0.0.1:{server.port}"
        pool.submit(server.run, [listener])
        try:
            with begin_upload(server, len(body), body, path="/heat-map"):
                assert is_started.wait(30)
            get_path(server, "/v2/_status")  # the event loop has seen the disconnect
        finally:
            is_released.set()
            server.should_exit = True
    assert sum(batch_sizes) <= 2  # of 37


def test_heat_maps_from_one_inference_leave_concurrent_answers_unchanged(
    leaves, tiny_vit, star_photos, monkeypatch
):
    model = tepal.train(leaves, backbone=tiny_vit, size=112)  # enough patches for a covariance
    files, photo_counts, run = {"images": star_photos[0].read_bytes()}, [], model.encoder.engine.run

    def count_photos(pixels):
        photo_counts.append(len(pixels))
        return run(pixels)

    with TestClient(create_app(model), "http://localhost") as client, ThreadPoolExecutor() as pool:
        expected_answer = client.post(IDENTIFY_PATH, files=files).json()
        monkeypatch.setattr(model.encoder.engine, "run", count_photos)
        paths = [IDENTIFY_PATH, "/heat-map"] * 4
        responses = list(pool.map(lambda path: client.post(path, files=files), paths))
    assert [response.json() for response in responses[::2]] == [expected_answer] * 4
    expected_jpeg = encode_jpeg(model.heat_map(star_photos[0]), 85)
    assert {response.content for response in responses[1::2]} == {expected_jpeg}
    assert sum(photo_counts) == 4  # occlusion in grey would add 37 for each heat map


def test_get_routes_return_species_status_and_schema(server, model):
    assert get_path(server, "/v2/_status").json() == {"status": "ok"}
    assert get_path(server, "/v2/projects").json()[0]["speciesCount"] == 6
    assert [
        species["scientificName"] for species in get_path(server, "/v2/species").json()
    ] == list(model.species)
    [second] = get_path(server, "/v2/projects/all/species?prefix=L&page=2&pageSize=1").json()
    assert second["scientificName"] == "lobed leaf"
    assert get_path(server, "/v2/species?page=2").json() == []
    assert "multipart/form-data" in str(
        get_path(server, "/openapi.json").json()["paths"]["/v2/identify/{project}"]
    )


def test_invalid_requests_return_status_and_cause(server, star_photos):
    photo, url = star_photos[0], server.url + IDENTIFY_PATH
    oversized = "oversized.png", encode_png(Image.new("1", (9000, 9000)))
    for response, expected_status, expected_text in [
        (
            post_photos(server, [photo, ("лист.jpg", photo.read_bytes()[:900])]),
            400,
            "image[1] (лист.jpg)",
        ),
        (post_photos(server, [("empty.jpg", b"")]), 400, "empty.jpg"),
        (post_photos(server, [oversized]), 413, "oversized.png"),
        (post_photos(server, [photo] * 6), 400, "1 to 5"),
        (post_photos(server, [photo] * 2, data={"organs": "leaf"}), 400, "organ for each"),
        (post_photos(server, [photo], data={"organs": "wing"}), 400, "must be one of"),
        (post_photos(server, [photo], data={"latitude": "48"}), 400, "a latitude and a longitude"),
        (post_photos(server, [photo], "latitude=nan&longitude=2"), 400, "not nan,2"),
        (get_path(server, "/app-model", headers={"Host": "other.example"}), 403, "--key"),
        (get_path(server, "/device"), 404, "Not Found"),
        (post_photos(server, [photo], "nb-results=0"), 400, "nb-results"),
        (post_photos(server, [photo], data={"images": str(photo)}), 400, "No link or path"),
        (post_photos(server, [photo], path="/heat-map", data={"species": "fig"}), 400, "fig"),
        (get_path(server, f"{IDENTIFY_PATH}?images={server.url}/v2/_status"), 405, "No link"),
        (httpx2.post(url, json={}, **CLIENT_OPTIONS), 415, "multipart"),
        (
            httpx2.post(url, content=b"nonsense", headers=FORM_HEADERS, **CLIENT_OPTIONS),
            400,
            "form",
        ),
        (
            httpx2.post(url, content=PART_HEADER + b"cut", headers=FORM_HEADERS, **CLIENT_OPTIONS),
            400,
            "truncated",
        ),
        (post_photos(server, [photo], headers={"X-Forwarded-For": "192.0.2.1"}), 403, "--key"),
        (post_photos(server, [photo], headers={"Host": "other.example"}), 403, "--key"),
        (post_photos(server, [photo], headers={"Origin": "https://other.example"}), 403, "--key"),
    ]:
        assert (response.status_code, response.json()["statusCode"]) == (
            expected_status,
            expected_status,
        )
        assert expected_text in response.json()["message"]


def test_oversized_upload_is_rejected_before_it_completes(server):
    begin_upload(server, 60 << 20, expected_status=413).close()
    chunks = iter([PART_HEADER, *[bytes(1 << 20)] * 55])
    assert (
        httpx2.post(
            server.url + IDENTIFY_PATH, content=chunks, headers=FORM_HEADERS, **CLIENT_OPTIONS
        ).status_code
        == 413
    )


def test_request_limit_returns_503_with_retry_after(server, star_photos):
    connections = [
        begin_upload(server, 9999, PART_HEADER) for _ in range(uploads.MAX_ACTIVE_REQUESTS)
    ]
    response = post_photos(server, star_photos[:1])
    assert response.status_code == 503 and int(response.headers["Retry-After"]) > 0
    for connection in connections:
        connection.close()
    assert any(post_photos(server, star_photos[:1]).status_code == 200 for _ in range(50))


def test_upload_stays_in_memory_and_times_out_when_idle(
    model, star_photos, monkeypatch, empty_cache
):
    monkeypatch.setattr(tempfile, "TemporaryFile", None)

    async def generate_stalled_body():
        monkeypatch.setattr(uploads, "IDLE_TIMEOUT_SECONDS", 0.05)
        yield PART_HEADER
        await asyncio.sleep(30)

    async def get_status_codes():
        client = httpx2.AsyncClient(
            transport=httpx2.ASGITransport(create_app(model)), base_url="http://localhost"
        )
        bodies = (
            PART_HEADER + star_photos[0].read_bytes() + bytes(5 << 20) + FINAL_BOUNDARY,
            generate_stalled_body(),
        )
        return [
            (await client.post(IDENTIFY_PATH, content=body, headers=FORM_HEADERS)).status_code
            for body in bodies
        ]

    with ThreadPoolExecutor(1) as pool:  # Playwright may have a loop on this thread
        assert pool.submit(asyncio.run, get_status_codes()).result() == [200, 408]
    assert not empty_cache.exists()


def test_species_route_escapes_non_utf8_name(model):
    names = ("Caf\udce9", *model.species[1:])
    renamed_parts = replace(
        model.parts, photo_counts=dict.fromkeys(names, 8), taxonomy=Taxonomy.from_names(names)
    )
    with TestClient(
        create_app(tepal.Model(renamed_parts, model.encoder)), "http://localhost"
    ) as client:
        assert client.get("/v2/species").json()[0]["scientificName"].startswith("Caf")


def test_serve_generates_key_for_public_host_and_never_logs_it(start_server, star_photos):
    with start_server("--host", "0.0.0.0") as server:
        key = server.stdout.readline().split()[-1]
        assert len(key) > 20 and server.printed_url.endswith(f"#key={key}")
        for query in "", "api-key=wrong", "api-key=%C3%A9":
            assert post_photos(server, star_photos[:1], query).status_code == 401
        for path in "/v2/species", "/app-model":
            assert get_path(server, path).status_code == 401
        assert (
            post_photos(
                server, star_photos[:1], headers={"Authorization": f"Bearer {key}"}
            ).status_code
            == 200
        )
        response = post_photos(
            server, star_photos[:1], f"api-key={key}&include-related-images=true"
        )
        assert response.status_code == 200 and key not in response.text
        server.send_signal(signal.SIGINT)
        lines = [line for line in server.stdout if not line.startswith("Also on ")]
        assert "".join(lines) == format_qr_code(server.printed_url, use_colours=False) + "\n"
        assert server.communicate(timeout=30) == ("", "") and server.returncode == 0


def test_shutdown_finishes_active_request(start_server, star_photos):
    body = PART_HEADER + star_photos[0].read_bytes() + FINAL_BOUNDARY
    with start_server() as server, begin_upload(server, len(body), body[:500]) as connection:
        server.terminate()
        assert "Finishing the requests in flight" in server.stderr.readline()
        time.sleep(0.5)  # a server that did not wait would have exited by now
        connection.sendall(body[500:])
        assert b'"bestMatch":"star leaf"' in connection.makefile("rb").read()
        server.wait(30)


def test_serve_reports_port_in_use(server, run_cli, model_directory):
    process = run_cli("serve", model_directory, "--port", server.port)
    assert (
        process.returncode == 1
        and f"port {server.port}" in process.stderr
        and "Traceback" not in process.stderr
    )
