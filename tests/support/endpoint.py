"""An HTTP server on loopback that notes what it is sent. The path says how it answers."""

from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_network
from threading import Event, Thread
from types import SimpleNamespace

import pytest


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(SimpleNamespace(path=self.path, headers=self.headers, body=body))
        with suppress(ConnectionError):
            self.answer(self.path.split("/")[1])

    def answer(self, manner):
        if manner == "silent":
            self.server.closing.wait()
        elif manner == "dripping":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
            while not self.server.closing.wait(0.05):
                self.wfile.write(b"x")
        else:
            self.send_response(int(manner))
            self.send_header("Location", "/200")
            self.end_headers()
            self.wfile.write(b"x" * 100)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def endpoint(settings):
    settings.RESMAN_OUTBOUND_ALLOWED_NETWORKS = [ip_network("127.0.0.1")]
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.closing, server.url = [], Event(), f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()
