"""A real Chromium that reaches nothing but loopback."""

import contextlib
import shutil

import pytest

_FLAGS = [
    "--disable-background-networking",
    "--disable-gpu",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
]


@contextlib.contextmanager
def chromium(camera=None, whole=False):
    """With `camera`, a Y4M file plays over and over as the webcam.

    Unless `whole`, it is the headless shell if that is installed: the same engine, without the
    browser's own windows, which take half of a test's time.
    """
    playwright = pytest.importorskip("playwright.sync_api")
    names = [*["chromium-headless-shell"] * (not whole), "chromium", "google-chrome"]
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        pytest.skip("needs Chromium")
    fake = [
        "--use-fake-device-for-media-stream",
        "--use-fake-ui-for-media-stream",
        f"--use-file-for-fake-video-capture={camera}",
    ]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=_FLAGS + fake * bool(camera))
