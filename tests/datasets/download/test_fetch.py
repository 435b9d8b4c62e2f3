import csv
import gzip
import hashlib
import io
import json
import shutil
import tarfile
import threading
import time
import zipfile
from email.utils import formatdate
from types import SimpleNamespace

import pytest
import stamina
from helpers import write_table
from scipy.io import savemat

import tepal
from tepal.datasets.download import client, hosts, public_datasets
from tepal.datasets.source import read_source


@pytest.fixture
def photo(leaves):
    return (leaves / "train/star leaf/0.jpg").read_bytes()


def fetch_responses(server, tmp_path, responses, *, allow_private=True, **options):
    """Serve `responses`, and fetch a table that links to each of them."""
    server.responses |= responses
    rows = [(server.url + path, "a") for path in responses]
    table = write_table(tmp_path / "t.csv", "image_url species", rows)
    return tepal.fetch(table, tmp_path / "out", allow_private=allow_private, **options)


def test_fetch_output_resumes_and_trains_a_model(server, leaves, tiny_vit, run_cli, tmp_path):
    paths = sorted(leaves.glob("train/*/[012].jpg"))
    server.responses = {f"/{n}": path.read_bytes() for n, path in enumerate(paths[:-1])}
    rows = [
        (n, "=ann", "CC-BY", f"{server.url}/{n}", -1.5, 2, path.parent.name)
        for n, path in enumerate(paths)
    ]
    header = "id user_login license image_url latitude longitude scientific_name"
    table, output = write_table(tmp_path / "export.csv", header, rows), tmp_path / "out"
    process = run_cli("fetch", table, "-o", output, "--allow-private")
    assert (
        process.returncode == 0
        and "17 photos" in process.stdout
        and "1 dead link" in process.stdout
    )
    assert f"{server.url}/17,the server answered 404" in (output / "dead-links.csv").read_text()
    with (output / "metadata.csv").open(encoding="utf-8-sig") as file:
        assert next(csv.DictReader(file))["author"] == "'=ann"
    first = read_source(output)[0]
    assert (first.author, first.licence, first.observation, first.latitude) == (
        "=ann",
        "CC-BY",
        "0",
        -1.5,
    )
    assert first.path.read_bytes() == paths[0].read_bytes()

    server.requests.clear()
    server.responses["/17"] = paths[-1].read_bytes()
    assert tepal.fetch(table, output, allow_private=True).photos == 18
    assert [request.path for request in server.requests] == ["/17"]
    assert len(tepal.train(output, backbone=tiny_vit).species) == 6


def test_fetch_reports_each_failed_link_and_continues(server, photo, tmp_path):
    failures = {
        "/page": (b"<html>", "not a"),
        "/large": (photo + bytes(20_000), "larger than 0.02 MB"),
        "/no-content-length": ((200, {}, photo + bytes(20_000)), "larger than"),
        "/truncated": ((200, {"Content-Length": len(photo)}, photo[:500]), "complete"),
        "/loop": ((302, {"Location": "/loop"}, b""), "more than 5 redirects"),
        "/file": ((302, {"Location": (tmp_path / "t.csv").as_uri()}, b""), "not an http"),
        "/broken": ((500, {}, b""), "500"),
    }
    attachment = 200, {"Content-Disposition": "attachment; filename=../named.exe"}, photo
    successes = {
        "/x.php?name=../up.exe": attachment,
        "/moved": (301, {"Location": "/x.php?name=../up.exe"}, b""),
    }
    result = fetch_responses(
        server,
        tmp_path,
        {path: response for path, (response, _) in failures.items()} | successes,
        most_mb=0.02,
    )
    assert len(result.dead_links) == len(failures)
    for path, (_, reason) in failures.items():
        assert reason in result.dead_links[server.url + path]
    assert [(len(path.stem), path.suffix) for path in tmp_path.glob("out/photos/*/*")] == [
        (24, ".jpg")
    ] * 2
    assert not list(tmp_path.rglob("*.exe"))


