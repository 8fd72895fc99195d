"""The studio loses no work: results, takes and what was deleted by mistake."""

import json
import shutil
import signal
import sys
from pathlib import Path

import pytest

from ..animate import clips
from .harness import PATIENCE_S, eventually, running_studio
from .pages import HIDE, WATCH_DEVICES, download, expect, press, take_sample

STORED = Path(__file__).with_name("stored")


def posed(studio, samples):
    portrait = studio.upload("my face.png", samples["portrait.png"].read_bytes())
    return studio.run("animate", source=portrait, engine="mesh", options={"smile": 1})


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_results_outlast_the_studio_and_only_they(open_tab, samples, tmp_path):
    folder = tmp_path / "results"
    with running_studio(folder) as first:
        job = posed(first, samples)
        result = first.download(job["files"]["animation"])
        first.upload("unused.png", b"never used")
        clip = first.post("api/samples/driving.mp4").json()["id"]
        first.start("animate", source=job["inputs"]["source"]["id"], driving=clip, engine="mesh")
        first.process.send_signal(signal.SIGINT)
        assert first.process.wait(PATIENCE_S) == 130
    (kept,) = folder.iterdir()
    files = [path for path in kept.rglob("*") if path.is_file()]
    assert {path.name for path in files} == {"my face--edited.png", "my face.png", "studio.json"}
    assert folder.stat().st_mode & 0o077 == kept.stat().st_mode & 0o077 == 0

    with running_studio(folder) as second:
        assert second.get("api/jobs").json() == [job]
        page = open_tab(studio=second)
        expect(page.locator("#folder")).to_have_text(str(folder))
        megabytes = sum(path.stat().st_size for path in files) / 1e6
        expect(page.locator("#stored")).to_have_text(f"{megabytes:.1f} MB")
        press(page, "my face.png, posed")
        assert download(page, "Download").path().read_bytes() == result
        assert (
            download(page, "my face.png").path().read_bytes()
            == samples["portrait.png"].read_bytes()
        )


def test_a_result_in_format_1_opens_and_others_are_left_alone(studio):
    """Never write the stored result again."""
    places = [studio.folder / name for name in ("old", "later", "escaping")]
    for place in places:
        shutil.copytree(STORED / "format1", place)
    record = json.loads((places[0] / "studio.json").read_text())
    outside = dict.fromkeys(record["paths"], "../old/studio.json")
    for place, change in zip(places[1:], [{"version": 2}, {"paths": outside}], strict=True):
        other = record | change | {"job": record["job"] | {"id": place.name}}
        (place / "studio.json").write_text(json.dumps(other))
    jobs = {job["id"]: job for job in studio.get("api/jobs").json()}
    assert not jobs.keys() & {"later", "escaping"}
    job = jobs[record["job"]["id"]]
    assert record["job"].items() <= job.items()
    assert studio.download(job["files"]["animation"]) == b"the result\n"
    assert studio.download(job["inputs"]["source"]) == b"the portrait\n"
    studio.delete(f"api/jobs/{job['id']}")
    assert [place.exists() for place in places] == [False, True, True]
    for place in places[1:]:
        shutil.rmtree(place)


def test_a_result_can_be_closed_and_its_deletion_undone(open_tab, studio, samples):
    job, page = posed(studio, samples), open_tab()
    listed, panel = page.get_by_role("button", name="posed"), page.locator("#animate-job")
    listed.click()
    press(page, "Close")
    expect(panel).to_be_hidden()
    listed.click()
    press(page, "Delete")
    expect(listed).to_be_hidden()
    press(page, "Undo")
    assert download(page, "Download").path().read_bytes().startswith(b"\x89PNG")

    page.clock.install()
    press(page, "Delete")
    assert studio.get(f"api/jobs/{job['id']}").ok
    page.clock.fast_forward(20_000)
    expect(page.locator("#stored")).to_have_text("no space")
    assert not list(studio.folder.glob("[!.]*"))


def recording(open_tab, studio):
    """A page that has recorded some frames with camera and microphone, and goes on recording."""
    page = open_tab()
    page.evaluate(WATCH_DEVICES)
    page.get_by_label("Webcam").check()
    take_sample(page, "#portrait")
    page.get_by_label("Record the microphone").check()
    press(page, "Start camera")
    press(page, "Record")
    expect(page.locator("#record")).to_have_text("Finish")
    eventually(lambda: any(path.stat().st_size > 80_000 for path in studio.folder.rglob("*.take")))
    return page


@pytest.mark.parametrize("leaving", ["reload", "view", "tab", "failed render"])
def test_a_take_is_kept_and_the_camera_goes_off(open_tab, studio, leaving):
    page = recording(open_tab, studio)
    if leaving == "reload":
        page.reload()
    elif leaving == "view":
        page.get_by_role("link", name="Segment").click()
    elif leaving == "tab":
        page.evaluate(HIDE)
    else:
        page.route("**/api/animate", lambda route: route.abort())
        press(page, "Finish")
        expect(page.locator("#motion-error")).to_contain_text("does not answer")
    (take,) = eventually(lambda: page.wait_for_timeout(1) or studio.get("api/jobs").json())
    assert take["kind"] == "take"
    if leaving != "reload":
        assert page.evaluate("tracks.map((track) => track.readyState)") == ["ended", "ended"]
        return

    page.evaluate("dispatchEvent(new Event('focus'))")
    page.get_by_role("button", name="take-").click()
    page.wait_for_function("() => document.querySelector('.pair video').duration < Infinity")
    frames = clips.read(download(page, "Download").path()).images
    assert len(frames) >= 3 and frames[0].shape == (288, 352, 3)
    press(page, "Use as the clip")
    page.get_by_label("Length, seconds").fill("0.3")
    page.locator("#render").click()
    expect(page.locator("#animate-job")).to_have_attribute("data-state", "done")
    named = ["portrait.png", take["files"]["take"]["name"]]  # The user never had either file.
    expect(page.locator("#animate-job code")).to_contain_text(f"animate {' '.join(named)} ")
    assert [download(page, name).suggested_filename for name in named] == named
