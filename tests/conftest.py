import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import save_vit, write_table
from hypothesis import settings
from leaves import draw_dataset

import tepal
from tepal.backbones.sources import limit_hub_timeout

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEPAL_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("TEPAL_PRIVATE_INDEX", str(tmp_path_factory.mktemp("private-index")))
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TEPAL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def empty_index(tmp_path_factory, monkeypatch):
    """The directory of a private index that does not exist yet."""
    directory = tmp_path_factory.mktemp("user") / "private-index"
    monkeypatch.setenv("TEPAL_PRIVATE_INDEX", str(directory))
    return directory


@pytest.fixture(scope="session")
def data_directory():
    if not os.environ.get("TEPAL_DATA"):
        pytest.skip("TEPAL_DATA does not name a directory of real photos")
    limit_hub_timeout()  # these tests also download weights through timm
    return Path(os.environ["TEPAL_DATA"])


@pytest.fixture(scope="session")
def leaves(tmp_path_factory):
    """6 species with 8 training and 3 test drawings each."""
    directory = tmp_path_factory.mktemp("leaves")
    draw_dataset(directory, train=8, test=3, size=96)
    return directory


@pytest.fixture(scope="session")
def tiny_vit(tmp_path_factory):
    return save_vit(tmp_path_factory.mktemp("weights") / "tiny")


@pytest.fixture(scope="session")
def model(shared_cache, leaves, tiny_vit):
    return tepal.train(leaves, backbone=tiny_vit)


@pytest.fixture(scope="session")
def model_directory(model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("models") / "model"
    model.save(directory)
    return directory


@pytest.fixture(scope="session")
def run_cli():
    """A function that runs `tepal` in a subprocess. `python` holds interpreter options."""

    def run(*arguments, python=(), **options):
        command = [sys.executable, *python, "-m", "tepal", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, encoding="utf-8", **options)

    return run


@pytest.fixture(scope="session")
def browser():
    if not (executable := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)  # the default of 5 s is too short for a loaded machine
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=executable, args=flags)


@pytest.fixture
def mobile_page(browser):
    """A page that records its `requested_urls`, and fails the test on a JavaScript error."""
    page, errors = browser.new_page(viewport={"width": 360, "height": 740}), []
    page.requested_urls = []
    page.on("pageerror", errors.append)
    page.on("request", lambda request: page.requested_urls.append(request.url))
    yield page
    page.close()
    assert not errors


@pytest.fixture
def ambiguous_table(leaves, tmp_path):
    """A table of the leaves in which one shape is split into the species `a0` and `a1`."""
    paths, rows = sorted(leaves.glob("train/*/*")), []
    for path in paths:
        is_split = path.parent == paths[0].parent
        rows.append((path, f"a{int(path.stem) // 2 % 2}" if is_split else path.parent.name))
    return write_table(tmp_path / "ambiguous_table.csv", "path species", rows)
