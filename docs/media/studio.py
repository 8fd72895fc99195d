"""Draws studio.webp: the studio on a laptop and at a phone's width.

Run `python -m docs.media.studio`.
"""

import io
import tempfile
from pathlib import Path

from PIL import Image

from tests.runners.browser import chromium
from tests.runners.studio.harness import PATIENCE_S, running_studio

HEIGHT, LAPTOP, PHONE, GAP = 860, 1240, 390, 16


def screenshot(page):
    return Image.open(io.BytesIO(page.screenshot()))


with (
    tempfile.TemporaryDirectory() as folder,
    running_studio(folder) as studio,
    chromium() as browser,
):
    page = browser.new_page(viewport={"width": LAPTOP, "height": HEIGHT})
    page.set_default_timeout(1000 * PATIENCE_S)
    page.goto(f"{studio.link}#segment")
    page.select_option("[name=model]", "brain-parcels")
    page.locator("#scan").get_by_text("Use the sample").click()
    page.get_by_text("Volumes, CSV").wait_for()
    laptop = screenshot(page)

    page.set_viewport_size({"width": PHONE, "height": HEIGHT})
    page.get_by_role("link", name="Animate").click()
    portrait = Path(folder, "mona-lisa.png")
    Image.open(Path(__file__).with_name("animate.gif")).convert("RGB").save(portrait)
    page.set_input_files("#portrait input", portrait)
    for control, value in {"Yaw": "-10", "Roll": "6", "Smile": "0.6"}.items():
        page.get_by_role("slider", name=control).fill(value)
    page.get_by_text("--smile").wait_for()
    page.evaluate("document.activeElement.blur(), scrollTo(0, 0)")
    page.wait_for_function("() => !document.querySelector('[aria-busy=true]')")
    page.wait_for_timeout(1000)  # for the notice of that work to go
    phone = screenshot(page)

sheet = Image.new("RGBA", (LAPTOP + GAP + PHONE, HEIGHT))
sheet.paste(laptop, (0, 0))
sheet.paste(phone, (LAPTOP + GAP, 0))
sheet.save(Path(__file__).with_suffix(".webp"), quality=85)
