"""A relay to the lab's API server. It stands in for a faulty network, and for a webhook that changes Pods."""

import json
import ssl
from contextlib import contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

import httpx

# A young cluster has forgotten no version yet, so it cannot be made to say this itself.
EXPIRED = {
    "type": "ERROR",
    "object": {"kind": "Status", "message": "too old resource version: 1 (2)", "reason": "Expired", "code": 410},
}


class Relay(ThreadingHTTPServer):
    def __init__(self, connect):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.connect = connect
        self.closing = Event()
        self.change_pod = lambda pod: None  # edits each new Pod in place
        self.watches_stall = False  # they are accepted, and then say nothing
        self.watches_to_expire = 0  # so many of the next ones get 410 Gone
        self.watches = []  # what was sent on each

    @property
    def kubeconfig(self):
        return json.dumps(
            {
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": "relay",
                "contexts": [{"name": "relay", "context": {"cluster": "relay", "user": "relay"}}],
                "clusters": [{"name": "relay", "cluster": {"server": f"http://127.0.0.1:{self.server_port}"}}],
                "users": [{"name": "relay", "user": {"token": "unused"}}],
            }
        )


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        # A client of its own: closed under a thread that reads it, a TLS socket would go on to read from whichever
        # connection gets its number next. Either side may hang up.
        with self.server.connect() as self.upstream, suppress(OSError, httpx.TransportError):
            super().handle()

    def forward(self):
        relay, url, seen = self.server, httpx.URL(self.path), bytearray()
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.command == "POST" and url.path.endswith("/pods"):
            relay.change_pod(pod := json.loads(body))
            body = json.dumps(pod).encode()
        if is_watch := url.params.get("watch", "").lower() in ("1", "true"):
            relay.watches.append(seen)
            if relay.watches_to_expire:
                relay.watches_to_expire -= 1
                self._begin(200, "application/json")
                self._send([json.dumps(EXPIRED).encode() + b"\n"], seen)
                return

        headers = {name: self.headers[name] for name in ("Accept", "Content-Type") if name in self.headers}
        with self.upstream.stream(self.command, url, content=body, headers=headers) as answer:
            self._begin(answer.status_code, answer.headers.get("Content-Type", "text/plain"))
            if is_watch and relay.watches_stall:
                relay.closing.wait()
                self.close_connection = True
            else:
                self._send(answer.iter_bytes(), seen)

    do_GET = do_POST = do_PATCH = do_DELETE = forward

    def _begin(self, status, content_type):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()

    def _send(self, chunks, seen):
        for chunk in chunks:
            seen += chunk
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *arguments):
        pass


@contextmanager
def relaying(lab):
    configuration = lab.api_client.configuration
    connect = partial(
        httpx.Client,
        base_url=configuration.host,
        headers={"Authorization": configuration.auth_settings()["BearerToken"]["value"]},
        verify=ssl.create_default_context(cafile=configuration.ssl_ca_cert),
        timeout=120,
        trust_env=False,
    )
    with Relay(connect) as relay:
        Thread(target=relay.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield relay
        finally:
            relay.closing.set()
            relay.shutdown()
