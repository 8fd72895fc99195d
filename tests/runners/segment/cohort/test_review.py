"""The review page in a real browser, opened from disk and served."""

import csv
import io
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from voxwarp.runners import Segmenter
from voxwarp.runners.segment import rebuild_tables
from voxwarp.runners.segment.cohort import outliers
from voxwarp.runners.segment.cohort.review.page import page as page_bytes

from ...browser import chromium
from ...studio.harness import COMMAND, Client, eventually
from .. import phantoms, releases
from .made_up import people
from .test_cohort import table_rows

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=60_000)

LOCAL = ("file:", "data:", "blob:", "http://127.0.0.1:")
ODD = "z#1 & 'ü'%20$x" + "<img src=x onerror=alert(1)>" * (sys.platform != "win32")


def head(size=1.0, bright=1.0, codes="RAS"):
    """A ball of "mid", with one of "bright" to the patient's right, front and top."""
    made = phantoms.image(np.zeros((40, 44, 36), np.int16), (2, 2, 2), codes)
    ras = (np.indices(made.shape).T - np.divide(made.shape, 2)) @ made.affine[:3, :3].T / size
    values = np.where(np.linalg.norm(ras, axis=-1) < 30, 450, 50)
    values[np.linalg.norm(ras - 10, axis=-1) < 9 * bright] = 800
    return phantoms.image(values.T.astype(np.int16), (2, 2, 2), codes)


@pytest.fixture(scope="module")
def cohort(tmp_path_factory, bands):
    folder = tmp_path_factory.mktemp("review")
    for index, codes in enumerate(["RAS", "LPS", "PIL", "RAS", "RAS", "RAS"]):
        phantoms.saved(folder / f"in/s{index}.nii", head(1 + index / 100, codes=codes))
    phantoms.saved(folder / f"in/{ODD}.nii", head(bright=0.4))
    (folder / "in/empty.nii").touch()
    return Segmenter(bands).segment_many(folder / "in", folder / "out")


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """It must raise no error, and ask for nothing but files and loopback."""
    faults = []
    with browser.new_context(viewport={"width": 1400, "height": 850}) as context:
        page = context.new_page()
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
        page.on(
            "request",
            lambda r: r.url.startswith(LOCAL) or faults.append(r.url),
        )
        yield page
    assert faults == []


def settle(page):
    """Waits until the page has opened the browser's storage, by a timer that runs after its own."""
    page.evaluate("new Promise((done) => setTimeout(done, 300))")


def listed(page):
    return page.locator(".row .name").all_text_contents()


def choose(page, name):
    page.locator(".row").filter(has=page.get_by_text(name, exact=True)).click()
    expect(page.locator("#name")).to_have_text(name)
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")


def pictures(page):
    shots = (canvas.screenshot() for canvas in page.locator("canvas").all())
    return [
        np.asarray(Image.open(io.BytesIO(shot)).convert("RGB"), int)[30:-30, 30:-30]
        for shot in shots
    ]


def coloured(picture):
    return np.ptp(picture, axis=-1) > 30


def test_the_list_and_the_notes(page, cohort):
    page.goto(cohort.page.as_uri())
    assert listed(page)[:2] == ["empty", ODD] and list(cohort.outliers) == [ODD]
    expect(page.locator("#notes")).to_contain_text("is empty")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#notes")).to_contain_text("bright is")
    expect(page.locator("tr.unusual")).to_contain_text("1 of 7")
    page.select_option("#status", "ok")
    page.select_option("#measure", "Mid")
    page.select_option("#order", "falling")
    assert listed(page) == [f"s{index}" for index in range(5, -1, -1)]
    page.fill("#least", str(cohort.volumes["s3"]["mid"] - 0.01))
    assert listed(page) == ["s5", "s4", "s3"]


def test_every_scan_is_shown_the_same_way_round(page, cohort):
    page.goto(cohort.page.as_uri())
    choose(page, "s0")
    page.locator("#measures tr", has_text="bright").click()
    page.get_by_role("button", name="No overlay").click()
    assert page.locator("figure b").all_text_contents() == list("RLAPRLSIAPSI")
    levels = page.locator("figcaption span").all_text_contents()
    assert all(int(text.split()[1].split("/")[0]) > 11 for text in levels)
    for name in ("s0", "s1", "s2"):
        choose(page, name)
        for picture in pictures(page):
            bright, ball = (np.argwhere(picture[..., 0] > least).mean(0) for least in (230, 100))
            assert (bright < ball - 15).all()  # right, front and top are all at the left and top


