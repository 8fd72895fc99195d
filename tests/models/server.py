"""A file server on loopback that can resume, stall and break off."""

import contextlib
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.extra_headers = {}
        self.requests = []  # (path, first byte)
        self.cut_after = None  # bytes of each answer
        self.halfway = threading.Event()
        self.go_on = threading.Event()
        self.go_on.set()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        if (body := server.files.get(self.path)) is None:
            self.send_error(404)
            return
        tag = f'"{hashlib.sha256(body).hexdigest()[:8]}"'
        start = int(self.headers["Range"][6:-1]) if self.headers["If-Range"] == tag else 0
        server.requests.append((self.path, start))
        if start >= len(body):
            self.send_error(416)
            return
        self.send_response(206 if start else 200)
        kind = "text/html" if body.startswith(b"<") else "application/octet-stream"
        headers = {"ETag": tag, "Content-Length": len(body) - start, "Content-Type": kind}
        for name, value in (headers | server.extra_headers).items():
            self.send_header(name, value)
        self.end_headers()
        body = body[start:][: server.cut_after]
        with contextlib.suppress(ConnectionError):
            self.wfile.write(body[: len(body) // 2])
            server.halfway.set()
            server.go_on.wait()
            self.wfile.write(body[len(body) // 2 :])

    def log_message(self, *_):
        pass
