"""What the commands that run the service do first."""

import logging
import os
import platform
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from resman.cli.distribution import check_server_is_installed

if TYPE_CHECKING:
    from resman.local.certificates import Certificate

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h
MAPPED_BYTES = 2 * 1024**2
OPEN_FILES = (65_536, 10_240)  # macOS may refuse more than the second, whatever its hard limit says

hosts_option = click.option(
    "--host",
    "hosts",
    multiple=True,
    default=["127.0.0.1"],
    show_default=True,
    help="An address to listen on. May be repeated.",
)


class ServerCommand(click.Command):
    """One that needs the server's code, which the distribution `resman-client` lacks."""

    def invoke(self, ctx: click.Context) -> Any:
        check_server_is_installed(ctx.command_path)
        return super().invoke(ctx)


def certificate_options(command: Callable[..., None]) -> Callable[..., None]:
    file = click.Path(exists=True, dir_okay=False, path_type=Path)
    key = click.option("--key", type=file, help="The certificate's private key in PEM, unless it is in the same file.")
    words = "The server's TLS certificate in PEM, followed by any intermediate ones."
    return click.option("--certificate", type=file, help=words)(key(command))


def read_certificate(path: Path | None, key: Path | None) -> "Certificate | None":
    if path is None:
        if key:
            raise click.UsageError("--key needs --certificate.")
        return None
    from resman.local.certificates import Certificate

    certificate = Certificate(path, key)
    certificate.check_usable()
    return certificate


def select_settings() -> None:
    # Not `setdefault`: the shell may hold the settings of another Django project.
    os.environ["DJANGO_SETTINGS_MODULE"] = "resman.settings"


def set_up_django() -> None:
    import django

    select_settings()
    django.setup()


def allow_many_open_files() -> None:
    """Each stream is an open file, and the usual soft limit is 1,024 on Linux and 256 on macOS."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in OPEN_FILES:
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if soft == resource.RLIM_INFINITY or soft >= allowed:
            return
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
            return


def share_heaps() -> None:
    """glibc gives each thread a heap that stays at its largest size. Python's threads take turns, so two will do."""
    import ctypes

    if platform.libc_ver()[0] == "glibc" and "MALLOC_ARENA_MAX" not in os.environ:
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_ARENA_MAX, 2)
        # Left alone, these rise with the largest block that was freed, and such blocks then stay in the heaps.
        mallopt(M_MMAP_THRESHOLD, MAPPED_BYTES)
        mallopt(M_TRIM_THRESHOLD, 4 * MAPPED_BYTES)


def prepare_to_supervise() -> None:
    from resman.local import signals

    select_settings()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("resman").setLevel(logging.INFO)
    signals.interrupt_on_stop_signals()
