"""The page's voice, idle motion and background. The command that it shows is the reference."""

import io

import numpy as np
import pytest
from PIL import Image

from ..animate import clips
from .harness import eventually
from .pages import (
    HIDE,
    WATCH_DEVICES,
    download,
    drop,
    expect,
    fits_a_phone,
    picture,
    press,
    run_as_shown,
)

BLUE = (20, 40, 220)


def as_png(image):
    image.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


@pytest.fixture(scope="module")
def head(samples):
    return Image.open(samples["portrait.png"]).convert("RGB").crop((105, 10, 345, 250))


@pytest.fixture
def page(open_tab, head):
    page = open_tab()
    page.evaluate(WATCH_DEVICES)
    drop(page, "header", "me.png", as_png(head), "image/png")
    expect(page.locator("#portrait .name")).to_have_text("me.png")
    return page


def test_a_dropped_voice_speaks_and_a_clips_sound_dubs(page, head, voice_files, shell, tmp_path):
    clips.write_sound(sound := tmp_path / "sound.wav", 0.2, 0.1)
    drop(page, "footer", "my voice.wav", sound.read_bytes(), "audio/wav")
    expect(page.get_by_label("Voice", exact=True)).to_be_checked()
    expect(page.locator("#voice-player")).to_have_js_property("duration", 0.2)
    page.get_by_label("Variation").fill("3")
    page.get_by_label("Format").select_option("WebM")
    press(page, "Animate")
    saved = clips.read(download(page, "Download").path())
    expect(page.locator(".pair video")).to_have_js_property("muted", False)
    expect(page.locator("#animate-job code")).to_contain_text("--seed 3")
    assert np.array_equal(saved.images, clips.read(run_as_shown(page, shell)).images)
    assert len(saved.images) == 5 and saved.beep_at == pytest.approx(0.1, abs=0.02)
    assert fits_a_phone(page)

    film = clips.write(tmp_path / "film.mp4", [np.asarray(head)] * 3)
    drop(page, "#portrait", "film.mp4", film.read_bytes(), "video/mp4")
    expect(page.get_by_text("so it is dubbed")).to_be_visible()
    expect(page.get_by_label("Background")).to_be_hidden()
    page.get_by_label("Idle").check()
    press(page, "Animate")
    expect(page.locator("#animate-job .error")).to_contain_text("and “Idle” needs a still")
    drop(page, "#clip", "talk.webm", (tmp_path / "me--my voice.webm").read_bytes(), "video/webm")
    press(page, "Use only its sound")
    expect(page.locator("#voice .name")).to_have_text("talk.webm")
    press(page, "Animate")
    expect(page.locator("#animate-job code")).to_contain_text("film.mp4 talk.webm --voice")
    dubbed = clips.read(download(page, "Download").path())
    assert float(dubbed.end) == pytest.approx(0.2, abs=0.05) and dubbed.sound_codec == "opus"


def test_a_recorded_voice_is_kept_and_never_out_of_sight(page, studio, voice_files):
    def record():
        page.get_by_label("Voice", exact=True).check()
        press(page, "Record with the microphone")
        expect(page.locator("#listening")).to_be_in_viewport()
        eventually(lambda: page.locator("#loudness").evaluate("meter => meter.value > -60"))
        page.wait_for_timeout(300)

    def takes():
        return [job for job in studio.get("api/jobs").json() if job["kind"] == "take"]

    record()
    page.get_by_label("Length, seconds").fill("0.1")
    press(page, "Finish")
    assert clips.read(download(page, "Download").path()).sound_codec == "aac"
    expect(page.locator("#voice .name")).to_have_text(takes()[0]["files"]["take"]["name"])

    for leave in (page.get_by_label("Idle").check, lambda: page.evaluate(HIDE)):
        record()
        leave()
        expect(page.get_by_role("button", name="Use as the voice")).to_be_visible()
        assert set(page.evaluate("tracks.map((track) => track.readyState)")) == {"ended"}
    assert len(takes()) == 3
    page.wait_for_function("() => document.querySelector('.job audio').duration < Infinity")
    assert download(page, "Download").suggested_filename.startswith("voice-")


def test_idle_motion_before_a_colour_a_picture_and_nothing(page, shell):
    def corner():
        return tuple(picture(page)[2, 2, :3].tolist())

    background, command = page.get_by_label("Background"), page.locator("#preview-command")
    background.select_option("A colour")
    page.get_by_label("Colour", exact=True).fill("#ff0000")
    expect(command).to_contain_text("--background '#ff0000'")
    assert corner() == pytest.approx((255, 0, 0), abs=6)

    background.select_option("A picture")
    drop(page, "#backdrop", "notes.png", b"no picture")
    expect(page.locator("#backdrop .error")).to_contain_text("notes.png: ")
    drop(page, "header", "me.png", as_png(Image.new("RGB", (8, 8), BLUE)), "image/png")
    expect(command).to_contain_text("--background background-me.png")  # It is a namesake.
    assert corner() == pytest.approx(BLUE, abs=6)
    page.reload()
    press(page, "Save")
    saved = clips.picture(download(page, "Download").path())
    assert tuple(saved[2, 2]) == BLUE
    assert np.array_equal(saved, clips.picture(run_as_shown(page, shell)))

    page.get_by_label("Idle").check()
    background.select_option("None, transparent")
    eventually(lambda: corner() == (0x99, 0x99, 0x99))  # the first of the checks
    page.get_by_label("Loop, seconds").fill("0.2")
    press(page, "Animate")
    expect(page.locator("#animate-job h3")).to_have_text("me.png, idle")
    result = download(page, "Download")
    assert result.suggested_filename == "me--idle.webm"
    assert len(clips.read(result.path()).images) == 5
    alpha = """async (video) => {
      await video.play();
      const context = new OffscreenCanvas(240, 240).getContext("2d");
      context.drawImage(video, 0, 0);
      return [2, 120].map((at) => context.getImageData(at, at, 1, 1).data[3]);
    }"""
    assert page.locator(".pair video").evaluate(alpha) == pytest.approx([0, 255], abs=3)
    expect(page.locator("#animate-job code")).to_have_text(
        "animate me.png --idle 0.2 --background none -o me--idle.webm"
    )
