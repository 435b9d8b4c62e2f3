import re
from dataclasses import replace
from datetime import date

import pytest
from helpers import read_csv, read_files, run_command, write_table

import tepal
from tepal.evaluation.report.paths import format_path

SPECIAL_NAMES = {
    "star leaf": '<img src=x onerror="oops()">',
    "round leaf": "=1+1",
    "toothed leaf": "Crème × Søtløk",
    "lance leaf": 'o\'Leaf & "co"' * 6,
}


@pytest.fixture(scope="module")
def report_directory(leaves, tiny_vit, tmp_path_factory):
    root, rows = tmp_path_factory.mktemp("report"), []
    for path in sorted(leaves.glob("*/*/*")):
        name = "clover leaf" if path.match("*/lobed leaf/0.jpg") else path.parent.name
        rows.append((path, SPECIAL_NAMES.get(name, name), path.parts[-3], "<b>Ann</b>"))
    table = write_table(root / "labels.csv", "path species split credit", rows)
    tepal.train(table, backbone=tiny_vit, subclasses="off").save(root / "model")
    run_command("evaluate", root / "model", table, "--report", root / "output")
    return root / "output"


def test_page_opens_offline_on_phone_with_escaped_names(report_directory, mobile_page):
    mobile_page.goto((report_directory / "index.html").as_uri())
    urls = [url for url in mobile_page.requested_urls if not url.startswith("data:")]
    assert urls == [mobile_page.url]
    assert set(SPECIAL_NAMES.values()) < set(mobile_page.locator("#looks h3").all_text_contents())
    assert "<b>Ann</b>" in mobile_page.text_content("#looks .credit")
    assert mobile_page.evaluate("document.documentElement.scrollWidth") <= 360
    for section in "mistakes", "labels":
        card = mobile_page.locator(f"#{section} article").first
        assert "Labelled clover leaf" in card.text_content()
        assert "lobed leaf/0.jpg" in card.text_content()
        assert card.locator("img").count() == 2
    assert mobile_page.locator("#pairs h3").all_text_contents()[:2] == ["clover leaf", "lobed leaf"]
    mobile_page.fill("#search", "=1")
    assert mobile_page.locator("#looks h3:visible").all_text_contents() == ["=1+1"]
    mobile_page.click("#needs a")
    assert mobile_page.locator("#looks h3:visible").count() == 6


def test_page_plots_training_curves(model, leaves, tmp_path):
    curves = [{"epoch": 1, "species_loss": 2.125, "top1": 0.375, "train_top1": 0.625}]
    fine_tuned_model = tepal.Model(replace(model.parts, curves=curves), model.encoder)
    tepal.evaluate(fine_tuned_model, leaves, report=tmp_path)
    page = (tmp_path / "index.html").read_text(encoding="utf-8")
    accuracy_chart, loss_chart = page.split("<h2>Training: ")[1:]
    assert "Epoch 1: 0.375" in accuracy_chart and "Epoch 1: 0.625" in accuracy_chart
    assert "Epoch 1: 2.125" in loss_chart


def test_tables_agree_on_misclassified_count_and_escape_formulas(report_directory):
    rows = read_csv(report_directory / "species.csv")
    assert "'=1+1" in [row["species"] for row in rows]
    error_count = sum(round(int(row["scored_photos"]) * (1 - float(row["top1"]))) for row in rows)
    assert error_count == len(read_csv(report_directory / "mistakes.csv")) > 0


def test_report_contains_no_absolute_photo_path(report_directory, leaves):
    contents = read_files(report_directory)
    tables = {"species.csv", "mistakes.csv", "suspect-labels.csv"}
    assert contents.keys() == {"index.html", "public.html", *tables}
    assert all(str(leaves).encode() not in content for content in contents.values())


def test_report_replaces_only_an_earlier_report(model, leaves, tmp_path):
    for _ in range(2):
        tepal.evaluate(model, leaves, report=tmp_path / "report")
    (tmp_path / "species.csv").write_text("user data")
    with pytest.raises(tepal.TepalError, match="is not a Tepal report"):
        tepal.evaluate(model, leaves, report=tmp_path)
    assert (tmp_path / "species.csv").read_text() == "user data"


def test_report_does_not_replace_user_table_beside_earlier_report(model, leaves, tmp_path):
    tepal.evaluate(model, leaves, report=tmp_path)
    (tmp_path / "suspect-labels.csv").write_text("user data")
    with pytest.raises(tepal.TepalError, match="is not a Tepal report"):
        tepal.evaluate(model, leaves, report=tmp_path)


def test_title_has_date_and_only_private_page_names_model_directory(report_directory):
    modified = date.fromtimestamp((report_directory / "index.html").stat().st_mtime)
    for name, model_name in ("index.html", "model"), ("public.html", "Model of 6 species"):
        expected = f"<title>{model_name}, {modified.day} {modified:%B %Y}: Tepal report</title>"
        assert expected in (report_directory / name).read_text("utf-8")


def test_unsaved_edit_is_not_titled_as_its_original(model_directory, leaves, tmp_path):
    edited_model = tepal.edit(model_directory, remove_species=["star leaf"])
    tepal.evaluate(edited_model, leaves, report=tmp_path)
    assert "<title>Model of 5 species, " in (tmp_path / "index.html").read_text("utf-8")