def test_overlays_zoom_and_steps(page, cohort):
    page.goto(cohort.page.as_uri())
    choose(page, "s0")
    areas = []
    for _ in range(3):
        areas.append(coloured(pictures(page)[0]).sum())
        page.keyboard.press("o")
    assert areas[0] > 5 * areas[1] > 0 == areas[2]
    page.keyboard.press("+")
    assert coloured(pictures(page)[0]).sum() > 1.3 * areas[0]
    for key in ("0", *["ArrowRight"] * 8, "v", "ArrowLeft"):
        page.keyboard.press(key)
    choose(page, "s1")
    expect(page.locator("figcaption span")).to_have_text(
        ["axial 18/19", "coronal 9/19", "sagittal 10/19"]
    )
    assert coloured(pictures(page)[0]).sum() < 0.5 * areas[0]


def test_ratings_survive_a_reload_and_are_exported(page, cohort, bands):
    page.goto(cohort.page.as_uri())
    settle(page)
    note = '=1+1, "puff"'
    for key in ("f", "Enter", "u", "n"):
        page.keyboard.press(key)
    page.keyboard.type(note)
    for key in ("Enter", "Enter", "p"):
        page.keyboard.press(key)
    third = listed(page)[2]
    page.reload()
    settle(page)
    assert page.locator(".row .rating").all_text_contents()[:4] == ["fail", "unsure", "pass", ""]
    with page.expect_download() as download:
        page.click("#export")
    with download.value.path().open(newline="", encoding="utf-8-sig") as file:
        rows = {row["scan"]: (row["rating"], row["note"]) for row in csv.DictReader(file)}
    assert len(rows) == 8 and rows[ODD] == ("unsure", f"'{note}") and rows[third] == ("pass", "")
    folder = cohort.page.parents[1]
    phantoms.saved(folder / f"in/{ODD}.nii", head(bright=0.3))
    Segmenter(bands).segment_many(folder / "in", folder / "out")
    page.reload()
    settle(page)
    choose(page, ODD)
    expect(page.locator("#caution")).to_contain_text("Rated unsure before")
    expect(page.locator("#rated")).to_have_text("2 of 8 rated")


def test_a_result_without_slices_shows_its_preview_until_they_are_added(page, cohort, bands):
    folder = cohort.page.parents[1]
    before = {path: path.read_bytes() for path in folder.glob("out/review/*")}
    shutil.rmtree(folder / "out/review")
    Segmenter(bands).segment_many(folder / "in/s0.nii", folder / "out")
    page.goto(cohort.page.as_uri())
    choose(page, "s1")
    expect(page.locator("#preview img")).to_have_js_property("naturalWidth", 1200)
    expect(page.locator("#viewer")).to_be_hidden()
    assert len(Segmenter(bands).segment_many(folder / "in", folder / "out").kept) == 7
    assert {path: path.read_bytes() for path in folder.glob("out/review/*")} == before


def test_a_double_click_and_a_note_are_of_the_scan_that_is_shown(page, cohort):
    page.goto(cohort.page.as_uri())
    settle(page)
    choose(page, "s2")
    page.get_by_role("button", name="Pass").dblclick()
    page.keyboard.press("n")
    page.keyboard.type("fine")
    expect(page.locator("#name")).to_have_text("s2")
    expect(page.locator("#rated")).to_have_text("1 of 8 rated")
    page.fill("#structure", "BRI")
    expect(page.locator("#measures td:nth-child(-n+2)")).to_have_text(
        ["Bright", f"{cohort.volumes['s2']['bright']:.2f}ml"]
    )
    page.select_option("#measure", "Bright")
    rows = page.locator(".row").all_text_contents()
    page.goto(cohort.table.with_name("s0_bands_preview.png").as_uri())
    page.go_back()
    expect(page.locator("#measure")).to_have_value("Bright")
    expect(page.locator(".row")).to_have_text(rows)
    expect(page.locator("#note")).to_have_value("fine")


def test_a_browsers_ratings_and_the_slices_of_release_0_2_0_still_open(page, tmp_path):
    stored = releases.unpacked("0.2.0", tmp_path)
    folder = shutil.move(stored / "bids/derivatives/voxwarp", stored / "alone")
    shutil.rmtree(stored / "bids")
    page.goto(rebuild_tables(folder)["page"].as_uri())
    settle(page)
    entries = json.loads((stored / "ratings/local_storage.json").read_text())
    page.evaluate("entries => Object.assign(localStorage, entries) && 0", entries)
    page.reload()
    settle(page)
    choose(page, "sub-02/anat/sub-02_T1w")
    assert page.locator(".row .rating").all_text_contents() == ["pass", "fail", ""]
    expect(page.locator("#note")).to_have_value("=too small")
    assert coloured(pictures(page)[0]).any()


