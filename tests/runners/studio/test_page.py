"""The page, in a real browser."""

import csv
import io
import json
import re
import shutil

import nibabel
import numpy as np
import pytest

from ..animate import clips
from .harness import eventually
from .pages import download, drop, expect, fits_a_phone, picture, press, take_sample

ODD = "<img src=x onerror=alert(1)>.png"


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
    assert page.get_by_role("slider").count() == 12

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
    expect(page.get_by_label("Face 2")).to_be_in_viewport()  # though a result is open
    assert page.locator(".pair img").last.bounding_box()["width"] > 600
    assert fits_a_phone(page)


def test_a_limit_is_told_while_it_is_passed_and_sliders_fill_from_rest(open_tab):
    page, warnings = open_tab(), "#preview-warnings"
    take_sample(page, "#portrait")
    yaw = page.get_by_label("Yaw")
    for key, asked, fill in [
        ("End", 30, [0.5, 1]),
        ("Delete", 0, [0.5] * 2),
        ("Home", -30, [0, 0.5]),
    ]:
        yaw.press(key)
        expect(page.locator("#preview-command")).to_contain_text(f"--yaw {asked} ")
        said = page.locator(warnings).inner_text()
        assert said.endswith(f"of yaw, not {asked}°") if asked else not said
        ends = "e => ['--from', '--to'].map((end) => Number(e.style.getPropertyValue(end)))"
        assert yaw.evaluate(ends) == fill


def test_a_download_shows_and_holds_up_no_other_engine(open_tab):
    page, held = open_tab(), []
    take_sample(page, "#portrait")
    busy = [{"stage": "downloading w.pth", "done": 1, "total": 4, "seconds_left": 120}]
    page.route("**/api/activity", lambda route: route.fulfill(json=busy))

    def hold_liveportrait(route):
        slow = route.request.post_data_json["engine"] == "liveportrait"
        held.append(route) if slow else route.continue_()

    page.route("**/api/pose", hold_liveportrait)
    page.get_by_label("Engine").select_option("liveportrait")
    expect(page.locator("#activity")).to_have_text("Downloading w.pth 25 %, about 2 min left")
    page.get_by_label("Engine").select_option("mesh")
    page.get_by_label("Roll").press("End")
    expect(page.locator("#preview-command")).to_contain_text("--engine mesh --roll 30")
    expect(page.locator("#activity")).to_be_hidden()
    assert len(held) == 1


def test_files_are_dropped_anywhere_and_a_double_click_starts_one_job(open_tab, studio, samples):
    page = open_tab()
    drop(page, "header", "me.png", samples["portrait.png"].read_bytes(), "image/png")
    expect(page.locator("#portrait .name")).to_have_text("me.png")
    drop(page, "footer", "you.mp4", samples["driving.mp4"].read_bytes(), "video/mp4")
    expect(page.locator("#clip .name")).to_have_text("you.mp4")
    page.get_by_label("Start, seconds").fill("99")
    page.locator("#render").dblclick(delay=60)
    expect(page.locator("#animate-job .error")).to_contain_text("within “Start” and “Length”")
    assert len(studio.get("api/jobs").json()) == 1
    assert download(page, "you.mp4").path().read_bytes() == samples["driving.mp4"].read_bytes()


def test_a_preview_that_arrives_during_a_click_leaves_the_button_under_the_pointer(
    open_tab, samples, tmp_path
):
    page, held = open_tab(), []
    take_sample(page, "#portrait")
    clips.write_sound(sound := tmp_path / "sound.wav", 0.2, 0.1)
    page.route("**/api/files/**", lambda route: held.append(route))
    for file, media_type, zone, preview in [
        (samples["driving.mp4"], "video/mp4", "#clip", "#clip img"),
        (sound, "audio/wav", "#voice", "#voice-player"),
    ]:
        drop(page, "footer", file.name, file.read_bytes(), media_type)
        expect(page.locator(f"{zone} .name")).to_have_text(file.name)
        before = page.locator("#render").bounding_box()
        eventually(lambda: page.wait_for_timeout(1) or held)  # Routes are heard only in a call.
        held.pop().continue_()
        page.wait_for_function(
            "(e) => !e.hidden && (e.naturalWidth || e.duration)",
            arg=page.locator(preview).element_handle(),
        )
        assert page.locator("#render").bounding_box() == before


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
    expect(later.locator("#animate-jobs")).to_contain_text("portrait.png by driving.mp4")


