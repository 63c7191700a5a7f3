"""Where `resman up` is reached: by this machine, by containers, and by colleagues."""

import socket
from contextlib import ExitStack
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

import psutil

from resman import environment
from resman.local import ports
from resman.local.certificates import Certificate, self_signed
from resman.local.errors import LocalError
from resman.local.ports import LOOPBACK
from resman.middleware.loopback import LOOPBACK_NAMES

EVERY_ADDRESS = {"0.0.0.0": socket.AF_INET, "::": socket.AF_INET6}


@dataclass(frozen=True, slots=True)
class Addresses:
    port: int = 0
    hosts: tuple[str, ...] = ()  # for colleagues
    container_host: str | None = None
    certificate: Certificate | None = None
    plain_http: bool = False

    @property
    def is_shared(self) -> bool:
        return not LOOPBACK_NAMES.issuperset(self.hosts)

    @property
    def needs_tls(self) -> bool:
        return self.certificate is not None or (self.is_shared and not self.plain_http)


class Listeners:
    """`resman up` holds the sockets and lends them to web, so that nobody can take a port while web restarts.

    Loopback and the containers' address always have plain HTTP, so what runs here needs no certificate.
    """

    def __init__(self, addresses: Addresses, folder: Path, cleanup: ExitStack) -> None:
        self._addresses, self._cleanup = addresses, cleanup
        self._port = self.plain_port = addresses.port or ports.free_port(host="")
        shared = self._listen(list(addresses.hosts), self._port)
        self._bound = {listener.getsockname()[0] for listener in shared}

        own = list(filter(None, [LOOPBACK, addresses.container_host]))
        uncovered = [host for host in own if not {host, "0.0.0.0"} & self._bound]
        self.certificate = addresses.certificate
        if addresses.needs_tls:
            self.certificate = self.certificate or self_signed(folder, self._given_names(), self._found_names())
            if uncovered != own:
                self.plain_port = ports.free_port(self._port % 65535 + 1, host="")
            self.secure, self.plain = shared, self._listen(own, self.plain_port)
        else:
            self.secure, self.plain = [], shared + self._listen(uncovered, self._port)

        self.local_url = f"http://{LOOPBACK}:{self.plain_port}"
        self.public_url = ""
        if addresses.needs_tls or addresses.is_shared:
            self.public_url = f"{'https' if self.certificate else 'http'}://{_bracketed(self._name())}:{self._port}"

    @property
    def reaches_network(self) -> bool:
        return not all(ip_address(address).is_loopback for address in self._bound)

    def settings(self) -> dict[str, str]:
        """For web and the worker. They are kept out of the env file, which would hand the next run a stale port."""
        defaults = {"RESMAN_ENDPOINT_DOMAIN": f"jobs.localhost:{self.plain_port}"}
        settings = {"RESMAN_LOCAL_API_URL": self.local_url}
        if host := self._addresses.container_host:
            defaults["RESMAN_CONTAINER_API_URL"] = f"http://{host}:{self.plain_port}"
        if self.public_url:
            settings["RESMAN_ALLOWED_HOSTS"] = ",".join(self._allowed_hosts())
            defaults["RESMAN_HTTPS"] = "1" if self.certificate else "0"
        if self.certificate:  # HSTS would shut browsers out of the machine's other ports, such as TensorBoard's
            defaults["RESMAN_HSTS_SECONDS"] = "0"
        if self.reaches_network and not environment.text("RESMAN_PUBLIC_URL"):
            settings["RESMAN_PUBLIC_URL"] = self.public_url
            settings["RESMAN_PUBLIC_CERTIFICATE"] = self.certificate.pem if self.certificate else ""
        return settings | {name: value for name, value in defaults.items() if not environment.text(name)}

    def _listen(self, hosts: list[str], port: int) -> list[socket.socket]:
        try:
            return list(map(self._cleanup.enter_context, ports.listen(hosts, port)))
        except ports.ListenError as error:
            if error.host != LOOPBACK:
                raise
            raise LocalError(f"Cannot listen on port {port}: {error.why}. Choose another --port.") from error

    def _given_names(self) -> list[str]:
        allowed = [name.strip("[]") for name in environment.words("RESMAN_ALLOWED_HOSTS") if name[0] not in ".*"]
        hosts = [host for host in self._addresses.hosts if host not in EVERY_ADDRESS]
        return [name for name in allowed if name not in LOOPBACK_NAMES] + hosts

    def _found_names(self) -> list[str]:
        families = [family for address, family in EVERY_ADDRESS.items() if address in self._bound]
        held = [each.address for card in psutil.net_if_addrs().values() for each in card if each.family in families]
        remote = [each for each in held if not (ip_address(each).is_loopback or ip_address(each).is_link_local)]
        return [*sorted(self._bound - EVERY_ADDRESS.keys()), *remote, socket.gethostname(), *sorted(LOOPBACK_NAMES)]

    def _name(self) -> str:
        """The one to tell colleagues."""
        names = self._given_names() + self._found_names()
        if not (certificate := self.certificate):
            return names[0]
        # A name of the certificate's own is better than one that only this machine can use.
        remote = [name for name in names if name not in LOOPBACK_NAMES or name in self._addresses.hosts]
        if covered := [name for name in remote + certificate.names if "*" not in name and certificate.covers(name)]:
            return covered[0]
        raise LocalError(
            f"The certificate is for {', '.join(certificate.names)}. Give this machine's name in that domain as "
            "--host, or in RESMAN_ALLOWED_HOSTS."
        )

    def _allowed_hosts(self) -> list[str]:
        certified = [name.removeprefix("*") for name in self.certificate.names] if self.certificate else []
        names = map(_bracketed, [*self._given_names(), *self._found_names(), *certified])
        return list(dict.fromkeys([*environment.words("RESMAN_ALLOWED_HOSTS"), *names]))


def _bracketed(name: str) -> str:
    return f"[{name}]" if ":" in name else name
