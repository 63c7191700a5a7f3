"""The addresses and the certificate of `resman up`. tests/resman/cli/test_init.py serves through them."""

import os
import stat
from contextlib import ExitStack
from datetime import timedelta

import pytest
from click.testing import CliRunner
from cryptography.hazmat.primitives import serialization

from resman.cli import main
from resman.client import ConfigurationError
from resman.client.certificates import read_certificates
from resman.local import certificates, ports
from resman.local.certificates import Certificate, self_signed
from resman.local.errors import LocalError
from resman.local.listeners import Addresses, Listeners

SECOND = "127.0.0.2"


@pytest.fixture
def listen(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("RESMAN_")]:
        monkeypatch.delenv(name)
    with ExitStack() as cleanup:
        yield lambda *hosts, **options: Listeners(Addresses(hosts=hosts, **options), tmp_path, cleanup)


def bound(sockets):
    return [each.getsockname() for each in sockets]


def test_by_default_only_loopback_is_served(listen):
    for listeners in (listen(), listen(ports.LOOPBACK)):
        assert (bound(listeners.plain), listeners.secure) == ([(ports.LOOPBACK, listeners.plain_port)], [])
        assert (listeners.public_url, listeners.settings().keys()) == (
            "",
            {"RESMAN_LOCAL_API_URL", "RESMAN_ENDPOINT_DOMAIN"},
        )


def test_a_host_gets_tls_unless_told_otherwise(listen):
    secure = listen(SECOND)
    port = secure.plain_port
    assert (bound(secure.secure), bound(secure.plain)) == ([(SECOND, port)], [(ports.LOOPBACK, port)])
    assert (secure.public_url, secure.settings()["RESMAN_HTTPS"]) == (f"https://{SECOND}:{port}", "1")
    assert {SECOND, "localhost", "[::1]"} <= set(secure.settings()["RESMAN_ALLOWED_HOSTS"].split(","))

    plain = listen(SECOND, plain_http=True)
    assert (plain.secure, plain.public_url) == ([], f"http://{SECOND}:{plain.plain_port}")
    assert plain.settings()["RESMAN_HTTPS"] == "0"  # or the admin would redirect to an HTTPS that nothing speaks


def test_plain_http_moves_to_another_port_when_tls_takes_its_address(listen):
    listeners = listen(SECOND, container_host=SECOND)
    [(_, port)] = bound(listeners.secure)
    assert port != listeners.plain_port
    assert listeners.settings()["RESMAN_CONTAINER_API_URL"] == f"http://{SECOND}:{listeners.plain_port}"


def test_colleagues_are_told_a_name_that_the_certificate_has(listen, tmp_path, monkeypatch):
    listeners = listen(SECOND, certificate=self_signed(tmp_path, ["gpu.example.test"], []))
    assert listeners.public_url.startswith("https://gpu.example.test:")

    wildcard = self_signed(tmp_path, ["*.example.test"], [])
    with pytest.raises(LocalError, match="Give this machine's name in that domain"):
        listen(SECOND, certificate=wildcard)
    monkeypatch.setenv("RESMAN_ALLOWED_HOSTS", "box.example.test")
    assert listen(SECOND, certificate=wildcard).public_url.startswith("https://box.example.test:")


def test_its_own_certificate_is_kept_until_it_lacks_a_name_or_gets_old(tmp_path, monkeypatch):
    first = self_signed(tmp_path, ["a.test"], ["10.0.0.1"])
    assert stat.S_IMODE(first.key_path.stat().st_mode) == 0o600
    assert self_signed(tmp_path, ["a.test"], ["10.0.0.2"]).pem == first.pem
    second = self_signed(tmp_path, ["b.test"], [])
    assert second.names == ["b.test"]
    monkeypatch.setattr(certificates, "RENEWAL", certificates.LIFE)
    assert self_signed(tmp_path, ["b.test"], []).pem != second.pem


def test_a_file_with_the_key_and_windows_line_ends_gives_away_no_key(tmp_path):
    made, both = self_signed(tmp_path, ["a.test"], []), tmp_path / "both.pem"
    both.write_text(made.key_path.read_text() + made.pem, encoding="utf-8-sig", newline="\r\n")
    assert Certificate(both).pem == read_certificates(both) == made.pem
    with pytest.raises(ConfigurationError, match="holds no certificate in PEM"):
        read_certificates(made.key_path)


def test_a_certificate_that_cannot_work_is_refused_with_the_cause(tmp_path, monkeypatch):
    def made(name):
        (tmp_path / name).mkdir()
        return self_signed(tmp_path / name, ["a.test"], [])

    ours, other = made("ours"), made("other")
    monkeypatch.setattr(certificates, "LIFE", -timedelta(hours=1))
    old, locked = made("old"), tmp_path / "locked.key"
    key = serialization.load_pem_private_key(ours.key_path.read_bytes(), None)
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8)
    locked.write_bytes(key.private_bytes(*form, serialization.BestAvailableEncryption(b"word")))

    for options, cause in [
        (["--certificate", ours.key_path], "holds no certificate in PEM"),
        (["--certificate", ours.path], "Name the key's file with --key"),
        (["--certificate", ours.path, "--key", other.key_path], "it is another certificate's"),
        (["--certificate", ours.path, "--key", locked], "has a passphrase"),
        (["--certificate", old.path, "--key", old.key_path], "expired on"),
        (["--key", ours.key_path], "--key needs --certificate"),
    ]:
        result = CliRunner().invoke(main, ["web", *map(str, options)])
        assert (result.exit_code != 0, cause in result.stderr) == (True, True), result.stderr


@pytest.mark.parametrize(
    ("options", "cause"), [("--plain-http", "needs --host"), (f"--host {SECOND}:8000", "the port as --port")]
)
def test_options_that_make_no_sense_are_refused(options, cause):
    result = CliRunner().invoke(main, f"up {options}")
    assert (result.exit_code, cause in result.stderr) == (2, True)
