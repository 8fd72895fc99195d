"""The page, in a real browser."""

import base64
import csv
import io
import json
import re

import numpy as np
import pytest

from ..animate import clips
from ..browser import chromium
from .harness import PATIENCE_S, write_camera

expect = pytest.importorskip("playwright.sync_api").expect

ODD = "<img src=x onerror=alert(1)>.png"
_DROP = """(zone, [name, data]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))], name));
  zone.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


@pytest.fixture(scope="module")
def browser(samples, tmp_path_factory):
    path = tmp_path_factory.mktemp("camera") / "camera.y4m"
    expect.set_options(timeout=1000 * PATIENCE_S)
    with chromium(write_camera(path, samples["driving.mp4"], (352, 288), 70, 10)) as launched:
        yield launched


@pytest.fixture
def open_tab(browser, studio):
    """No tab may raise an error, break its own content policy, or ask another host."""
    faults = []

    def opened(view="animate"):
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
        page.on("console", lambda m: "Security Policy" in m.text and faults.append(m.text))
        page.on(
            "request", lambda r: r.url.startswith((studio.address, "data:")) or faults.append(r)
        )
        page.goto(f"{studio.link}#{view}")
        expect(page.locator("body")).to_have_attribute("aria-busy", "false")
        return page

    with browser.new_context(viewport={"width": 1100, "height": 700}) as context:
        context.set_default_timeout(1000 * PATIENCE_S)
        yield opened
    assert faults == []


def drop(page, zone, name, content):
    page.locator(zone).evaluate(_DROP, [name, base64.b64encode(content).decode()])


def take_sample(page, zone):
    page.locator(zone).get_by_text("Use the sample").press("Enter")
    expect(page.locator(zone)).to_have_attribute("aria-busy", "false")


def picture(page, canvas="#picture"):
    address = page.locator(canvas).first.evaluate("canvas => canvas.toDataURL()")
    return clips.picture(io.BytesIO(base64.b64decode(address.split(",")[1])))


def download(page, text):
    with page.expect_download() as started:
        page.get_by_role("link", name=text).click()
    return started.value


def fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 700})
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_only_the_printed_address_lets_a_browser_in(browser, studio, tmp_path):
    with browser.new_context() as context:
        page = context.new_page()
        assert page.goto(studio.address).status == 401
        expect(page.get_by_text("open the whole address")).to_be_visible()
        # The command opens a browser through a file like this.
        leading = f'<meta http-equiv="refresh" content="0;url={studio.link}">'
        (tmp_path / "open.html").write_text(leading)
        page.goto((tmp_path / "open.html").as_uri())
        expect(page.locator("body")).to_have_attribute("aria-busy", "false")
        assert page.url == studio.address and page.evaluate("document.cookie") == ""
        assert context.new_page().goto(f"{studio.address}api/jobs").ok


def test_sliders_move_the_chosen_face(open_tab, pair):
    page = open_tab()
    expect(page.get_by_text("only people who have agreed")).to_be_visible()
    drop(page, "#portrait", ODD, b"no picture")
    line = f"{ODD}: is damaged or cut short: not one frame could be read"
    expect(page.locator("#portrait .error")).to_have_text(line)
    drop(page, "#portrait", ODD, pair.read_bytes())
    expect(page.get_by_label("Face 2")).to_have_attribute("aria-pressed", "true")
    expect(page.locator("#portrait .error")).to_be_hidden()
    assert page.get_by_role("slider").count() == 11

    page.get_by_label("Face 1").press("Enter")
    expect(page.locator("#preview-command")).to_contain_text("--face 1 --yaw 0")
    before = picture(page)
    page.get_by_label("Roll").press("End")
    expect(page.locator("#preview-command")).to_contain_text(f"'{ODD}' --face 1 --roll 30")
    change = np.abs(picture(page).astype(int) - before)
    assert change[:, :200].mean() > 3 and change[:, 272:].max() == 0

    page.reload()
    expect(page.locator("#preview-command")).to_contain_text("--face 1 --roll 30")
    page.get_by_role("button", name="Save").press("Enter")
    saved = clips.picture(download(page, "Download").path())
    assert clips.distance(saved, picture(page)) < 3 < clips.distance(saved, before)
    assert fits_a_phone(page)


def test_a_clip_is_rendered_and_outlasts_a_reload_and_another_tab(open_tab):
    page, other = open_tab(), open_tab()
    for tab in (page, other):
        tab.get_by_label("Clip", exact=True).check()
        take_sample(tab, "#portrait")
        take_sample(tab, "#clip")
    page.get_by_label("Start, seconds").fill("1")
    page.get_by_label("Length, seconds").fill("0.3")
    page.get_by_label("Format").select_option("WebM")  # not every Chromium plays H.264
    for tab in (page, other):
        tab.locator("#render").click()
    expect(other.locator("#animate-job .status")).to_contain_text(re.compile(r"%, about .* left"))
    other.get_by_role("button", name="Cancel").click()
    expect(other.locator("#animate-job")).to_be_hidden()
    other.close()

    page.reload()
    expect(page.locator("#animate-job code")).to_contain_text("--start 1 --duration 0.3 -o")
    driver, result = page.locator(".pair video").first, page.locator(".pair video").last
    expect(result).to_have_js_property("videoWidth", 512)
    result.evaluate("video => { video.pause(); video.currentTime = 0.25 }")
    expect(driver).to_have_js_property("currentTime", 1.25)
    saved = download(page, "Download")
    assert saved.suggested_filename == "portrait--driving.webm"
    assert len(clips.read(saved.path()).images) == 9

    later = open_tab()
    expect(later.locator("#animate-job")).to_be_hidden()
    later.get_by_role("button", name="from other tabs").click()
    expect(later.locator("#animate-jobs")).to_contain_text("portrait.png by driving.mp4")


def test_the_webcam_drives_the_portrait_and_is_recorded(open_tab):
    page, said = open_tab(), []
    page.on("websocket", lambda socket: socket.on("framesent", lambda data: said.append(data)))
    page.get_by_label("Webcam").check()
    take_sample(page, "#portrait")
    page.get_by_role("button", name="Start camera").click()
    expect(page.locator("#live-status")).to_have_text(re.compile(r"frames a second · \d+ ms$"))
    first = picture(page)
    page.get_by_role("button", name="Set neutral face").click()
    page.get_by_label("Record the microphone").check()
    page.get_by_role("button", name="Record").click()
    expect(page.get_by_role("button", name="Finish")).to_be_visible()
    wanted = len(said) + 6
    while len(said) < wanted:
        expect(page.locator("#camera")).to_be_visible()
        page.wait_for_timeout(100)
    assert clips.changed(picture(page), first).any() and said.count("neutral") == 2
    page.get_by_role("button", name="Finish").click()
    expect(page.locator("#camera")).to_be_hidden()
    recorded = clips.read(download(page, "Download").path())
    assert len(recorded.images) >= 3 and recorded.images[0].shape == (512, 512, 3)


def test_a_scan_is_labelled_and_shown(open_tab):
    page = open_tab("segment")
    expect(page.get_by_text("not a medical device")).to_be_visible()
    drop(page, "#scan", "cut.nii", b"no scan")
    expect(page.locator("#segment-job .error")).to_contain_text("cut.nii: ")
    take_sample(page, "#scan")
    expect(page.locator(".viewer canvas")).to_have_count(3)
    page.reload()
    expect(page.locator("[name=model]")).to_contain_text("auto, which chose brain")
    table = download(page, "Volumes, CSV").path().read_text()
    rows = [[r["name"], f"{float(r['ml']):.2f}"] for r in csv.DictReader(io.StringIO(table))]
    assert page.locator("tbody td").all_text_contents() == [cell for row in rows for cell in row]
    record = json.loads(download(page, "Record, JSON").path().read_bytes())
    findings = page.locator(".findings").inner_text()
    for key in record.keys() & {"contrast", "quality", "intracranial_absent"}:
        assert (f"{record[key]:.2f}" if key == "quality" else record[key]) in findings

    def coloured():
        return (np.ptp(picture(page, ".viewer canvas"), axis=2) > 30).mean()

    assert coloured() > 0.1
    for key in ("ArrowRight", "o", "o"):
        page.locator(".viewer").press(key)
    expect(page.locator(".viewer figcaption").first).to_contain_text("axial 32/61")
    assert coloured() == 0
    assert fits_a_phone(page)

    page.locator("[name=model]").select_option("deepbet")
    page.route("**/api/segment", lambda route: route.abort())
    with page.expect_request("**/api/segment") as asked:
        page.locator("#run-segment").click()
    assert asked.value.post_data_json["model"] == "deepbet"
    expect(page.locator("#segment-error")).to_contain_text("The studio does not answer")
