"""A server that stays up while resman is down. It holds jobs at gates, takes posts and serves a download."""

import threading
from collections import defaultdict
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DOWNLOAD = b"weights\n"


class Outside(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, host):
        super().__init__((host, 0), Handler)
        self.host, self.url = host, f"http://{host}:{self.server_port}"
        self.arrivals = []  # the gate's name, each time that a command reaches one
        self.posts = defaultdict(list)  # headers and body, by path
        self._open, self._all_open, self._changed = set(), False, threading.Condition()

    def open(self, *gates):
        with self._changed:
            self._open.update(gates)
            self._changed.notify_all()

    def open_all(self):
        with self._changed:
            self._all_open = True
            self._changed.notify_all()

    def hold(self, gate):
        with self._changed:
            self.arrivals.append(gate)
            self._changed.wait_for(lambda: self._all_open or gate in self._open)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path.startswith("/gates/"):
            self.server.hold(self.path.removeprefix("/gates/"))
            self._reply(b"")
        else:
            self._reply(DOWNLOAD)

    def do_HEAD(self):
        self._reply(DOWNLOAD)

    def do_POST(self):
        self.server.posts[self.path].append((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
        self._reply(b"")

    def _reply(self, body):
        with suppress(ConnectionError):  # a job that was stopped at its gate
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass


@contextmanager
def serving_outside(host):
    with Outside(host) as outside:
        threading.Thread(target=outside.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield outside
        finally:
            outside.open_all()
            outside.shutdown()
