"""`fetch --species`, against a loopback server with both services' APIs."""

import csv
import subprocess
import sys
import threading
from collections import Counter
from itertools import pairwise

import pytest
from helpers import run_command
from service_server import ServiceServer

import tepal
from tepal.datasets.download import client, hosts, inaturalist
from tepal.datasets.download.species import download, inaturalist_service
from tepal.datasets.download.species.service import format_open_licence
from tepal.datasets.source import read_source

CENTRE = 43.07, -89.4
SEARCH_PATHS = {"inaturalist": "/v1/observations", "gbif": "/v1/occurrence/search"}
both_services = pytest.mark.parametrize("service", SEARCH_PATHS)


@pytest.fixture
def api(monkeypatch):
    for name in "http", "https", "all":
        monkeypatch.delenv(f"{name}_proxy", raising=False)
        monkeypatch.delenv(f"{name.upper()}_PROXY", raising=False)
    monkeypatch.setattr(client, "BACKOFF_SECONDS", 0.001)
    monkeypatch.setattr(hosts, "MAX_REQUESTS_PER_SECOND", 1000)
    for service_type in download.SERVICES.values():
        monkeypatch.setattr(service_type, "request_interval_seconds", 0)
    with ServiceServer() as server:
        yield server


@pytest.fixture
def add_species(api, leaves):
    """A function that adds a taxon with `count` observations, and returns it."""
    photo = (leaves / "train/star leaf/0.jpg").read_bytes()

    def add_observed_taxon(name, count=1, *, details=None, **fields):
        taxon = next((t for t in api.taxa if t.name == name and not fields), None)
        taxon = taxon or api.add_taxon(name, **fields)
        for _ in range(count):
            api.add_observation(taxon, photo, **details or {})
        return taxon

    return add_observed_taxon


@pytest.fixture
def fetch_names(api, tmp_path):
    def fetch_from_server(*names, **options):
        return tepal.fetch(species=names, folder=tmp_path / "out", api_url=api.url, **options)

    return fetch_from_server


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@both_services
def test_list_becomes_model_with_common_names_and_background(
    service, api, leaves, tiny_vit, tmp_path, capsys, caplog
):
    names = ["Acer negundo", "Toxicodendron radicans", "Poa annua", "Bellis perennis"]
    names += ["Carex nigra", "Rosa canina"]
    for name, directory in zip(names, sorted(leaves.glob("train/*")), strict=True):
        taxon = api.add_taxon(name, family="Sapindaceae", common_names={"en": "weed"})
        for path in directory.iterdir():
            api.add_observation(taxon, path.read_bytes(), coordinates=(43.071234, -89.401234))
    api.taxa[0].common_names["de"], api.taxa[1].common_names["de"] = "Eschen-Ahorn", "Giftefeu"
    api.taxa[1].synonyms = ["Rhus radicans"]
    (species_list := tmp_path / "flora.txt").write_text(
        "Acer negundo L.\nRhus radicans\nPoa anua\n"
    )
    output, model_path = tmp_path / "out", tmp_path / "model"
    options = "--service", service, "--language", "de", "--api-url", f"{api.url}/v1/"
    run_command("fetch", "--species", species_list, "-o", output, "--per-species", 9, *options)
    assert capsys.readouterr().out.splitlines()[:-2] == [
        f"{output} has 16 photos of 2 species, and 32 of other plants.",
        "Synonyms, labelled with the accepted name:",
        "  Rhus radicans: Toxicodendron radicans",
        "Left out; correct the list and run this again:",
        "  Poa anua: not found. Did you mean Poa annua?",
        "Fewer than 9 photos:",
        "  Acer negundo: 8",
        "  Toxicodendron radicans: 8",
    ]
    assert [(row["status"], row["photos"]) for row in read_rows(output / "species.csv")] == [
        ("accepted", "8"),
        ("synonym", "8"),
        ("unmatched", "0"),
    ]
    assert {
        (record.species, record.genus, record.family, record.common_name, record.synonyms)
        for record in read_source(output)
    } == {
        ("Acer negundo", "Acer", "Sapindaceae", "Eschen-Ahorn", ""),
        ("Toxicodendron radicans", "Toxicodendron", "Sapindaceae", "Giftefeu", "Rhus radicans"),
    }
    assert {record.species for record in read_source(output / "background")} == set(names[2:])
    run_command("train", output, "-o", model_path, "--backbone", tiny_vit)
    assert list(tepal.load(model_path).species) == names[:2] and "does not list" not in caplog.text
    assert any(model_path.glob("background-*"))
    run_command("identify", model_path, next(leaves.glob("test/*/*")))
    assert "Acer negundo (Eschen-Ahorn)" in capsys.readouterr().out
    for path in model_path.iterdir():
        assert b"43.07123" not in path.read_bytes() and b"observations/" not in path.read_bytes()


