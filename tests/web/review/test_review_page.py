import io
import os
import re
import subprocess
import sys
from contextlib import contextmanager

import pytest
from PIL import Image
from playwright.sync_api import expect

from tepal.surveys.records import Taxon

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def context(browser):
    context = browser.new_context(viewport={"width": 1280, "height": 720}, timezone_id="Asia/Tokyo")
    # On a slow machine, the page would drop a key that has waited for MAX_TYPE_AHEAD.
    context.add_init_script("window.clockTime = 0; performance.now = () => clockTime;")
    yield context
    context.close()


@pytest.fixture
def open_page(context):
    """A function that opens a tab. A script error or a request to another site fails the test."""
    problems = []

    def open_tab(url, record_id=3):
        page = context.new_page()
        page.on("pageerror", problems.append)
        page.on("console", lambda log: "Security Policy" in log.text and problems.append(log.text))
        page.on("request", lambda request: url in request.url or problems.append(request.url))
        page.goto(url)
        if record_id:
            expect_record(page, record_id)
        return page

    yield open_tab
    for page in context.pages:
        page.close()
    assert not problems


@pytest.fixture
def page(review_url, open_page):
    return open_page(review_url)


@contextmanager
def run_review(survey, port=0, **variables):
    """Run `tepal review`, and kill it with SIGKILL at the end."""
    command = [sys.executable, "-m", "tepal", "review", survey.path, "--port", str(port)]
    environment = os.environ | variables
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.kill()


def expect_record(page, record_id):
    expect(page.locator("#record-number")).to_contain_text(f"Record {record_id} ")


def press_key(page, key, status):
    page.keyboard.press(key)
    expect(page.locator("#status")).to_contain_text(status)


def select_record(page, record_id):
    page.click(f"#row-{record_id}")
    expect_record(page, record_id)


def open_dialog(page, key):
    page.keyboard.press(key)
    expect(page.locator("dialog")).to_be_visible()


def expect_rows(page, record_ids):
    expect(page.locator("#list [role=option] > :nth-child(2)")).to_have_text(
        list(map(str, record_ids))
    )


def read_decisions(survey):
    records = survey.list_records()
    return {
        record.id: record.taxon.name if record.confirmed_taxon else record.state
        for record in records
        if record.state != "unreviewed"
    }


def test_keys_decide_every_record_and_undo_restores_them(page, survey):
    original_records = survey.list_records()
    expect_rows(page, [3, 5, 2, 6, 4, 1])
    expect(page.locator("#metadata")).to_contain_text("2026-05-28 20:2843.00200, -89.00000 ± 30 m")
    expect(page.locator("#candidates img")).to_have_count(8)
    for key, record_id in ("2", 5), ("x", 2), ("Enter", 6), ("Enter", 4), ("1", 1):
        page.keyboard.press(key)
        expect_record(page, record_id)
    press_key(page, "Enter", "All records are reviewed")
    expect(page.locator("#progress")).to_have_text("6 of 6 reviewed")
    names = ["star leaf", "round leaf", "toothed leaf", "star leaf", "rejected", "lobed leaf"]
    assert read_decisions(survey) == dict(enumerate(names, start=1))
    press_key(page, "r", "Record 1 is unreviewed again")
    assert 1 not in read_decisions(survey)
    page.reload()  # keeps the tab's record and undo stack
    expect_record(page, 1)
    page.keyboard.press("Control+z")
    expect(page.locator("#state")).to_have_text("Confirmed")
    for record_id in 1, 4, 6, 2, 5:
        page.keyboard.press("u")
        expect(page.locator(f"#row-{record_id}.unreviewed[aria-selected=true]")).to_be_visible()
    press_key(page, "u", "Undid the change to record 3")
    assert survey.list_records() == original_records
    press_key(page, "u", "nothing to undo")


