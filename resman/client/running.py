"""The `resman up` processes that this user runs on this machine.

Each keeps a private file in the user's configuration folder, and holds a lock on it for as long as it holds its port.
The kernel drops the lock however the process ends, so the file of one that was killed counts for nothing.
"""

import json
import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO

from resman.client.paths import config_folder


@dataclass(frozen=True, slots=True)
class Running:
    url: str
    token: str = field(repr=False)
    data_dir: str


def running() -> list[Running]:
    found = []
    for path in sorted(_folder().glob("*.json")):
        with suppress(OSError, ValueError, TypeError), path.open() as file:
            if os.fstat(file.fileno()).st_uid == os.geteuid() and _is_held(file):
                found.append(Running(**json.load(file)))
    return found


@contextmanager
def announced(up: Running) -> Iterator[None]:
    """The caller must hold the URL's port until the block ends."""
    import fcntl

    folder = _folder()
    for each in (config_folder(), folder.parent, folder):
        each.mkdir(mode=0o700, parents=True, exist_ok=True)
    _remove_stale(folder)
    descriptor, draft = tempfile.mkstemp(dir=folder)  # its mode is 0600 from the start
    path = Path(f"{draft}.json")
    with os.fdopen(descriptor, "w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
            json.dump(asdict(up), file)
            file.flush()
            Path(draft).replace(path)
            yield
        finally:
            Path(draft).unlink(missing_ok=True)
            path.unlink(missing_ok=True)


def _folder() -> Path:
    """Machines may share a home folder, and each has its own loopback."""
    return config_folder() / "running" / socket.gethostname()


def _remove_stale(folder: Path) -> None:
    for path in folder.glob("*.json"):
        with suppress(OSError), path.open() as file:
            if not _is_held(file):
                path.unlink()


def _is_held(file: IO[str]) -> bool:
    import fcntl  # Windows lacks it, and has no such files either

    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False
