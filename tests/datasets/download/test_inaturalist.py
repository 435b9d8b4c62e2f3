"""iNaturalist's sizes and limits. A mock transport answers every request: nothing is sent."""

import subprocess
import sys
import threading
import time
from functools import partial
from types import SimpleNamespace

import httpx2
import pytest
from helpers import write_table

import tepal
from tepal.cli.app import app
from tepal.datasets.download import client, hosts, inaturalist, quota
from tepal.datasets.download.quota import UsageQuota
from tepal.datasets.source import read_source

BUCKET = "https://inaturalist-open-data.s3.amazonaws.com/photos"
STATIC = "https://static.inaturalist.org/photos"
START_TIME = 1_800_000_000  # the start of a minute


@pytest.fixture
def clock(monkeypatch):
    """Mock the quota's clock. Its `wait` advances the time and replaces `threading.Event.wait`."""
    state = SimpleNamespace(now=START_TIME, strftime=time.strftime, localtime=time.localtime)

    def advance_clock(seconds):
        state.now += seconds

    state.time, state.wait = lambda: state.now, advance_clock
    monkeypatch.setattr(quota, "time", state)
    return state


@pytest.fixture
def service(leaves, tmp_path, monkeypatch, clock):
    """Mock a service that returns a photo, or the (status, headers, body) in `responses[url]`."""
    photo = (leaves / "train/star leaf/0.jpg").read_bytes()
    state = SimpleNamespace(photo=photo, responses={}, urls=[], times=[])

    def handle_request(request):
        state.urls.append(str(request.url))
        state.times.append(clock.now)
        status, headers, body = state.responses.get(str(request.url), (200, {}, photo))
        return httpx2.Response(status, headers=headers, stream=httpx2.ByteStream(body))

    transport = httpx2.MockTransport(handle_request)
    monkeypatch.setattr(client.httpx2, "Client", partial(httpx2.Client, transport=transport))
    monkeypatch.setattr(
        client, "_guard_against_private_host", lambda *_: {}
    )  # it would resolve host names
    monkeypatch.setattr(inaturalist, "user_state_path", lambda *_: tmp_path / "state")
    monkeypatch.setattr(hosts, "MAX_REQUESTS_PER_SECOND", 1000)
    wait = UsageQuota.wait_until_available
    monkeypatch.setattr(UsageQuota, "wait_until_available", lambda self, _: wait(self, clock))
    return state


def fetch_urls(directory, urls, **options):
    directory.mkdir(exist_ok=True)
    table = write_table(directory / "links.csv", "url species", [(url, "a") for url in urls])
    return tepal.fetch(table, directory / "output", **options)


@pytest.mark.parametrize(
    "template",
    [
        BUCKET + "/12/{}.jpeg",
        STATIC + "/12/{}.JPG?1487134259",
        "http://STATIC.inaturalist.org/photos/12/{}.",
        "https://inaturalist-open-data.s3.us-east-1.amazonaws.com/photos/12/{}.png",
        "https://s3.amazonaws.com/inaturalist-open-data/photos/12/{}.jpg",
    ],
)
def test_get_medium_url_replaces_every_size(template):
    for size in "original", "large", "medium", "small", "thumb", "square":
        assert inaturalist.get_medium_url(template.format(size)) == template.format("medium")


@pytest.mark.parametrize(
    "origin",
    [
        "https://example.org",
        "https://notinaturalist.org",
        "https://inaturalist.org.example.org",
        "https://example.org/static.inaturalist.org",
        "https://s3.amazonaws.com/other-bucket",
    ],
)
def test_is_inaturalist_url_rejects_other_hosts(origin):
    url = f"{origin}/photos/12/original.jpg"
    assert not inaturalist.is_inaturalist_url(url) and inaturalist.get_medium_url(url) == url