def test_fetch_waits_for_retry_after(server, photo, tmp_path):
    responses = {"/1": [(429, {"Retry-After": "1"}, b""), photo]}
    assert fetch_responses(server, tmp_path, responses).photos == 1
    assert server.requests[1].time - server.requests[0].time >= 1


def test_parse_retry_after_accepts_seconds_and_http_dates(monkeypatch):
    expiry = time.time() + 100
    headers = "100", formatdate(expiry, usegmt=True), time.asctime(time.gmtime(expiry))
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "XXX-9")  # an asctime date has no zone, and means UTC
        time.tzset()
        delays = list(map(hosts.parse_retry_after, headers))
    time.tzset()
    assert delays == pytest.approx([100] * 3, abs=30)
    for header in "soon", "", "1 Jan 99999999999999999999 00:00 GMT":
        assert hosts.parse_retry_after(header) is None


def test_fetch_makes_three_attempts_with_backoff_and_no_logging(
    server, photo, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(client, "BACKOFF_SECONDS", 0.1)
    responses = {"/broken": (500, {}, b""), "/missing": (404, {}, b""), "/1": photo}
    assert len(fetch_responses(server, tmp_path, responses).dead_links) == 2
    first, second, third = (
        request.time for request in server.requests if request.path == "/broken"
    )
    assert second - first >= 0.1 and third - second >= 0.2
    assert len(server.requests) == 5 and not caplog.records


def test_client_keeps_retry_logging_of_the_calling_program(caplog):
    for attempt in stamina.retry_context(ValueError, wait_max=0):
        with attempt:
            if attempt.num == 1:
                raise ValueError
    assert [record.name for record in caplog.records] == ["stamina"]


def test_throttle_applies_pause_that_starts_during_rate_limit_wait(monkeypatch):
    throttle, resume_times = hosts.HostThrottle(threading.Event()), []

    def pause_during_first_wait():
        if not resume_times:
            resume_times.append(time.monotonic() + 0.2)
            throttle.pause_requests(0.2)

    monkeypatch.setattr(throttle._limiter, "try_acquire", pause_during_first_wait)
    with throttle.acquire_connection():
        assert time.monotonic() >= resume_times[0]


def test_fetch_skips_host_after_long_retry_after(server, tmp_path):
    with pytest.raises(tepal.TepalError, match="long pause"):
        fetch_responses(
            server, tmp_path, {f"/{n}": (503, {"Retry-After": "3600"}, b"") for n in range(30)}
        )
    assert len(server.requests) <= hosts.MAX_CONNECTIONS


def test_fetch_tries_previously_failed_links_last(server, photo, tmp_path):
    responses = {f"/{n}": (500, {}, b"") if n < 28 else photo for n in range(36)}
    with pytest.raises(tepal.TepalError, match="No photo"):
        fetch_responses(server, tmp_path, responses)
    assert fetch_responses(server, tmp_path, responses).photos == 8


def test_fetch_keeps_records_missing_from_newer_export(server, photo, tmp_path):
    fetch_responses(server, tmp_path, {"/1": photo})
    assert len(read_source(fetch_responses(server, tmp_path, {"/2": photo}).folder)) == 2


def test_fetch_limits_request_rate_per_host(server, photo, tmp_path, monkeypatch):
    monkeypatch.setattr(hosts, "MAX_REQUESTS_PER_SECOND", 10)
    start = time.monotonic()
    fetch_responses(server, tmp_path, {f"/{n}": photo for n in range(6)})
    assert server.requests[-1].time - start >= 0.5


@pytest.mark.parametrize("simulate_dns_rebinding", [False, True])
def test_fetch_sends_no_request_to_private_host(
    server, photo, tmp_path, monkeypatch, simulate_dns_rebinding
):
    if simulate_dns_rebinding:
        monkeypatch.setattr(hosts, "resolve_addresses", lambda _: [])
    with pytest.raises(tepal.TepalError, match="--allow-private"):
        fetch_responses(server, tmp_path, {"/1": photo}, allow_private=False)
    assert not server.requests


@pytest.mark.parametrize(
    "address", ["10.0.0.1", "::1", "::ffff:127.0.0.1", "64:ff9b::7f00:1", "fe80::1%1"]
)
def test_require_public_address_rejects_private_ranges(address):
    """No request is sent: the function only parses `address`."""
    with pytest.raises(hosts.LinkError):
        hosts.require_public_address(address)
    hosts.require_public_address("2000::1")


def test_fetch_refuses_to_replace_user_files(server, photo, tmp_path):
    output = fetch_responses(server, tmp_path, {"/1": photo}).folder
    with pytest.raises(tepal.TepalError, match=r"holds the photos of t\.csv"):
        tepal.fetch(shutil.copy(tmp_path / "t.csv", tmp_path / "other.csv"), output)
    with pytest.raises(tepal.TepalError, match="is not a Tepal download"):
        tepal.fetch(tmp_path / "t.csv", tmp_path)
    (output / "metadata.csv").write_text("edited")
    with pytest.raises(tepal.TepalError, match="has been edited"):
        tepal.fetch(tmp_path / "t.csv", output)
    assert (output / "metadata.csv").read_text() == "edited"


def test_fetch_stops_when_disk_is_full(server, photo, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1e6))
    with pytest.raises(tepal.TepalError, match="Free some disk space"):
        fetch_responses(server, tmp_path, {"/1": photo})


