"""Whether PostgreSQL has room. With none for its write-ahead log it stops, and cannot say why."""

import os
from pathlib import Path

SEGMENT_BYTES = 16 * 1024**2  # the log grows by files of this size


def full_folder(data: Path) -> Path | None:
    """Which of a server's folders is on a full disk. The log's may be a link to another disk."""
    return next(filter(_is_full, (data / "pg_wal", data)), None)


def _is_full(folder: Path) -> bool:
    try:
        disk = os.statvfs(folder)
    except OSError:
        return False
    has_no_inode = disk.f_files > 0 and disk.f_favail == 0
    return has_no_inode or disk.f_bavail * disk.f_frsize < SEGMENT_BYTES
