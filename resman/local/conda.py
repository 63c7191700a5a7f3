"""Fetches a conda-forge package, once, for a machine that lacks the program."""

import asyncio
import fcntl
import logging
import os
import shutil
import tempfile
from pathlib import Path

from resman.local.errors import LocalError

logger = logging.getLogger(__name__)

CHANNEL = "conda-forge"
FETCH_SECONDS = 900


def cache_folder() -> Path:
    if os.geteuid() == 0:
        return Path("/var/cache/resman")  # the servers' account cannot enter root's home
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "resman"


def fetch(package: str, major: int | None = None) -> Path:
    """The prefix that holds the package and all it needs."""
    prefix = cache_folder() / (f"{package}-{major}" if major else package)
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    wanted = f"{package} {major}.*" if major else package
    umask = os.umask(0o022)  # another account may have to run these programs
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with (prefix.parent / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                logger.info("Fetching %s from %s into %s. This happens once.", wanted, CHANNEL, prefix)
                shutil.rmtree(prefix, ignore_errors=True)
                with tempfile.TemporaryDirectory(dir=prefix.parent) as downloads:
                    asyncio.run(asyncio.wait_for(_install(wanted, prefix, Path(downloads)), FETCH_SECONDS))
                complete.touch()
    except Exception as error:  # rattler's errors share no base class
        raise LocalError(
            f"This machine has no {wanted}, and fetching it from {CHANNEL} failed: {str(error) or 'timed out'}. "
            "Install it from this system's packages."
        ) from error
    finally:
        os.umask(umask)
    return prefix


async def _install(wanted: str, prefix: Path, downloads: Path) -> None:
    import rattler  # large, and most machines never need it

    records = await rattler.solve(
        [CHANNEL],
        [wanted],
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
