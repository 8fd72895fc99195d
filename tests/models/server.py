"""A file server on loopback that can resume, stall, break off, be busy and act as the hub."""

import contextlib
import hashlib
import random
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DATA = random.Random(0).randbytes(1 << 20)
SHA = hashlib.sha256(DATA).hexdigest()
COMMIT = "c0" * 20


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.redirects = {}  # path: (status, headers)
        self.refusals = {}  # path: a (status, headers) for each of its next requests
        self.sends_etag = self.sends_length = self.serves_ranges = True
        self.requests = []  # (path, first byte) of each body sent
        self.times = []  # of every request
        self.cut_after = None  # bytes of each answer
        self.halfway = threading.Event()
        self.go_on = threading.Event()
        self.go_on.set()

    def stand_in_for_hub(self, monkeypatch, cache):
        """Point the hub's client at this server and at `cache`, here and in child processes."""
        from huggingface_hub import constants

        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, self.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", self.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("HF_ENDPOINT", self.url)
        monkeypatch.setenv("HF_HUB_CACHE", str(cache))
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)

    def publish(self, repo, name, body, *, sha256=None, formerly=None):
        """Serve a large file as the hub does: by a redirect to storage under another name."""
        self.files["/storage"] = body
        facts = {
            "Location": f"http://localhost:{self.server_port}/storage",
            "X-Repo-Commit": COMMIT,
            "X-Linked-ETag": f'"{sha256 or hashlib.sha256(body).hexdigest()}"',
            "X-Linked-Size": len(body),
        }
        for revision in ("main", "v2", COMMIT):
            path = f"/resolve/{revision}/{name}"
            self.redirects[f"/{repo}{path}"] = (302, facts)
            if formerly:
                self.redirects[f"/{formerly}{path}"] = (307, {"Location": f"/{repo}{path}"})


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.times.append(time.monotonic())
        if server.refusals.get(self.path):
            self._start(*server.refusals[self.path].pop(0))
        elif self.path in server.redirects:
            self._start(*server.redirects[self.path])
        elif (body := server.files.get(self.path)) is None:
            self._start(404, {})
        else:
            self._send(body)

    do_HEAD = do_GET

    def _start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, body):
        server = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.serves_ranges else 0
        server.requests.append((self.path, start))
        if start >= len(body):
            self._start(416, {})
            return
        kind = "text/html" if body.startswith(b"<") else "application/octet-stream"
        headers = {"Content-Type": kind}
        if server.sends_length:
            headers["Content-Length"] = len(body) - start
        if server.sends_etag:
            headers["ETag"] = f'"{hashlib.sha256(body).hexdigest()[:8]}"'
        if "/resolve/" in self.path:  # as the hub serves a small file
            headers["X-Repo-Commit"] = self.path.split("/")[4]
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
        self._start(206 if start else 200, headers)
        body = body[start:][: server.cut_after]
        with contextlib.suppress(ConnectionError):
            self.wfile.write(body[: len(body) // 2])
            server.halfway.set()
            server.go_on.wait()
            self.wfile.write(body[len(body) // 2 :])

    def log_message(self, *_):
        pass