def test_the_webcam_drives_the_portrait_and_is_recorded(open_tab):
    page, said = open_tab(), []
    page.on("websocket", lambda s: "live" in s.url and s.on("framesent", lambda d: said.append(d)))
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
    expect(page.get_by_text("not a medical device")).to_be_in_viewport()
    drop(page, "#scan", "cut.nii", b"no scan")
    expect(page.locator("#segment-job .error")).to_contain_text("cut.nii: ")
    take_sample(page, "#scan")
    expect(page.locator(".viewer canvas")).to_have_count(3)
    page.reload()
    expect(page.locator("[name=model]")).to_contain_text("auto, which chose brain")
    table = download(page, "Volumes, CSV").path().read_text()
    rows = [[r["name"], f"{float(r['ml']):.2f}"] for r in csv.DictReader(io.StringIO(table))]
    assert page.locator("tbody:visible td").all_text_contents() == [
        cell for row in rows for cell in row
    ]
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
    for key in ("v", "PageUp"):
        page.locator(".viewer").press(key)
    expect(page.locator(".viewer figcaption:visible")).to_have_text(re.compile("coronal 41/61"))
    assert page.locator(".viewer").bounding_box()["height"] < 400
    page.locator("tbody input").first.press("ArrowDown")
    expect(page.locator("tbody input").nth(1)).to_be_checked()
    page.get_by_label("Find a structure").fill("Hippo left")
    expect(page.locator("tbody label:visible")).to_have_text(["left_hippocampus"])

    page.locator("[name=model]").select_option("deepbet")
    page.route("**/api/segment", lambda route: route.abort())
    with page.expect_request("**/api/segment") as asked:
        page.locator("#run-segment").click()
    assert asked.value.post_data_json["model"] == "deepbet"
    expect(page.locator("#segment-error")).to_contain_text("The studio does not answer")


def test_series_are_told_apart_and_the_shown_scan_is_the_one_that_runs(open_tab, samples, tmp_path):
    pytest.importorskip("SimpleITK")
    from ..segment.files import series

    values = np.asarray(nibabel.load(samples["scan.nii.gz"]).dataobj)[::-3, ::-3, 120:30:-3]
    place = {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "PixelSpacing": [3, 3]}
    series.save(tmp_path / "disc/a", series.slices(values.astype(np.int16), (0, 0, -3), **place))
    series.save(tmp_path / "disc/b", series.slices(series=2))
    shutil.make_archive(tmp_path / "disc", "zip", tmp_path / "disc")
    page = open_tab("segment")
    drop(page, "header", "disc.zip", (tmp_path / "disc.zip").read_bytes())
    expect(page.locator("#segment-job .error")).to_contain_text("one under “DICOM series”")
    page.get_by_label("DICOM series").fill("1")
    page.get_by_label("DICOM series").press("Enter")
    expect(page.locator("#segment-job .top h3")).to_have_text("disc.zip · series 1 · brain")
    expect(page.locator("#segment-job .warning").first).to_be_in_viewport()  # The brain is cut off.

    drop(page, "header", "other.nii", b"no scan")
    expect(page.locator("#segment-job .error")).to_contain_text("other.nii: ")
    press(page, "disc.zip · series 1 · brain")
    expect(page.locator("#scan .name")).to_have_text("disc.zip")
    page.route("**/api/segment", lambda route: route.abort())
    with page.expect_request("**/api/segment") as asked:
        press(page, "Segment")
    named = page.locator("#segment-job .command a").get_attribute("href")
    assert named.endswith(asked.value.post_data_json["scan"])
    assert asked.value.post_data_json["series"] == "1"