@pytest.fixture
def publish(server, monkeypatch):
    monkeypatch.setattr(public_datasets, "REMOTE_FILES", {})

    def publish_file(name, content, *, max_bytes=1e6):
        md5 = hashlib.md5(content).hexdigest()
        public_datasets.REMOTE_FILES[name] = public_datasets.RemoteFile(
            f"{server.url}/", max_bytes, md5
        )
        server.responses[f"/{name}"] = content

    return publish_file


def test_fetch_flowers_resumes_and_extracts_only_photos(server, publish, photo, tmp_path):
    tables = {
        "imagelabels.mat": {"labels": [1, 102, 1, 2, 2, 2]},
        "setid.mat": {"trnid": [1, 2], "valid": [3, 4], "tstid": [5, 6]},
    }
    for name, content in tables.items():
        savemat(buffer := io.BytesIO(), content)
        publish(name, buffer.getvalue())
    with tarfile.open(fileobj=(archive_buffer := io.BytesIO()), mode="w:gz") as archive:
        for name in [
            "../up.jpg",
            str(tmp_path / "root.jpg"),
            *(f"jpg/image_0000{n}.jpg" for n in range(1, 8)),
        ]:
            member = tarfile.TarInfo(name)
            if name.endswith("7.jpg"):
                member.type, member.linkname = tarfile.SYMTYPE, ".."
            else:
                member.size = len(photo)
            archive.addfile(member, io.BytesIO(photo))
    publish("102flowers.tgz", content := archive_buffer.getvalue())
    server.responses["/102flowers.tgz"] = [
        (200, {"Content-Length": len(content)}, content[:900]),
        (206, {"Content-Range": f"bytes 900-{len(content) - 1}/{len(content)}"}, content[900:]),
    ]
    for _ in range(2):
        assert tepal.fetch("Flowers102", tmp_path / "out", allow_private=True).photos == 6
    assert [request.headers["Range"] for request in server.requests[2:]] == [
        "bytes=0-",
        "bytes=900-",
    ]
    records = read_source(tmp_path / "out")
    assert [record[1:3] for record in records[:3]] == [
        ("pink primrose", "train"),
        ("blackberry lily", "train"),
        ("pink primrose", "val"),
    ]
    assert sorted(tmp_path.rglob("*.jpg")) == [record.path for record in records]


