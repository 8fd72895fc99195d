"""The real command in a process of its own, and a client for it."""

import contextlib
import os
import subprocess
import sys
import time

import av
import requests
from PIL import ImageOps

COMMAND = [sys.executable, "-c", "import sys, voxwarp.runners.cli as c; sys.exit(c.main())"]
PATIENCE_S = 180

# The labels of the stand-in model.
NAMES = {2: "left_cerebral_white_matter", 41: "right_cerebral_white_matter"}
NAMES |= {number: f"structure_{number}" for number in range(100, 128)}
for first, side in ((1000, "lh"), (2000, "rh")):
    NAMES |= {first + n: f"ctx-{side}-caudalanteriorcingulate{n}" for n in range(1, 36)}
    NAMES[first + 28] = f"ctx-{side}-superiorfrontal"


class Client(requests.Session):
    def __init__(self, process, folder):
        super().__init__()
        self.trust_env = False  # no proxy
        self.process, self.folder = process, folder
        self.link = process.stdout.readline().strip()
        self.address, self.key = self.link.split("?key=")
        self.bearer = {"Authorization": f"Bearer {self.key}"}
        self.headers.update(self.bearer)
        self.socket_address = self.address.replace("http", "ws") + "api/live"

    def request(self, method, path, **settings):
        return super().request(method, self.address + path, timeout=PATIENCE_S, **settings)

    def upload(self, name, content):
        response = self.post("api/files", params={"name": name}, data=content)
        assert response.status_code == 201, response.text
        return response.json()["id"]

    def start(self, kind, **body):
        response = self.post(f"api/{kind}", json=body)
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def wait(self, job, until=lambda job: job["state"] in ("done", "failed")):
        return eventually(lambda: until(found := self.get(f"api/jobs/{job}").json()) and found)

    def run(self, kind, **body):
        return self.wait(self.start(kind, **body))

    def download(self, file):
        return self.get(f"api/files/{file['id']}").content


def eventually(look):
    deadline = time.monotonic() + PATIENCE_S
    while not (found := look()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


@contextlib.contextmanager
def running_studio(folder, flags=("--no-browser",), command=COMMAND, **environment):
    with subprocess.Popen(
        [*command, "studio", "--port", "0", "--folder", folder, *flags],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            with Client(process, folder) as client:
                yield client
        finally:
            process.terminate()


def write_camera(path, clip, size, frames, rate):
    """The start of a clip, as a file for Chromium's fake camera."""
    with av.open(clip) as source, av.open(path, "w") as output:
        stream = output.add_stream("rawvideo", rate)
        (stream.width, stream.height), stream.pix_fmt = size, "yuv420p"
        for _, frame in zip(range(frames), source.decode(video=0), strict=False):
            picture = ImageOps.pad(frame.to_image(), size)
            output.mux(stream.encode(av.VideoFrame.from_image(picture)))
    return path
