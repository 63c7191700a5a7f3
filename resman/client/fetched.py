"""Tells the local files that an earlier fetch of outputs brought from those that the user has made or edited."""

import hashlib
import json
import os
import re
import stat
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Literal, NamedTuple, Self

from resman.client.archives.extraction import Placement, differs
from resman.client.records import Job

BACKUP_SUFFIX = r"\.~[0-9]+~"  # as `cp --backup=numbered` names them
EXISTS = "Another file of that name is here"
IN_REPOSITORY = "It would change the .git of a repository of yours"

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

    def __init__(self, folder: Path, *, is_blank: bool = False) -> None:
        self._folder, self._path = folder, _ledger_path(folder)
        self.files: dict[str, Brought] = {}
        self.folders: set[str] = set()  # the outputs that were not there before
        if is_blank:
            return
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            saved = json.loads(self._path.read_bytes())
            self.files = {path: Brought(*row) for path, row in saved["files"].items()}
            self.folders = set(saved["folders"])

    @classmethod
    @contextmanager
    def in_turn(cls, folder: Path) -> Iterator[Self]:
        """Saved afterwards. Two fetches into one folder take turns, or they would mix their files and their notes."""
        import fcntl  # Windows lacks it, and must still be able to import the client

        with ExitStack() as stack:
            with suppress(OSError):
                (lock := _ledger_path(folder).with_suffix(".lock")).parent.mkdir(0o700, parents=True, exist_ok=True)
                fcntl.flock(stack.enter_context(lock.open("a")), fcntl.LOCK_EX)
            stack.callback((ledger := cls(folder)).save)
            yield ledger

    def save(self) -> None:
        self.folders = {named for named in self.folders if os.path.isdir(self._folder / named)}  # noqa: PTH112
        with suppress(OSError):
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=self._path.parent, delete=False) as file:
                file.write(json.dumps({"files": self.files, "folders": sorted(self.folders)}))
            Path(file.name).replace(self._path)


def _ledger_path(folder: Path) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return state / "resman" / "outputs" / f"{hashlib.sha256(bytes(folder.resolve())).hexdigest()}.json"


class Arrival(Placement):
    """Puts one job's outputs in place. A file gives way only if it is as it was fetched, and can be fetched again."""

    def __init__(
        self, ledger: Ledger, folder: Path, job: Job, own: OwnFiles, is_stored: Callable[[str, Brought], bool]
    ) -> None:
        self._ledger, self._named = ledger, job.outputs
        self.replaced = Counter[int]()  # by the job that had brought them
        self.overwritten: list[str] = []
        self.renamed: list[tuple[str, str]] = []
        self._folder, self._job_id, self._own, self._is_stored = folder, job.id, own, is_stored
        self._stored: dict[int, bool] = {}

    def place(self, folder: int, new: str, name: str, path: str) -> None:
        self._check_not_in_repository(path)
        if differs(folder, name, new):
            self._make_way(path)
        status = os.stat(new, dir_fd=folder, follow_symlinks=False)
        super().place(folder, new, name, path)
        self._ledger.files[path] = Brought.of(self._job_id, status)

    def keeps_folder(self, path: str) -> bool:
        """A link at the top is the user's, as to a larger disk, since no output is itself a link."""
        self._check_not_in_repository(path)
        local = self._folder / path
        if local.is_dir() and not ("/" in path and local.is_symlink()):
            return True
        if os.path.lexists(local):  # an array's `model.pt` is a folder, where a single job's was a file
            self._make_way(path)
            local.unlink(missing_ok=True)
        if path in self._named:
            self._ledger.folders.add(path)
        return False

    def _check_not_in_repository(self, path: str) -> None:
        """Its hooks and its config name programs to run. A repository that is itself an output may arrive."""
        if not (found := re.match(r"(?:.*?/)??\.git(?=/|$)", path, re.IGNORECASE | re.DOTALL)):
            return
        mark = f"{found[0]}/HEAD" if (self._folder / found[0]).is_dir() else found[0]
        if os.path.lexists(self._folder / mark) and mark not in self._ledger.files:
            raise OSError(IN_REPOSITORY)

    def _make_way(self, path: str) -> None:
        """Afterwards, whatever is still at the path may be replaced."""
        local = self._folder / path
        status, brought = local.lstat(), self._ledger.files.get(path)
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
        for path, brought in list(self._ledger.files.items()):
            if brought.job_id != self._job_id and is_output(path):
                with suppress(OSError):
                    if brought.is_still((self._folder / path).lstat()):
                        yield brought.job_id
                        continue
                del self._ledger.files[path]

    def _can_be_fetched(self, path: str, brought: Brought) -> bool:
        if brought.job_id not in self._stored:
            self._stored[brought.job_id] = self._is_stored(path, brought)
        return self._stored[brought.job_id]
