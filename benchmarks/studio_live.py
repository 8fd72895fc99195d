"""The studio's webcam at 512 pixels, in Chromium with a clip as its camera.

    python -m benchmarks.studio_live [--seconds N] [PORTRAIT CLIP]

The camera gives 30 frames a second of 640x480. The delay runs from a frame's capture, as the
browser stamps it, until its result is on the page's canvas. Chromium runs without a GPU, on the
same cores as the studio. Fails under 20 frames a second, or from a median of 150 ms.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import psutil
from PIL import Image, ImageOps

from tests.runners.browser import chromium
from tests.runners.studio.harness import PATIENCE_S, running_studio, write_camera

from .animate_speed import MEDIA

TARGET_FPS, TARGET_MS = 20, 150
WARM_UP_MS = 3000
# Notes each frame's capture time as it is answered, and its delay when a picture is next drawn.
PROBE = """
  globalThis.delays = [];
  const taken = [], draw = CanvasRenderingContext2D.prototype.drawImage;
  globalThis.WebSocket = class extends WebSocket {
    constructor(address) {
      super(address);
      this.addEventListener("message", ({ data }) => {
        if (typeof data === "string" && JSON.parse(data).time) taken.push(JSON.parse(data).time);
      });
    }
  };
  CanvasRenderingContext2D.prototype.drawImage = function (...given) {
    draw.apply(this, given);
    if (this.canvas.id === "picture" && taken.length)
      delays.push(performance.now() - 1000 * taken.shift());
  };
"""


def cpu_seconds(studio):
    """Of the studio, and of the browser."""
    spent = {p.pid: sum(p.cpu_times()[:2]) for p in psutil.Process().children(recursive=True)}
    return spent.pop(studio.process.pid), sum(spent.values())


def measure(portrait, clip, seconds, folder):
    """The delays in milliseconds, the seconds that passed, and `cpu_seconds` meanwhile."""
    ImageOps.fit(Image.open(portrait), (512, 512)).save(square := folder / "portrait.png")
    camera = write_camera(folder / "camera.y4m", clip, (640, 480), 300, 30)
    with running_studio(folder) as studio, chromium(camera, whole=True) as browser:
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.set_default_timeout(1000 * PATIENCE_S)
        page.add_init_script(PROBE)
        page.goto(studio.link)
        page.wait_for_selector("body[aria-busy=false]")
        page.get_by_label("Webcam").check()
        page.set_input_files("#portrait input", square)
        page.select_option("[name=engine]", "mesh")
        page.get_by_role("button", name="Start camera").click()
        page.get_by_text("frames a second ·").wait_for()
        page.wait_for_timeout(WARM_UP_MS)
        before, began = cpu_seconds(studio), page.evaluate("(delays = [], performance.now())")
        page.wait_for_timeout(1000 * seconds)
        delays, ended = page.evaluate("[delays, performance.now()]")
        spent = [after - start for after, start in zip(cpu_seconds(studio), before, strict=True)]
        assert "no face" not in page.inner_text("#live-status")
    return delays, (ended - began) / 1000, spent


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", default=[MEDIA / "s9.jpg", MEDIA / "d14.mp4"])
    parser.add_argument("--seconds", type=float, default=15)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        delays, seconds, spent = measure(*arguments.files, arguments.seconds, Path(folder))
    rate, median = len(delays) / seconds, statistics.median(delays)
    slow = statistics.quantiles(delays, n=20)[-1]
    studio, browser = (1000 * share / len(delays) for share in spent)
    print(
        f"{rate:.1f} frames a second; delay: median {median:.0f} ms, 95th percentile {slow:.0f} ms"
    )
    print(f"CPU time a frame: studio {studio:.1f} ms, browser {browser:.1f} ms")
    return rate < TARGET_FPS or median >= TARGET_MS


if __name__ == "__main__":
    sys.exit(main())
