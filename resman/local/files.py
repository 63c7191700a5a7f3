"""Files that only their owner may read."""

import fcntl
import os
from pathlib import Path


def open_private(path: Path, flags: int = os.O_RDWR) -> int:
    return os.open(path, flags | os.O_CREAT | os.O_NOFOLLOW, 0o600)


def write_private(path: Path, text: str) -> None:
    """Replaces the file at once, so that a reader or a crash meets all of the old text or all of the new."""
    draft = path.with_name(f"{path.name}.new")
    draft.unlink(missing_ok=True)
    with os.fdopen(open_private(draft, os.O_WRONLY | os.O_EXCL), "wb") as file:
        file.write(os.fsencode(text))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def try_lock(descriptor: int) -> bool:
    """The lock lasts until every process that shares the descriptor has closed it or ended."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def read_pid(descriptor: int) -> int | None:
    text = os.pread(descriptor, 32, 0).strip()
    return int(text) if text.isdigit() and int(text) > 0 else None


def write_pid(descriptor: int, pid: int) -> None:
    """Over the old number, which takes no more room on a full disk."""
    os.ftruncate(descriptor, os.pwrite(descriptor, f"{pid}\n".encode(), 0))
