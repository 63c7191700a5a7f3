"""A file that a worker touches while its main loop turns, for probes that cannot afford to load Django."""

import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

FRESH_SECONDS = 60


def beat() -> None:
    os.close(os.open(_path(), os.O_CREAT | os.O_WRONLY | os.O_NOFOLLOW | os.O_TRUNC, 0o600))


def stop() -> None:
    """Another worker of this user puts the file back within seconds."""
    with suppress(OSError):
        _path().unlink()


def is_fresh() -> bool:
    try:
        return time.time() - _path().stat().st_mtime < FRESH_SECONDS
    except FileNotFoundError:
        return False


def _path() -> Path:
    return Path(tempfile.gettempdir(), f"resman-worker-{os.getuid()}.alive")