@both_services
def test_name_matches_only_its_own_plant_taxon(service, add_species, fetch_names):
    add_species("Morus alba", kingdom="Animalia", family="Sulidae")
    add_species("Morus alba", 2, family="Moraceae")
    add_species("Apis mellifera", kingdom="Animalia")
    add_species("Rubus fruticosus", 0, rank="complex")
    add_species("Rubus fruticosus", 3, rank="species", synonyms=["Morus alba"])
    add_species("Mentha × piperita", rank="hybrid")
    successors = [add_species("Aria edulis"), add_species("Aria graeca")]
    add_species("Sorbus aria", 0, successors=successors)
    add_species("Pyrus edulis", 0, successors=successors[:1])
    expected = {
        "MORUS ALBA": ("accepted", "Morus alba", 2),
        "Rubus fruticosus L.": ("accepted", "Rubus fruticosus", 3),
        "Mentha x piperita": ("accepted", "Mentha × piperita", 1),
        "Pyrus edulis": ("synonym", "Aria edulis", 1),
        "Apis mellifera": ("not a plant", ()),
        "Sorbus aria": ("a name of several taxa", ("Aria edulis", "Aria graeca")),
        "Morus alb": ("not found", ("Morus alba",)),
        "Rbuus fruticosus": ("not found", ("Rubus fruticosus",)),
        "Quercus robur": ("not found", ()),
        "Rubus fruticosus agg.": ("a group of species", ()),
    }
    assert {
        name.name: (name.status, name.species, name.photos)
        if name.species
        else (name.reason, name.suggestions)
        for name in fetch_names(*expected, service=service).names
    } == expected


@both_services
def test_listed_subspecies_takes_its_photos_from_species(service, add_species, fetch_names):
    species = add_species("Acer saccharum", 2)
    add_species("Acer saccharum nigrum", 3, rank="subspecies", parent=species)
    add_species("Acer saccharum floridanum", 4, rank="subspecies", parent=species)
    result = fetch_names("Acer saccharum", "Acer saccharum ssp. nigrum", service=service)
    assert Counter(record.species for record in read_source(result.folder)) == {
        "Acer saccharum": 6,
        "Acer saccharum subsp. nigrum": 3,
    }
    assert result.background_photos == 0


@both_services
def test_only_open_research_grade_photos_are_kept(service, api, add_species, fetch_names):
    add_species("Poa annua", details={"licences": [None, "cc-by-nc", "cc0"], "observer": "ann"})
    add_species("Poa annua", details={"licences": [None]})
    add_species("Poa annua", details={"quality_grade": "needs_id"})
    add_species("Poa annua", details={"is_obscured": True, "observer": "bo"})
    rows = read_rows(fetch_names("Poa annua", service=service).folder / "metadata.csv")
    rows.sort(key=lambda row: row["url"])
    size, version = ("medium", "") if service == "inaturalist" else ("original", " 4.0")
    assert [row["url"] for row in rows] == [f"{api.url}/photos/{n}/{size}.jpg" for n in (1, 2, 5)]
    assert [(row["author"], row["licence"], row["latitude"]) for row in rows[::2]] == [
        ("Ann", f"CC BY-NC{version}", "43.07"),
        ("Bo", f"CC BY{version}", ""),
    ]
    assert rows[0]["observation"] == rows[1]["observation"] != rows[2]["observation"]
    assert rows[1]["licence"].startswith("CC0") and rows[1]["taxon_id"].endswith("100")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("CC_BY_NC_4_0", "CC BY-NC 4.0"),
        ("https://creativecommons.org/licenses/by-nc-sa/3.0/legalcode", "CC BY-NC-SA 3.0"),
        ("http://creativecommons.org/publicdomain/zero/1.0/", "CC0 1.0"),
        ("All rights reserved", ""),
        ("not cc-by", ""),
        ("cc-by except for print", ""),
    ],
)
def test_format_open_licence(text, expected):
    assert format_open_licence(text) == expected