def test_correct_accepts_common_name_and_new_taxon(page, survey):
    open_dialog(page, "Enter")  # an unknown record has no name to confirm
    page.keyboard.type("\n")
    expect(page.locator("dialog .error")).to_contain_text("needs a taxon")
    page.keyboard.type("sorr")
    expect(page.locator("dialog [aria-selected=true]")).to_have_text("clover leaf Wood sorrel")
    expect(page.locator("dialog img")).to_have_count(4)
    press_key(page, "Enter", "Confirmed record 3 as clover leaf")
    open_dialog(page, "c")
    page.keyboard.type("urtica dioica\n")  # Enter precedes the suggestions
    expect_record(page, 2)
    open_dialog(page, "/")
    page.keyboard.type("urt")
    expect(page.locator("dialog li")).to_have_text(
        [re.compile("used before"), re.compile("Urt sp")]
    )
    page.keyboard.type("ica")
    expect(page.locator("dialog li").last).to_contain_text("Urtica sp.")
    page.keyboard.press("ArrowDown")
    press_key(page, "Enter", "Confirmed record 2 as Urtica sp.")
    assert read_decisions(survey) == {3: "clover leaf", 5: "Urtica dioica", 2: "Urtica"}
    assert survey.get_record(2).taxon == Taxon("Urtica", "genus", "Urtica")


def test_note_and_name_stay_text(page, survey):
    open_dialog(page, "n")
    page.keyboard.insert_text(MARKUP)
    for key in "Shift+Enter", "x":
        page.keyboard.press(key)
    press_key(page, "Enter", "Saved the note")
    assert page.text_content("#note") == survey.get_record(3).note == f"{MARKUP}\nx"
    open_dialog(page, "c")
    page.keyboard.insert_text(MARKUP)
    press_key(page, "Enter", f"Confirmed record 3 as {MARKUP}")
    expect(page.locator("#row-3")).to_contain_text(MARKUP)


def test_split_merge_and_undo(page, survey):
    original_records = survey.list_records()
    press_key(page, "s", "one photo cannot be split")
    select_record(page, 2)
    open_dialog(page, "s")
    page.keyboard.press("Enter")
    expect(page.locator("dialog .error")).to_contain_text("Choose some of the photos")
    page.keyboard.press("3")
    press_key(page, "Enter", "Split record 7 off record 2")
    expect_rows(page, [3, 5, 2, 7, 6, 4, 1])
    assert [survey.get_record(record_id).photo_ids for record_id in (2, 7)] == [(2, 3), (4,)]
    assert survey.get_record(7).answer.candidates[0].species == "lance leaf"
    select_record(page, 4)
    open_dialog(page, "m")
    expect(page.locator(".tiles label", has_text="No. 5")).to_contain_text("60 s after · 111 m")
    for key in *["ArrowRight"] * 3, " ":  # past records 2, 7 and 3
        page.keyboard.press(key)
    page.fill("dialog [type=number]", "1")
    press_key(page, "Enter", "Merged 3 records into record 4")
    expect(page.locator("#strip img")).to_have_count(3)
    assert survey.get_record(4).photo_ids == (1, 6, 7)
    press_key(page, "u", "Undid the change to 3 records")
    press_key(page, "u", "Undid the change to record 2")
    assert survey.list_records() == original_records
    expect(page.locator("#list [role=option]")).to_have_count(6)


def test_confirm_all_respects_threshold_ticks_and_day(page, survey):
    select_record(page, 5)
    open_dialog(page, "a")
    press_key(page, "Enter", "Confirmed 2 records as star leaf")
    assert read_decisions(survey) == {1: "star leaf", 4: "star leaf"}
    press_key(page, "u", "Undid")
    page.select_option("[name=day]", label="29 May 2026 (2)")
    expect_rows(page, [5, 4])
    open_dialog(page, "a")
    page.fill("dialog [type=number]", "50")
    expect(page.locator(".tiles label")).to_have_count(2)
    page.click(".tiles label:has-text('No. 4')")
    press_key(page, "Enter", "Confirmed 1 record")
    assert read_decisions(survey) == {5: "star leaf"}
    expect_record(page, 4)