def test_a_served_page_saves_into_the_folder_and_its_tabs_agree(page, tmp_path, bands):
    phantoms.saved(tmp_path / "in/a.nii", head())
    (tmp_path / "in/b.nii").touch()
    Segmenter(bands).segment_many(tmp_path / "in", out := tmp_path / "out")
    (out / "private.txt").write_text("mine")
    command = [*COMMAND, "review", out, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            client, other = Client(process, tmp_path), page.context.new_page()
            for tab in (other, page):
                tab.goto(client.link)
            page.keyboard.press("f")
            for tab in (other, page):
                choose(tab, "a")
            assert coloured(pictures(page)[0]).any()
            page.keyboard.press("p")
            page.fill("#note", "first")
            expect(other.locator("#note")).to_have_value("first")
            # A tab that has not heard of the first note adds its own.
            route = "api/ratings/" + page.url.partition("#")[2]
            assert client.patch(route, json={"note": "2nd", "was": ""}).json()["rating"] == "pass"
            assert "first; 2nd" in (out / "ratings.json").read_text()
            eventually(lambda: table_rows(out)[0]["note"] == "first; 2nd")
            assert [row["rating"] for row in table_rows(out)] == ["pass", "fail"]
            assert client.patch(route, json={"rating": "good"}).status_code == 422
            assert client.get("files/a_bands.nii.gz").ok
            assert client.get("files/private.txt").status_code == 404
            assert client.get("api/ratings", headers={"Authorization": ""}).status_code == 401
            phantoms.saved(tmp_path / "in/b.nii", head())
            Segmenter(bands).segment_many(tmp_path / "in", out)
            page.reload()  # The failed scan's rating is not one of its new labels.
            expect(page.locator("#rated")).to_have_text("1 of 2 rated")
            client.patch(route, json={"rating": "unsure"})
        finally:
            process.terminate()
    assert table_rows(out)[0]["rating"] == "unsure" or sys.platform == "win32"  # which kills it


def test_a_region_is_found_and_shown_on_a_phone(page, tmp_path):
    rows = people(1, structures=97, names=[*map(str, range(96)), "ctx-lh-precentral"])
    page_file = tmp_path / "index.html"
    page_file.write_bytes(page_bytes("results", "id", rows, outliers.like_scans(rows)))
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(page_file.as_uri())
    page.fill("#structure", "left precentral")
    expect(page.locator("#measures td:first-child")).to_have_text(["ctx-lh-precentral"])
    assert page.locator("#details").evaluate("table => table.scrollWidth <= table.clientWidth")


def test_a_phone_shows_one_plane_and_the_chosen_structure(page, cohort):
    page.set_viewport_size({"width": 360, "height": 400})
    page.goto(cohort.page.as_uri())
    choose(page, "s0")
    page.get_by_role("button", name="Next plane").click()
    expect(page.locator("figcaption:visible")).to_have_text(["coronal 10/19"])
    page.locator("#measures tr").last.evaluate("row => (row.scrollIntoView(), row.click())")
    expect(page.locator("#viewer")).to_be_in_viewport(ratio=0.9)


def test_two_thousand_scans_make_no_larger_a_document(page, tmp_path):
    rows = people(2000)
    (tmp_path / "index.html").write_bytes(
        page_bytes("results", "id", rows, outliers.like_scans(rows))
    )
    page.goto((tmp_path / "index.html").as_uri())
    page.select_option("#order", "falling")
    # A page that is still loading may scroll back to its current scan, so scroll at every look.
    page.wait_for_function(
        """name => {
            document.getElementById("list").scrollTop = 0;
            return document.querySelector(".row .name")?.textContent === name;
        }""",
        arg=max(rows, key=lambda r: r.about.quality).name,
    )
    assert page.locator("*").count() < 1000
    colours = page.locator(".swatch").evaluate_all("all => all.map(i => i.style.backgroundColor)")
    white, twin = (np.array(colour[4:-1].split(","), int) for colour in colours[3:5])
    assert np.ptp(white) > 100 and np.abs(white - twin).max() > 100
