"""Keeps a job's output in a bounded amount of disk."""

import os

SEGMENT_BYTES = 8 * 1024**2
SEGMENTS_KEPT = 8  # the first, and the newest


class Output:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._offset = 0
        self._segments: list[int] = []
        self._descriptor: int | None = None

    def append(self, data: bytes) -> None:
        """On a full disk the data is dropped and the job goes on. Readers see the gap in the offsets."""
        try:
            if self._descriptor is None:
                self._descriptor = self._open_segment()
            whole = os.write(self._descriptor, data) == len(data)
        except OSError:
            whole = False
        self._offset += len(data)
        if self._descriptor is not None and (not whole or self._offset - self._segments[-1] >= SEGMENT_BYTES):
            os.close(self._descriptor)
            self._descriptor = None

    def _open_segment(self) -> int:
        if len(self._segments) == SEGMENTS_KEPT:
            os.unlink(f"{self._folder}/{self._segments.pop(1)}")
        descriptor = os.open(f"{self._folder}/{self._offset}", os.O_WRONLY | os.O_CREAT, 0o600)
        self._segments.append(self._offset)
        return descriptor
