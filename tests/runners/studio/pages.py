"""Steps for the tests of the page."""

import base64
import io
import shlex
from pathlib import Path

import pytest

from ..animate import clips
from .harness import PATIENCE_S

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=1000 * PATIENCE_S)

_DROP = """(zone, [name, type, data]) => {
  const dataTransfer = new DataTransfer();
  const bytes = Uint8Array.from(atob(data), (c) => c.charCodeAt(0));
  dataTransfer.items.add(new File([bytes], name, { type }));
  zone.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""
WATCH_DEVICES = """() => {
  const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
  window.tracks = [];
  navigator.mediaDevices.getUserMedia = async (wanted) => {
    const stream = await open(wanted);
    window.tracks.push(...stream.getTracks());
    return stream;
  };
}"""
HIDE = """() => {
  Object.defineProperty(document, "hidden", { value: true });
  document.dispatchEvent(new Event("visibilitychange"));
}"""


def drop(page, where, name, content, media_type=""):
    page.locator(where).evaluate(_DROP, [name, media_type, base64.b64encode(content).decode()])


def take_sample(page, zone):
    page.locator(zone).get_by_text("Use the sample").press("Enter")
    expect(page.locator(zone)).to_have_attribute("aria-busy", "false")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def picture(page, canvas="#picture"):
    address = page.locator(canvas).first.evaluate("canvas => canvas.toDataURL()")
    return clips.picture(io.BytesIO(base64.b64decode(address.split(",")[1])))


def download(page, text):
    with page.expect_download() as started:
        page.get_by_role("link", name=text).click()
    return started.value


def run_as_shown(page, shell, where="#animate-job"):
    """Save the files that a command offers, run it, and return the output that it names."""
    for link in page.locator(f"{where} .command a").all():
        with page.expect_download() as started:
            link.click()
        started.value.save_as(started.value.suggested_filename)
    shell(command := page.locator(f"{where} code").text_content())
    return Path(shlex.split(command)[-1])


def fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 700})
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")