@both_services
def test_photos_are_nearest_first_and_spread(service, add_species, fetch_names):
    for observer in range(8):
        for month, count in {3: 1, 6: 8, 9: 1}.items():
            add_species("Poa annua", count, details={"observer": f"u{observer}", "month": month})
    add_species("Poa annua", 20, details={"coordinates": (44, -89.4)})
    for latitude, count in {43.1: 3, 44: 30, 50: 30, -20: 30}.items():
        add_species("Rosa canina", count, details={"coordinates": (latitude, -89.4)})
    add_species("Carex nigra", 30, details={"observer": "prolific"})
    add_species("Carex nigra", 30, details={"coordinates": (-20, 30)})
    names = "Poa annua", "Rosa canina", "Carex nigra"
    output = fetch_names(*names, per_species=24, near=CENTRE, service=service).folder
    rows = read_rows(output / "metadata.csv")
    poa, rosa, carex = ([row for row in rows if row["species"] == name] for name in names)
    assert {row["observed_latitude"] for row in poa} == {"43.07"}
    assert set(Counter(row["observer"] for row in poa).values()) == {3}
    assert min(Counter(row["date"][5:7] for row in poa)[month] for month in ("03", "09")) >= 7
    assert Counter(float(row["observed_latitude"]) for row in rosa) == {43.1: 3, 44: 21}
    assert 2 <= sum(row["observer"] == "prolific" for row in carex) <= 7 and len(carex) == 24
    # A sample that depends on the distance would give a wrong geographic prior.
    assert not any(record.coordinates for record in read_source(output))


@both_services
def test_paging_finds_every_observation(service, api, add_species, fetch_names, monkeypatch):
    api.max_page_size = 10
    monkeypatch.setattr(inaturalist_service, "PAGE_SIZE", 10)
    monkeypatch.setattr("tepal.datasets.download.species.gbif_service.PAGE_SIZE", 10)
    add_species("Poa annua", 40, details={"observer": "ann"})
    add_species("Rosa canina", 0)
    result = fetch_names("Poa annua", "Rosa canina", per_species=41, service=service)
    assert [name.photos for name in result.names] == [40, 0]


@both_services
def test_empty_pages_end_search(service, api, add_species, fetch_names):
    add_species("Poa annua", 3), add_species("Rosa canina", 3)
    empty_page = {"total_results": 300, "count": 300, "endOfRecords": False, "results": []}

    def return_empty_page(path, query):
        is_rosa = query.get("taxon_id", query.get("taxonKey", "")).endswith("101")
        return (200, {}, empty_page) if is_rosa else None

    api.intercept = return_empty_page
    result = fetch_names("Poa annua", "Rosa canina", service=service)
    assert [name.photos for name in result.names] == [3, 0]
    assert len(api.list_requested_paths(SEARCH_PATHS[service])) <= 6


@both_services
def test_transient_errors_are_retried_after_pause(service, api, add_species, fetch_names):
    add_species("Poa annua", 2)
    responses = [(429, {"Retry-After": 1}, b""), (503, {}, b""), (500, {}, b""), (502, {}, b"")]
    api.intercept = lambda *_: responses.pop(0) if responses else None
    assert fetch_names("Poa annua", service=service).photos == 2
    assert api.requests[1][0] - api.requests[0][0] >= 1


@both_services
@pytest.mark.parametrize("response", [(500, {}, b""), (200, {}, b"<html>")])
def test_failed_search_is_reported_and_retried(service, response, api, add_species, fetch_names):
    add_species("Poa annua", 2), add_species("Rosa canina", 3)

    def fail_for_poa(path, query):
        return (
            response if query.get("taxon_id", query.get("taxonKey", "")).endswith("100") else None
        )

    api.intercept = fail_for_poa
    names = fetch_names("Poa annua", "Rosa canina", service=service).names
    assert [(name.status, name.photos) for name in names] == [("failed", 0), ("accepted", 3)]
    api.intercept = lambda *_: None
    assert fetch_names("Poa annua", "Rosa canina", service=service).photos == 5


def test_unusable_service_stops_at_first_name(api, fetch_names):
    api.intercept = lambda *_: (503, {}, b"")
    with pytest.raises(tepal.TepalError, match=r"Cannot query .*/v1/taxa: the server answered 503"):
        fetch_names("Poa annua", "Rosa canina")
    assert {query["q"] for _, _, query, _ in api.requests} == {"poa annua"}


def test_gbif_common_name_falls_back_to_backbone(api, add_species, fetch_names):
    add_species("Poa annua", common_names={"en": "annual meadow-grass", "de": "Rispengras"})
    api.intercept = lambda path, _: (404, {}, b"") if path.endswith("/info") else None
    [name] = fetch_names("Poa annua", service="gbif", language="de-AT").names
    assert name.common_name == "Rispengras"


