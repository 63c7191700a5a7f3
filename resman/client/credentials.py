"""Which resman to speak to, with what token, and which certificate to trust."""

import json
import os
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from resman.client.certificates import read_certificates
from resman.client.errors import ConfigurationError
from resman.client.paths import LocalPath, config_folder
from resman.client.running import running

BASE_PATH = "/api/resources/v1"


@dataclass(frozen=True, slots=True)
class Credentials:
    url: str
    token: str = field(repr=False)
    certificates: str = ""  # in PEM, trusted besides the public authorities
    is_of_running_up: bool = False


def find(url: str | None = None, token: str | None = None, ca_certificate: LocalPath | None = None) -> Credentials:
    """Each from the argument, else the environment, else the saved login, else the `resman up` that runs here."""
    #: The address of resman, such as `https://resman.example.org`. It overrides the one that `resman login` saved.
    url = (url or os.environ.get("RESMAN_URL", "")).strip()
    #: The [token](access.md#tokens) that is sent to that address.
    token = (token or os.environ.get("RESMAN_TOKEN", "")).strip()
    #: A [private certificate](../operations/install.md#serving-colleagues) or authority to trust, as the path of a PEM
    #: file or as its text. It overrides the one that `resman login` saved.
    ca_certificate = ca_certificate or os.environ.get("RESMAN_CA_CERTIFICATE")
    found = Credentials(url, token) if url and token else _stored(root_of(url))
    certificates = read_certificates(ca_certificate) if ca_certificate else found.certificates
    return replace(found, token=token or found.token, certificates=certificates)


def root_of(url: str) -> str:
    return url.rstrip("/").removesuffix(BASE_PATH)


def _stored(url: str) -> Credentials:
    """A stored token goes only to the server that it is for."""
    login = saved_login()
    if login and url in ("", login.url):
        return login
    ups = [up for up in running() if url in ("", up.url)]
    if len(ups) == 1:
        return Credentials(ups[0].url, ups[0].token, is_of_running_up=True)
    if ups:
        choices = ", ".join(f"{up.url} (in {up.data_dir})" for up in ups)
        raise ConfigurationError(f"Several resmans are running here. Set RESMAN_URL to one of: {choices}.")
    if login:
        raise ConfigurationError(f"The login is for {login.url}, not for {url}. Set RESMAN_TOKEN too.")
    raise ConfigurationError("Run `resman login URL`, or set RESMAN_URL and RESMAN_TOKEN.")


def login_path() -> Path:
    return config_folder() / "login.json"


def saved_login() -> Credentials | None:
    try:
        saved = json.loads(login_path().read_bytes())
        return Credentials(str(saved["url"]), str(saved["token"]), str(saved.get("certificates", "")))
    except FileNotFoundError:
        return None
    except (ValueError, LookupError, TypeError):
        raise ConfigurationError(f"{login_path()} is damaged. Run `resman login URL` again.") from None


def save_login(login: Credentials) -> None:
    path = login_path()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:  # its mode is 0600 from the start
        json.dump({"url": login.url, "token": login.token, "certificates": login.certificates}, file)
    Path(file.name).replace(path)


def renew_login(url: str, old_prefix: str, token: str) -> bool:
    """Replace the saved token if it is the one that began so, and return whether it was."""
    try:
        login = saved_login()
    except ConfigurationError:
        return False
    if not (login and login.url == url and login.token.startswith(old_prefix)):
        return False
    save_login(replace(login, token=token))
    return True
