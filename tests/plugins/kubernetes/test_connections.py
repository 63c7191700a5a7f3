"""Credentials, throttling and watches: on the real cluster, behind a stand-in proxy that adds the faults."""

import base64
import json
import ssl
import time
from contextlib import suppress
from http.client import HTTPSConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread
from urllib.parse import urlsplit

import pytest
import yaml

from plugins.conformance import eventually
from plugins.errors import UnreachableError
from plugins.kubernetes import client, connection, watch
from plugins.kubernetes.attributes import KubernetesAttributes
from plugins.values import HostInfo, Phase


class Relay(BaseHTTPRequestHandler):
    def relay(self):
        proxy = self.server
        proxy.requests.append((time.monotonic(), self.path))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if proxy.faults and proxy.faults[0][0] in self.path:
            proxy.faults.pop(0)[1](self)
            return
        upstream = HTTPSConnection(proxy.upstream, context=proxy.trust, timeout=40)
        with suppress(OSError):
            upstream.request(self.command, self.path, body, dict(self.headers))
            reply = upstream.getresponse()
            self.answer(reply.status)
            while block := reply.read1():
                self.wfile.write(b"%x\r\n%s\r\n" % (len(block), block))
            self.wfile.write(b"0\r\n\r\n")
        upstream.close()

    do_GET = do_POST = do_PATCH = do_DELETE = relay

    def answer(self, status, body=None, **headers):
        self.send_response(status)
        for name, value in (headers | ({"Transfer-Encoding": "chunked"} if body is None else {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body or b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def cluster(kubernetes_lab):
    return yaml.safe_load(kubernetes_lab.kubeconfig.read_text())["clusters"][0]["cluster"]


@pytest.fixture
def proxy(kubernetes_lab, cluster):
    """Each of its `faults`, a part of a path and what to do instead of relaying, is used once."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Relay)
    server.requests, server.faults, server.upstream = [], [], urlsplit(cluster["server"]).netloc
    server.trust = ssl.create_default_context(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
    config = yaml.safe_load(kubernetes_lab.kubeconfig.read_text())
    config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{server.server_port}"}
    server.kubeconfig = yaml.safe_dump(config)
    Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def expire(request):
    request.answer(200, json.dumps({"type": "ERROR", "object": {"kind": "Status", "code": 410}}).encode() + b"\n")


def stall(request):
    request.answer(200)
    request.rfile.read()  # until the client hangs up


def test_429_is_waited_out(connect, proxy):
    proxy.faults.append(("/pods", lambda request: request.answer(429, b"", **{"Retry-After": "2"})))
    assert connect(kubeconfig=proxy.kubeconfig).listed() == {}
    (refused_at, _), (repeated_at, _) = proxy.requests
    assert repeated_at - refused_at >= 2


def test_a_long_retry_after_holds_back_later_calls_without_blocking_them(connect, proxy):
    proxy.faults.append(("/pods", lambda request: request.answer(429, b"", **{"Retry-After": "200"})))
    harness = connect(kubeconfig=proxy.kubeconfig)
    for _ in range(2):
        with pytest.raises(UnreachableError, match="429"):
            harness.listed()
    assert len(proxy.requests) == 1


def test_a_proxys_404_does_not_mean_that_the_pod_is_gone(connect, proxy):
    harness = connect(kubeconfig=proxy.kubeconfig)
    container_id = harness.create(harness.spec("true"))
    proxy.faults.append(("/pods", lambda request: request.answer(404, b"no route")))
    with pytest.raises(UnreachableError, match="404"):
        harness.engine.inspect(container_id)


def test_a_silent_server_times_out(connect, proxy, monkeypatch):
    monkeypatch.setattr(client, "READ_SECONDS", 0.2)
    proxy.faults.append(("/pods", stall))
    with pytest.raises(UnreachableError, match="timed out"):
        connect(kubeconfig=proxy.kubeconfig).listed()


def test_lists_come_in_pages(connect, proxy, monkeypatch):
    monkeypatch.setattr(client, "PAGE_SIZE", 2)
    harness = connect(kubeconfig=proxy.kubeconfig)
    ids = {harness.create(harness.spec("true")) for _ in range(5)}
    assert set(harness.listed()) == ids
    assert sum("limit=2" in path for _, path in proxy.requests) == 3


@pytest.mark.parametrize(("fault", "lists"), [(expire, 2), (stall, 1)])
def test_a_watch_outlives(fault, lists, connect, proxy, monkeypatch):
    monkeypatch.setattr(watch, "SILENCE_SECONDS", 0.5)
    proxy.faults.append(("watch=true", fault))
    harness, stop, seen = connect(kubeconfig=proxy.kubeconfig), Event(), []
    container_id = harness.create(harness.spec("true"))
    watcher = Thread(target=lambda: seen.extend(harness.engine.watch(harness.scope, stop)))
    watcher.start()
    try:
        eventually(lambda: sum("watch=true" in path for _, path in proxy.requests) > 1, "a second watch")
        harness.engine.remove(container_id)
        eventually(lambda: seen, "a sighting")
    finally:
        stop.set()
        watcher.join()
    assert [(sighting.id, sighting.phase) for sighting in seen] == [(container_id, Phase.ENDED)]
    assert sum("limit=" in path for _, path in proxy.requests) == lists


def test_an_in_cluster_account_rereads_its_token_after_401(
    connect, cluster, namespace, account_token, tmp_path, monkeypatch
):
    (tmp_path / "token").write_text("expired")
    (tmp_path / "namespace").write_text(namespace)
    (tmp_path / "ca.crt").write_bytes(base64.b64decode(cluster["certificate-authority-data"]))
    monkeypatch.setattr(connection, "ACCOUNT_FOLDER", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", urlsplit(cluster["server"]).hostname)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(urlsplit(cluster["server"]).port))
    harness = connect(kubeconfig=None, namespace=None)
    with pytest.raises(UnreachableError, match="401"):
        harness.listed()
    (tmp_path / "token").write_text(account_token)
    assert harness.create(harness.spec("true")).startswith(f"{namespace}/")
    inside, outside = harness.engine.describe(), connect().engine.describe()
    assert inside.identity == outside.identity
    assert inside.hosts == (HostInfo(name="cluster"),)
    assert [(host.name, len(host.gpus)) for host in outside.hosts] == [("lab", 2)]


def test_the_workers_kubeconfig_is_the_default(connect, kubernetes_lab, tmp_path, monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "missing"))
    harness = connect(kubeconfig=None)
    with pytest.raises(UnreachableError, match="no kubeconfig at"):
        harness.listed()
    monkeypatch.setenv("KUBECONFIG", str(kubernetes_lab.kubeconfig))
    assert harness.listed() == {}


def test_clusters_of_one_authority_are_told_apart_by_path_and_tls_name(kubernetes_lab, cluster):
    def identity(server, tls_name=""):
        config = yaml.safe_load(kubernetes_lab.kubeconfig.read_text())
        config["clusters"][0]["cluster"] = cluster | {"server": server, "tls-server-name": tls_name}
        return connection.Connection(KubernetesAttributes(kubeconfig=yaml.safe_dump(config))).identity

    url = cluster["server"]
    routes = [(url,), (f"{url}/a",), (f"{url}/b",), (url, "a"), (url, "b"), (f"{url}/a", "a")]
    assert len({identity(*route) for route in routes}) == len(routes)
    assert identity(url) == identity(f"{url}/") == identity("https://localhost")