@both_services
def test_edited_list_downloads_only_new_photos(service, api, add_species, fetch_names):
    for name in "Poa annua", "Rosa canina", "Carex nigra":
        add_species(name, 12)
    first_records = read_source(fetch_names("Poa annua", per_species=4, service=service).folder)
    api.requests.clear()
    fetch_names("Poa annua", per_species=4, service=service)
    assert not api.requests
    result = fetch_names("Poa annua", "Rosa canina", per_species=6, service=service)
    assert read_source(result.folder)[:4] == first_records
    assert len(api.list_requested_paths("/photos")) == 2 + 6
    assert {record.species for record in read_source(result.folder / "background")} == {
        "Carex nigra"
    }
    assert len(list(result.folder.glob("background/photos/*/*"))) == 12


def test_killed_fetch_resumes_without_repeats(api, add_species, fetch_names, tmp_path):
    add_species("Poa annua", 30)
    (tmp_path / "flora.txt").write_text("Poa annua")
    blocked_paths, all_blocked, is_killed = [], threading.Event(), threading.Event()
    free_requests = threading.Semaphore(4)  # fewer than one connection's share of the photos

    def block_later_photos(path, query):
        if path.startswith("/photos") and not free_requests.acquire(blocking=False):
            blocked_paths.append(path)
            if len(blocked_paths) == hosts.MAX_CONNECTIONS:  # so the earlier photos are saved
                all_blocked.set()
            is_killed.wait(30)

    api.intercept = block_later_photos
    arguments = "--species", "flora.txt", "-o", "out", "--per-species", "20", "--api-url", api.url
    command = [sys.executable, "-m", "tepal", "fetch", *arguments]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        was_blocked = all_blocked.wait(30)
        process.kill()
    is_killed.set()
    api.intercept = lambda *_: None
    assert was_blocked
    with pytest.raises(tepal.TepalError, match="Run the same tepal fetch command again"):
        read_source(tmp_path / "out")
    api_times = [time for time, path, _, _ in api.requests if path.startswith("/v1")]
    assert len(api_times) == 4 and min(b - a for a, b in pairwise(api_times)) > 0.9
    assert fetch_names("Poa annua", per_species=20).photos == 20
    paths = Counter(api.list_requested_paths("/photos")) - Counter(blocked_paths)
    assert list(paths.values()) == [1] * 20 and len(api.list_requested_paths("/v1")) == 4


def test_daily_request_quota_counts_every_attempt(
    api, add_species, fetch_names, monkeypatch, tmp_path
):
    monkeypatch.setattr(inaturalist, "user_state_path", lambda *_: tmp_path)
    add_species("Poa annua")
    responses = [(500, {}, b"")]
    api.intercept = lambda *_: responses.pop() if responses else None
    monkeypatch.setattr(download, "is_inaturalist_url", lambda url: True)
    fetch_names("Poa annua")
    request_count = len(api.list_requested_paths("/v1"))
    quota = inaturalist.create_request_quota()
    for limit, is_paused in (request_count, True), (request_count + 1, False):
        quota.limits = {24 * 60: limit}
        assert bool(quota.get_resume_time()) == is_paused


def test_contact_is_sent_only_to_api(api, add_species, fetch_names, monkeypatch):
    monkeypatch.setenv("TEPAL_CONTACT", "ann@example.org")
    add_species("Poa annua")
    fetch_names("Poa annua")
    for _, path, _, headers in api.requests:
        assert ("ann@example.org" in headers["User-Agent"]) == path.startswith("/v1")


def test_api_url_permits_no_other_private_port(api, add_species, fetch_names):
    add_species("Poa annua")
    with ServiceServer() as other_server:
        redirect = 302, {"Location": f"{other_server.url}/photos/0/medium.jpg"}, b""
        api.intercept = lambda path, _: redirect if path.startswith("/photos") else None
        with pytest.raises(tepal.TepalError, match="private address"):
            fetch_names("Poa annua")
        assert not other_server.requests


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"per_species": 0}, "per_species must be from 1"),
        ({"near": (91, 0)}, "latitude and a longitude"),
        ({"near": "48,85,2,35"}, "latitude and a longitude"),
        ({"near": (48, 2, -5)}, "radius must be from"),
        ({"service": "plantnet"}, "inaturalist or gbif"),
        ({"language": "German"}, "code such as de"),
        ({"api_url": "127.0.0.1:80"}, "api_url must be like"),
        ({"what": "export.csv"}, "either what or species"),
        ({"species": "Poa annua"}, "is not a file"),
        ({"species": ["Carex sp."]}, "no scientific name"),
    ],
)
def test_invalid_arguments_are_rejected_before_any_request(options, message, api, tmp_path):
    arguments = {"species": ["Poa annua"], "api_url": api.url} | options
    with pytest.raises(tepal.TepalError, match=message):
        tepal.fetch(folder=tmp_path / "out", **arguments)
    assert not api.requests and not (tmp_path / "out").exists()
