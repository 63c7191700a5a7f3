"""Connections to an engine: a socket, TCP, TLS or ssh, each as one pool.

The SDK's own transports keep a pool for each URL, and so open a connection for nearly every call. Its ssh transport
has no connect timeout, and shares one session, of which a server allows ten channels.
"""

import os
import socket
import ssl
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from urllib3 import HTTPConnectionPool, HTTPSConnectionPool
from urllib3.connection import HTTPConnection

from plugins.docker.attributes import HostAttributes, TlsAttributes, check_url
from plugins.errors import UnreachableError

DEFAULT_URL = "unix:///var/run/docker.sock"
CONNECT_TIMEOUT_SECONDS = 10
POOL_SIZE = 64  # idle connections kept; more are opened as needed


def engine_url(host: HostAttributes) -> str:
    try:
        return host.url or check_url(os.environ.get("DOCKER_HOST") or DEFAULT_URL)
    except ValueError as error:
        raise UnreachableError(f"the worker's DOCKER_HOST is wrong: {error}") from None


def open_pool(host: HostAttributes) -> HTTPConnectionPool:
    url = urlsplit(engine_url(host))
    if url.scheme == "unix":
        return UnixPool("docker", maxsize=POOL_SIZE, path=url.path)
    if url.scheme == "ssh":
        return SshPool("docker", maxsize=POOL_SIZE, url=url)
    assert url.hostname
    context = _context_from_attributes(host.tls) if host.tls else None if host.url else _context_from_environment()
    if context is None:
        return HTTPConnectionPool(url.hostname, url.port or 2375, maxsize=POOL_SIZE)
    return HTTPSConnectionPool(url.hostname, url.port or 2376, maxsize=POOL_SIZE, ssl_context=context)


def _context_from_attributes(tls: TlsAttributes) -> ssl.SSLContext:
    context = _trusting(tls.ca)
    if tls.cert:
        with tempfile.NamedTemporaryFile("w") as file:  # ssl loads keys only from files; this one has mode 600
            file.write(f"{tls.cert}\n{tls.key}\n")
            file.flush()
            context.load_cert_chain(file.name, password="")
    return context


def _context_from_environment() -> ssl.SSLContext | None:
    if not (os.environ.get("DOCKER_TLS_VERIFY") or os.environ.get("DOCKER_CERT_PATH")):
        return None
    folder = Path(os.environ.get("DOCKER_CERT_PATH") or Path.home() / ".docker")
    context = _trusting((folder / "ca.pem").read_text(encoding="utf-8-sig"))
    if (folder / "cert.pem").exists():
        context.load_cert_chain(folder / "cert.pem", folder / "key.pem", password="")
    return context


def _trusting(authority: str | None) -> ssl.SSLContext:
    # Not create_default_context: from Python 3.13 it refuses the certificates that Docker's own guide makes.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if authority:
        context.load_verify_locations(cadata=authority)
    else:
        context.load_default_certs()
    return context


class UnixConnection(HTTPConnection):
    def __init__(self, *args: Any, path: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._path = path

    def connect(self) -> None:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.settimeout(CONNECT_TIMEOUT_SECONDS)
            connection.connect(self._path)
        except OSError:
            connection.close()
            raise
        self.sock = connection


class SshConnection(HTTPConnection):
    """Speaks through the machine's own ssh, as the docker command does, so its configuration and agent apply."""

    def __init__(self, *args: Any, url: SplitResult, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._process: subprocess.Popen[bytes] | None = None
        self._complaint = ""
        self._command = ["ssh", "-T", "-o", "BatchMode=yes", "-o", f"ConnectTimeout={CONNECT_TIMEOUT_SECONDS}"]
        self._command += ["-o", "ServerAliveInterval=15", "-o", "LogLevel=ERROR"]
        if url.username:
            self._command += ["-l", unquote(url.username)]
        if url.port:
            self._command += ["-p", str(url.port)]
        self._command += ["--", str(url.hostname), "docker system dial-stdio"]

    def connect(self) -> None:
        ours, theirs = socket.socketpair()
        try:
            with theirs:
                self._process = subprocess.Popen(
                    self._command,
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=subprocess.PIPE,
                    start_new_session=True,
                )
        except OSError:
            ours.close()
            raise
        ours.settimeout(CONNECT_TIMEOUT_SECONDS)
        self.sock = ours

    def getresponse(self) -> Any:
        try:
            return super().getresponse()
        except ConnectionError as error:
            self.close()
            raise ConnectionError(self._complaint or error) from None

    def close(self) -> None:
        super().close()
        if process := self._process:
            self._process = None
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.1)  # one that is failing gets a moment to say why
            process.kill()
            process.wait()
            assert process.stderr
            with process.stderr:
                os.set_blocking(process.stderr.fileno(), False)  # a ControlMaster may hold the pipe open
                self._complaint = (process.stderr.read(2000) or b"").decode(errors="replace").strip()


class UnixPool(HTTPConnectionPool):
    ConnectionCls = UnixConnection


class SshPool(HTTPConnectionPool):
    ConnectionCls = SshConnection


def machine_name(host: HostAttributes) -> str:
    """How others name the engine's machine."""
    return urlsplit(engine_url(host)).hostname or socket.gethostname()