def test_fetch_plantnet_checks_checksum_and_size(server, publish, photo, tmp_path):
    with zipfile.ZipFile(archive_buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(
            "plantnet_300K/plantnet300K_species_id_2_name.json", json.dumps({"1": "Poa annua"})
        )
        archive.writestr("plantnet_300K/images/train/1/a.jpg", photo + bytes(100_000))
        archive.writestr("plantnet_300K/images/train/1/../../../../up.jpg", photo)

    def fetch_plantnet():
        return tepal.fetch("plantnet-300k", tmp_path / "out", allow_private=True)

    publish("plantnet_300K.zip", archive_buffer.getvalue())
    server.responses["/plantnet_300K.zip"] = b"other"
    with pytest.raises(tepal.TepalError, match="MD5 checksum"):
        fetch_plantnet()
    publish("plantnet_300K.zip", archive_buffer.getvalue(), max_bytes=50_000)
    with pytest.raises(tepal.TepalError, match="size limit is exceeded"):
        fetch_plantnet()
    publish("plantnet_300K.zip", archive_buffer.getvalue())
    assert [(record.path, record.species) for record in read_source(fetch_plantnet().folder)] == [
        (*tmp_path.rglob("*.jpg"), "Poa annua")
    ]


def test_fetch_prefers_local_file_to_url(server, photo, tmp_path):
    (tmp_path / "local.jpg").write_bytes(photo)
    (tmp_path / "remote.jpg").touch()
    server.responses["/remote"] = photo
    rows = [(f"{name}.jpg", f"{server.url}/{name}", name) for name in ("local", "remote")]
    for export in rows, rows, rows[1:]:
        table = write_table(tmp_path / "t.csv", "path url species", export)
        assert tepal.fetch(table, tmp_path / "out", allow_private=True).photos == 2
    assert [request.path for request in server.requests] == ["/remote"]
    assert read_source(tmp_path / "out")[1].path == tmp_path / "local.jpg"


def test_fetch_relabels_photos_and_warns_about_unlisted_files(server, photo, tmp_path, caplog):
    server.responses |= dict.fromkeys(("/0", "/0?new", "/1"), photo)

    def fetch_species(*rows):
        table = write_table(tmp_path / "t.csv", "url species observation", rows)
        tepal.fetch(table, tmp_path / "out", allow_private=True)
        return sorted(record.species for record in read_source(tmp_path / "out"))

    fetch_species((f"{server.url}/0", "old", 1), (f"{server.url}/1", "other", 1))
    new_row = f"{server.url}/0?new", "new", 1
    assert fetch_species(new_row) == ["new", "new", "other"] and "does not list" not in caplog.text
    (tmp_path / "out/metadata.csv").unlink()
    assert fetch_species(new_row) == ["new"] and "does not list 2 photos" in caplog.text
    fetch_species(
        new_row, (f"{server.url}/0", "neighbour", 1)
    )  # the query distinguishes two photos
    assert fetch_species(new_row) == ["neighbour", "new"]


def encode_gzip_response(content):
    return 200, {"Content-Encoding": "gzip"}, gzip.compress(content)


def test_fetch_decodes_gzip_encoding_within_size_limit(server, photo, tmp_path):
    responses = {"/1": encode_gzip_response(photo), "/2": encode_gzip_response(bytes(3_000_000))}
    result = fetch_responses(server, tmp_path, responses, most_mb=1)
    assert [record.path.read_bytes() for record in read_source(result.folder)] == [photo]
    assert result.dead_links == {f"{server.url}/2": "it is larger than 1 MB"}
    assert server.requests[0].headers["User-Agent"].startswith(f"Tepal/{tepal.__version__} (")


def test_fetch_decodes_gzip_encoding_of_archive(server, publish, photo, tmp_path):
    with zipfile.ZipFile(archive_buffer := io.BytesIO(), "w") as archive:
        archive.writestr("plantnet300K_species_id_2_name.json", json.dumps({"1": "Poa annua"}))
        archive.writestr("images/train/1/a.jpg", photo)
    publish("plantnet_300K.zip", archive_buffer.getvalue())
    server.responses["/plantnet_300K.zip"] = encode_gzip_response(archive_buffer.getvalue())
    assert tepal.fetch("plantnet-300k", tmp_path / "out", allow_private=True).photos == 1