def test_filters_order_and_plot(page):
    page.select_option("[name=order]", "time")
    expect_rows(page, [1, 2, 3, 4, 5, 6])
    page.select_option("[name=name]", label="star leaf (3)")
    page.select_option("[name=state]", "unreviewed")
    expect_rows(page, [1, 4, 5])
    expect(page.locator("#status")).to_be_empty()
    press_key(page, "x", "Rejected record 1")
    expect_rows(page, [1, 4, 5])  # a decided record stays in reach
    page.keyboard.press("p")
    expect(page.locator("body")).to_have_class("large-plot")
    expect(page.locator("#plot")).to_have_attribute("aria-busy", "false")
    box = page.locator("canvas").bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + 28)
    expect_record(page, 5)  # the northernmost
    page.select_option("[name=day]", label="29 May 2026 (2)")
    expect_rows(page, [4, 5])
    page.select_option("[name=day]", "")
    page.select_option("[name=state]", "rejected")
    expect_rows(page, [1])
    press_key(page, "r", "unreviewed again")
    page.reload()
    expect(page.locator("#empty")).to_have_text("No record matches these filters.")
    page.keyboard.press("f")
    expect(page.locator("[name=name]")).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("Home")  # all states
    expect_rows(page, [1, 4, 5])
    page.keyboard.press("Shift+Tab")
    page.keyboard.type("ro")
    expect_rows(page, [2])
    page.keyboard.press("Enter")  # leaves the menu
    press_key(page, "Enter", "Confirmed record 2 as round leaf. This list is reviewed.")


def test_held_key_and_double_click_decide_one_record(page, survey):
    page.keyboard.down("x")
    expect_record(page, 5)
    page.keyboard.down("x")  # a repeat
    page.keyboard.up("x")
    page.click("[data-command=reject]")
    expect_record(page, 2)
    page.dispatch_event("[data-command=reject]", "click", {"detail": 2})
    press_key(page, "Enter", "Confirmed record 2")  # not the button that was clicked last
    with survey.database.begin(write=True):  # blocks the server
        for _ in range(3):
            page.keyboard.press("Enter")
    expect_record(page, 4)
    page.keyboard.press("End")
    expect_record(page, 1)
    assert read_decisions(survey) == {
        3: "rejected",
        5: "rejected",
        2: "round leaf",
        6: "lobed leaf",
    }


def test_key_expires_while_server_is_blocked(page, survey):
    with survey.database.begin(write=True):  # blocks the server
        for key in "x", "End":
            page.keyboard.press(key)
        page.evaluate("clockTime += 1001")
    expect(page.locator("#status")).to_have_text("Rejected record 3.")
    press_key(page, "x", "Rejected record 5.")


def test_click_on_row_survives_redraw_of_list(page):
    page.hover("#row-4")
    page.mouse.down()
    page.dispatch_event("#list", "scroll")  # a poll draws the list in the same way
    page.mouse.up()
    expect_record(page, 4)


@pytest.fixture
def uncredited_index(model, empty_index, tmp_path):
    """A private index of `model` alone. Other tests give the same leaves authors."""
    model.save(tmp_path / "indexed-model")


def test_zoom_loads_full_detail_and_next_record_is_prefetched(
    uncredited_index, review_url, open_page, replace_photo
):
    Image.radial_gradient("L").resize((3000, 2000)).save(buffer := io.BytesIO(), "TIFF")
    replace_photo(5, buffer.getvalue(), "large.tif")
    page = open_page(review_url)
    photo = page.locator("#photo img")
    expect(photo).to_have_js_property("naturalWidth", 1500)
    page.keyboard.press("z")
    expect(photo).to_have_js_property("naturalWidth", 3000)
    page.keyboard.press("z")
    expect(photo).to_have_attribute("style", re.compile(r"scale\([3-9]"))
    box = photo.bounding_box()
    assert box["width"] == pytest.approx(3000, abs=3)
    page.keyboard.press("ArrowDown")
    assert photo.bounding_box()["y"] < box["y"]
    expect(page.locator("#candidates img")).to_have_count(8)
    for key in "Escape", "e", "e":
        page.keyboard.press(key)
    expect(page.locator("#example figcaption")).to_have_text("Example of toothed leaf")
    expect(page.locator("#example img")).to_be_visible()
    is_prefetched = "() => performance.getEntries().some(({ name }) => name.includes('photos/4?'))"
    page.wait_for_function(is_prefetched)
    page.route("**/api/photos/**", lambda route: route.abort())
    for key in "j", "j", "ArrowLeft":
        page.keyboard.press(key)
    expect(page.locator("#photo figcaption")).to_have_text("3 of 3 · 0.jpg · 20:27:42")
    expect(photo).to_have_js_property("naturalWidth", 96)
    expect(page.locator("#example")).to_be_hidden()