def test_fetch_gets_medium_and_falls_back_to_linked_size(service, tmp_path):
    service.responses[f"{STATIC}/2/medium.jpg"] = 404, {}, b""
    urls = [f"{BUCKET}/1/original.jpg", f"{STATIC}/2/large.jpg"]
    result = fetch_urls(tmp_path / "run", urls)
    assert sorted(service.urls) == [f"{BUCKET}/1/medium.jpg", urls[1], f"{STATIC}/2/medium.jpg"]
    assert sorted(record.url for record in read_source(result.folder)) == urls


def test_fetch_resumes_directory_of_originals(service, tmp_path):
    urls = [f"{BUCKET}/{number}/original.jpg" for number in range(2)]
    table = write_table(tmp_path / "links.csv", "url species", [(urls[0], "a")])
    arguments = ["fetch", str(table), "-o", str(tmp_path / "output"), "--linked-size"]
    app(arguments, standalone_mode=False)
    assert fetch_urls(tmp_path, urls).photos == 2
    assert service.urls == [urls[0], f"{BUCKET}/1/medium.jpg"]
    assert len(list(tmp_path.glob("output/photos/*/*"))) == 2


def test_fetch_pauses_for_bytes_of_earlier_runs(service, tmp_path, monkeypatch, caplog):
    """An undecodable body counts, and so does a redirect's target. Other hosts do not."""
    monkeypatch.setitem(inaturalist.MEDIA_LIMITS, 60, 3 * len(service.photo))
    service.responses = {
        f"{STATIC}/1/medium.jpg": (200, {}, bytes(len(service.photo))),
        "https://example.org/moved": (302, {"Location": f"{BUCKET}/2/medium.jpg"}, b""),
    }
    fetch_urls(tmp_path / "first", [*service.responses, "https://example.org/photo.jpg"])
    fetch_urls(tmp_path / "second", [f"{BUCKET}/3/medium.jpg"])
    fetch_urls(tmp_path / "third", ["https://example.org/photo.jpg"])
    assert set(service.times) == {START_TIME} and "Pausing" not in caplog.text
    assert fetch_urls(tmp_path / "fourth", [f"{BUCKET}/4/medium.jpg"]).photos == 1
    assert service.times[-1] == START_TIME + 61 * 60
    assert caplog.text.count("Pausing for 61 minutes, until") == caplog.text.count("Pausing") == 1


def test_default_quota_keeps_every_window_within_published_limits(service, clock):
    times, byte_count = [], 200_000_000
    for _ in range(250):
        media_quota = inaturalist.create_media_quota()
        media_quota.wait_until_available(None)
        clock.wait(7)
        media_quota.record_usage(byte_count)
        times.append(clock.now)
    for seconds, limit in (3600, 5e9), (86400, 24e9):
        peak = max(sum(start <= other <= start + seconds for other in times) for start in times)
        assert 0.85 * limit < peak * byte_count < limit


def test_quota_counts_bytes_of_concurrent_processes(tmp_path):
    program = """
import pathlib, sys
from tepal.datasets.download.quota import UsageQuota
for _ in range(25):
    UsageQuota("test", pathlib.Path(sys.argv[1]), {60: 1}).record_usage(1)
"""
    path = tmp_path / "usage.sqlite"
    processes = [subprocess.Popen([sys.executable, "-c", program, path]) for _ in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    assert UsageQuota("test", path, {60: 100}).get_resume_time() > time.time()
    assert UsageQuota("test", path, {60: 101}).get_resume_time() == 0


def test_quota_wait_ends_when_stop_event_is_set(tmp_path):
    byte_quota, stop_event = (
        UsageQuota("test", tmp_path / "usage.sqlite", {60: 1}),
        threading.Event(),
    )
    byte_quota.record_usage(1)
    stop_event.set()
    with pytest.raises(hosts.LinkError, match="stopped"):
        byte_quota.wait_until_available(stop_event)


def test_fetch_sends_no_request_if_usage_file_is_corrupt(service, tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "state/inaturalist-usage.sqlite").write_text("not a database" * 20)
    with pytest.raises(tepal.TepalError, match=r"inaturalist-usage\.sqlite.*delete the file"):
        fetch_urls(tmp_path / "run", [f"{BUCKET}/1/medium.jpg"])
    assert not service.urls