def test_species_table_search_ignores_accents_and_sorts(report_directory, mobile_page):
    mobile_page.goto((report_directory / "public.html").as_uri())
    names = mobile_page.locator("#species tbody tr:visible td:first-child")
    for query in "creme", "SOTLOK cre\N{COMBINING GRAVE ACCENT}me", "creme x s":
        mobile_page.fill("#search", query)
        assert names.all_text_contents() == ["Crème × Søtløk"]
        assert mobile_page.text_content("#species output") == "1 of 6 species"
    mobile_page.fill("#search", "")
    for index in 0, -1:  # ascending, then descending: 7 photos, as one is labelled clover leaf
        mobile_page.click("#species th:has-text('Training photos')")
        assert names.all_text_contents()[index] == "lobed leaf"


def test_print_layout_clips_nothing_and_keeps_titles_with_content(report_directory, mobile_page):
    mobile_page.set_viewport_size({"width": 690, "height": 200})
    mobile_page.emulate_media(media="print", color_scheme="dark")
    mobile_page.goto((report_directory / "index.html").as_uri())

    def get_styles(selector, name):
        script = "(elements, name) => elements.map(element => getComputedStyle(element)[name])"
        return set(mobile_page.eval_on_selector_all(selector, script, name))

    assert get_styles("article, div:has(> svg), tr", "breakInside") == {"avoid"}
    assert get_styles("h2", "breakAfter") == {"avoid"}
    assert get_styles("h2", "color") == {"rgb(28, 38, 32)"}
    assert get_styles(".gallery", "contentVisibility") == {"visible"}
    is_clipped = "e => e.scrollHeight > e.clientHeight + 1 || e.scrollWidth > e.clientWidth + 1"
    script = f"elements => elements.filter({is_clipped}).length"
    assert mobile_page.eval_on_selector_all(".scroller, .gallery, .subclass div", script) == 0


def test_page_without_pictures_lists_mistakes_and_promises_no_picture(
    report_directory, mobile_page
):
    mobile_page.goto((report_directory / "public.html").as_uri())
    assert mobile_page.locator("img, .cards, .gallery").count() == 0
    assert not re.search("nearest|beside|pictures are", mobile_page.inner_text("main").lower())
    first_row = mobile_page.locator("#mistakes td").all_text_contents()[:2]
    assert first_row == ["clover leaf", "lobed leaf"]
    script = "links => links.filter(link => !document.querySelector(link.hash)).length"
    assert mobile_page.eval_on_selector_all("a[href^='#']", script) == 0


@pytest.mark.parametrize("confused_label", ["star leaf", "round leaf"])
def test_page_names_untested_and_missing_species(
    model, leaves, tmp_path, mobile_page, confused_label
):
    rows = [
        (leaves / "test/star leaf/0.jpg", confused_label),
        (leaves / "test/lance leaf/0.jpg", "Osmunda regalis"),
    ]
    tepal.evaluate(model, write_table(tmp_path / "t.csv", "path species", rows), report=tmp_path)
    mobile_page.goto((tmp_path / "index.html").as_uri())
    text = mobile_page.text_content("main")
    assert "0 of 0" not in text and "none was mistaken" not in text
    assert "5 of the model's species are untested" in text
    assert "lobed leaf" in mobile_page.text_content("#untested")
    assert "Osmunda regalis" in mobile_page.text_content("#omissions")
    assert mobile_page.locator("#species tr:has-text('untested')").count() == 5
    assert "not in the model" in mobile_page.text_content("#species tr:has-text('Osmunda')")
    if confused_label == "round leaf":
        pair_notes = mobile_page.locator(".pair .note").all_text_contents()
        assert pair_notes == ["1 of 1 taken for the other", "Untested"]


def test_caption_describes_mean_line_only_if_it_is_drawn(report_directory, model, leaves, tmp_path):
    tepal.evaluate(model, leaves, report=tmp_path)  # every species has 8 photos
    for directory, has_line in (tmp_path, False), (report_directory, True):
        page = (directory / "index.html").read_text("utf-8")
        chart = page.split("<h2>Accuracy against")[1].split("</svg>")[0]
        assert ("The line" in chart) == ("<polyline" in chart) == has_line


@pytest.mark.parametrize("source_name", ["tables/labels.csv", "link/labels.csv", "tables"])
def test_format_path_gives_each_photo_a_path_that_opens_from_source(tmp_path, source_name):
    (directory := tmp_path / "project/tables").mkdir(parents=True)
    (tmp_path / "link").symlink_to(directory)
    source = tmp_path / source_name if "link" in source_name else directory.parent / source_name
    base = source if source.is_dir() else source.parent
    for site in "north", "south":
        (path := tmp_path / "project" / site / "oak/1.jpg").parent.mkdir(parents=True)
        path.touch()
        for spelling in path, base / ".." / site / "oak/1.jpg":
            assert format_path(spelling, source) == f"../{site}/oak/1.jpg"
            assert (base / format_path(spelling, source)).samefile(path)
