"""`resman ssh-config`, which tells OpenSSH how to reach jobs."""

import re
import shlex
import sys
import tempfile
from pathlib import Path

import click

from resman.cli.connection import connect
from resman.cli.errors import CommandError
from resman.client.paths import config_folder

SUFFIX = ".resman"
KEY_ALIAS = "resman"
PUBLIC_KEY = re.compile(r"ssh-ed25519 [A-Za-z0-9+/]+=*")


@click.command("ssh-config")
@click.option("--install", is_flag=True, help="Include the configuration from ~/.ssh/config, instead of printing it.")
def ssh_config(install: bool) -> None:
    """Let ssh, scp and sftp into your jobs.

    With this configuration, `ssh JOB.resman` goes through resman's web port, with your token. The server's host key is
    saved beside your login.
    """
    with connect() as client:
        key = client.request("GET", "/ssh-host-key")["public_key"]
    if not PUBLIC_KEY.fullmatch(key):
        raise CommandError(f"{client.url} did not give an SSH host key.")
    folder = config_folder().absolute()
    known_hosts = folder / "known_hosts"
    _trust(known_hosts, key, client.url)
    text = _configuration(known_hosts)
    if not install:
        click.echo(text, nl=False)
        return
    _replace(own := folder / "ssh_config", text.encode())
    _include(own, users := Path.home() / ".ssh" / "config")
    click.echo(f"{users} includes {own}. Try: ssh JOB{SUFFIX}")


def _configuration(known_hosts: Path) -> str:
    # -P keeps a folder named resman, where ssh is run, from being imported.
    proxy = shlex.join([sys.executable, "-P", "-m", "resman", "ssh-proxy"]).replace("%", "%%")
    # ssh puts the host into the command as it is, and a host may come from a stranger, as in a git submodule's URL.
    return f"""\
Host *{SUFFIX} "!*'*"
    ProxyCommand {proxy} -- '%n'
    HostKeyAlias {KEY_ALIAS}
    UserKnownHostsFile {_quoted(known_hosts).replace("%", "%%")}
    StrictHostKeyChecking yes
    UpdateHostKeys no
    CheckHostIP no
    ForwardAgent no
    ForwardX11 no
"""


def _trust(known_hosts: Path, key: str, url: str) -> None:
    """One line for each server, since the proxy speaks to whichever one the commands do."""
    lines = known_hosts.read_text().splitlines() if known_hosts.exists() else []
    others = [line for line in lines if not line.endswith(f" {url}")]
    _replace(known_hosts, "".join(f"{line}\n" for line in [*others, f"{KEY_ALIAS} {key} {url}"]).encode())


def _include(own: Path, users: Path) -> None:
    """At the top, since below a `Host` line it would count only for that host."""
    line = f"Include {_quoted(own)}".encode()
    before = users.read_bytes() if users.exists() else b""
    if line not in before.splitlines():
        _replace(users.resolve(), line + b"\n\n" + before)  # it may be a link into a repository


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:  # ssh demands its mode, 0600
        file.write(content)
    Path(file.name).replace(path)


def _quoted(path: Path) -> str:
    return '"{}"'.format(str(path).replace("\\", "\\\\").replace('"', '\\"'))
