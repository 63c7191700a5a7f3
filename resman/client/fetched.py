"""Tells the local files that an earlier fetch of outputs brought from those that the user has made or edited."""

import hashlib
import json
import os
import stat
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Literal, NamedTuple

from resman.client.archives.extraction import EXISTS, differs, overwrite

BACKUP_SUFFIX = r"\.~[0-9]+~"  # as `cp --backup=numbered` names them

OwnFiles = Literal["rename", "keep", "replace"]


class Brought(NamedTuple):
    job_id: int
    size: int
    modified_ns: int
    inode: int

    @classmethod
    def of(cls, job_id: int, status: os.stat_result) -> "Brought":
        return cls(job_id, status.st_size, status.st_mtime_ns, status.st_ino)

    def is_still(self, status: os.stat_result) -> bool:
        return self == self.of(self.job_id, status)


class Ledger:
    """What was fetched into one folder. If it is lost, damaged or cannot be written, all files count as the user's."""

    def __init__(self, folder: Path) -> None:
        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
        self._path = state / "resman" / "outputs" / f"{hashlib.sha256(bytes(folder.resolve())).hexdigest()}.json"
        self.files: dict[str, Brought] = {}
        self.folders: set[str] = set()  # the outputs that were not there before
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            saved = json.loads(self._path.read_bytes())
            self.files = {path: Brought(*row) for path, row in saved["files"].items()}
            self.folders = set(saved["folders"])

    def save(self) -> None:
        with suppress(OSError):
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=self._path.parent, delete=False) as file:
                file.write(json.dumps({"files": self.files, "folders": sorted(self.folders)}))
            Path(file.name).replace(self._path)


class Arrival:
    """Puts one job's outputs in place. A file gives way only if it is as it was fetched, and can be fetched again."""

    def __init__(self, folder: Path, job_id: int, own: OwnFiles, is_stored: Callable[[str, Brought], bool]) -> None:
        self.ledger = Ledger(folder)
        self.replaced = Counter[int]()  # by the job that had brought them
        self.overwritten: list[str] = []
        self.renamed: list[tuple[str, str]] = []
        self._folder, self._job_id, self._own, self._is_stored = folder, job_id, own, is_stored
        self._stored: dict[int, bool] = {}

    def place(self, folder: int, new: str, name: str, path: str) -> None:
        if differs(folder, name, new):
            self.make_way(path)
        status = os.stat(new, dir_fd=folder, follow_symlinks=False)
        overwrite(folder, new, name, path)
        self.ledger.files[path] = Brought.of(self._job_id, status)

    def make_way(self, path: str) -> None:
        """Afterwards, whatever is still at the path may be replaced."""
        local = self._folder / path
        status, brought = local.lstat(), self.ledger.files.get(path)
        if brought and brought.is_still(status) and self._can_be_fetched(path, brought):
            self.replaced[brought.job_id] += 1
        elif self._own == "keep":
            raise OSError(EXISTS)
        elif self._own == "replace" and not stat.S_ISDIR(status.st_mode):
            self.overwritten.append(path)
        else:
            backup = next(name for n in count(1) if not os.path.lexists(self._folder / (name := f"{path}.~{n}~")))
            local.rename(self._folder / backup)
            self.renamed.append((path, backup))

    def left_over(self, is_output: Callable[[str], object]) -> Iterator[int]:
        """For each of these files that an earlier job brought and this one has not, that job. Forgets the others."""
        for path, brought in list(self.ledger.files.items()):
            if brought.job_id != self._job_id and is_output(path):
                with suppress(OSError):
                    if brought.is_still((self._folder / path).lstat()):
                        yield brought.job_id
                        continue
                del self.ledger.files[path]

    def _can_be_fetched(self, path: str, brought: Brought) -> bool:
        if brought.job_id not in self._stored:
            self._stored[brought.job_id] = self._is_stored(path, brought)
        return self._stored[brought.job_id]