def test_review_continues_without_photo_and_model(review_url, open_page, survey, replace_photo):
    path = replace_photo(5, content := survey.get_photo(5).path.read_bytes())
    path.unlink()
    with survey.database.begin(write=True) as connection:
        connection.execute("UPDATE models SET path = ?", [os.fsencode(survey.path / "moved")])
    page = open_page(review_url)
    expect(page.locator("#photo")).to_contain_text(f"Cannot show {path}: No such file")
    expect(page.locator("#examples-error")).to_contain_text(str(survey.path / "moved"))
    press_key(page, "1", "Confirmed record 3 as lance leaf")
    path.write_bytes(content)
    select_record(page, 3)
    expect(page.locator("#photo img")).to_be_visible()
    select_record(page, 2)
    open_dialog(page, "s")
    page.keyboard.type("1\n")
    expect(page.locator("#names")).to_contain_text("Regrouped without the model")


def test_second_tab_never_overwrites_first(page, review_url, open_page, survey):
    other_page = open_page(review_url)
    other_page.route("**/api/revision", lambda _: None)  # it misses each change
    press_key(page, "1", "Confirmed record 3")
    press_key(other_page, "x", "Not saved")
    expect(other_page.locator("#taxon")).to_have_text("lance leaf")
    assert read_decisions(survey) == {3: "lance leaf"}
    press_key(other_page, "u", "nothing to undo")
    select_record(other_page, 5)
    for tab, note in (page, "first"), (other_page, "second"):
        open_dialog(tab, "n")
        tab.keyboard.type(f"{note}\n")
        expect(page.locator("#note")).to_have_text("first")
    expect(other_page.locator("textarea")).to_have_value("first\nsecond")
    press_key(other_page, "Enter", "Saved the note")
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")  # polls at once
    expect(page.locator("#note")).to_have_text("first second")
    press_key(page, "u", "cannot be undone")
    press_key(page, "u", "Undid the change to record 3")
    assert (read_decisions(survey), survey.get_record(5).note) == ({}, "first\nsecond")


@pytest.mark.slow
def test_decisions_and_undo_survive_kill(open_page, survey):
    with run_review(survey, TEPAL_KEY="sécret") as url:
        page = open_page(url, record_id=None)
        page.fill("[type=password]", "wrong")
        page.keyboard.press("Enter")
        expect(page.locator("dialog .error")).to_have_text("That key is wrong.")
        page.fill("[type=password]", "sécret")
        page.keyboard.press("Enter")
        expect(page.locator("#photo img")).to_be_visible()
        press_key(page, "1", "Confirmed record 3")
    assert read_decisions(survey) == {3: "lance leaf"}
    expect_record(page, 5)
    press_key(page, "x", "may not be saved")
    expect(page.locator("#connection-error")).to_contain_text("Start tepal review again")
    with run_review(survey, port=int(url.split(":")[-1].strip("/"))):
        expect(page.locator("#connection-error")).to_be_hidden()
        press_key(page, "u", "Undid the change to record 3")
        expect_record(page, 3)
        press_key(page, "x", "Rejected record 3")
    assert read_decisions(survey) == {3: "rejected"}
