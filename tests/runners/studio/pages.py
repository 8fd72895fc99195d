"""Fixtures and steps for the tests of the page."""

import base64
import io

import pytest

from ..animate import clips
from ..browser import chromium
from .harness import PATIENCE_S, write_camera

expect = pytest.importorskip("playwright.sync_api").expect

_DROP = """(zone, [name, type, data]) => {
  const dataTransfer = new DataTransfer();
  const bytes = Uint8Array.from(atob(data), (c) => c.charCodeAt(0));
  dataTransfer.items.add(new File([bytes], name, { type }));
  zone.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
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

    def opened(view="animate", studio=studio):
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

    for job in studio.get("api/jobs").json():
        studio.delete(f"api/jobs/{job['id']}")
    with browser.new_context(viewport={"width": 1100, "height": 700}) as context:
        context.set_default_timeout(1000 * PATIENCE_S)
        yield opened
    assert faults == []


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


def fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 700})
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")
