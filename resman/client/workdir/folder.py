"""Reads the folder that a job is to start in."""

import os
import re
import stat
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from posixpath import dirname, join, normpath

from resman.client.archives import LocalEntry, Selection
from resman.client.errors import InvalidError
from resman.client.fetched import BACKUP_SUFFIX, Ledger
from resman.client.inputs.listing import LocalInput
from resman.client.paths import LocalPath, output_path, output_pattern
from resman.client.progress import Progress
from resman.client.workdir.git import Repository
from resman.client.workdir.ignoring import Rules

LARGE_BYTES, MANY_FILES = 500 * 10**6, 20_000


@dataclass(frozen=True, slots=True)
class StoredWorkdir:
    """A folder that has been sent, for any number of jobs."""

    input_id: str
    git_commit: str | None = None
    git_clean: bool | None = None


class LocalWorkdir(LocalInput):
    """A folder that has been read, without `.git`, what its ignore files name, and what lies in `outputs`.

    `on_warning` is told as soon as the folder proves to be large, before the rest is read.
    """

    def __init__(
        self,
        source: LocalPath,
        outputs: Sequence[str] = (),
        progress: Progress | None = None,
        on_warning: Callable[[str], object] = warnings.warn,
    ) -> None:
        if not (folder := Path(source).resolve()).is_dir():
            raise InvalidError(f"The workdir must be a folder, and there is no folder {os.fspath(source)!r}.")
        self.repository = Repository.around(folder)
        rules, is_ignored = Rules.of(folder, self.repository)
        self._walk = _Walk(os.fspath(source), folder, outputs, on_warning)
        with ThreadPoolExecutor(1) as pool:  # git looks at every file too
            record = pool.submit(self._git_record, None if is_ignored else self.repository)
            super().__init__(source, ".", progress, _Chosen(self._walk, rules))
        self.git_commit, self.git_clean = record.result()

    @property
    def earlier_outputs(self) -> list[str]:
        """The outputs that have local files, which were left out."""
        return sorted(self._walk.earlier_outputs)

    @property
    def outward_links(self) -> list[str]:
        """The links that lead out of the folder, to what the job may not have."""
        return sorted(self._walk.outward_links)

    def _is_folder(self, local: LocalEntry) -> bool:
        """An output that is a link to a folder on this machine would lead nowhere in the copy."""
        is_link = stat.S_ISLNK(local.status.st_mode)
        return self._walk.is_output(self._walk.absolute(local.path)) if is_link else super()._is_folder(local)

    def _git_record(self, repository: Repository | None) -> tuple[str | None, bool | None]:
        if repository and (commit := repository.commit()):
            return commit, repository.is_clean(self._walk.is_result)
        return None, None


class _Walk:
    """What all folders of one walk share."""

    def __init__(self, name: str, top: Path, outputs: Sequence[str], on_warning: Callable[[str], object]) -> None:
        self.earlier_outputs: set[str] = set()
        self.outward_links: set[str] = set()
        self._name, self._top, self._on_warning = name, top, on_warning
        self._named = set(map(output_path, outputs))
        self._prefix = f"{str(top).rstrip('/')}/"
        self._outputs = _outputs_in(top, outputs)
        # Outputs come back to the current folder, which may be another.
        here = Path.cwd()
        self._arriving = _outputs_in(here, outputs)
        fetched = () if here == top else self._named & Ledger(here).folders
        self._fetched = {str(here / named) for named in fetched}
        self._sizes, self._counts = Counter[str](), Counter[str]()
        self._size = self._count = 0
        self._has_warned = False

    def absolute(self, path: str) -> str:
        return self._prefix + path

    def is_output(self, absolute: str) -> bool:
        return bool(self._outputs.match(absolute)) or absolute in self._fetched

    def is_result(self, absolute: str) -> bool:
        """Whether a change to it leaves the tree clean."""
        return bool(self._outputs.match(absolute) or self._arriving.match(absolute))

    def takes_output(self, entry: LocalEntry) -> bool:
        """Only a folder that the user has made is sent, and empty, since their program may count on it."""
        if re.search(f"{BACKUP_SUFFIX}$", entry.path):
            return False
        may_be_own = entry.path in self._named and (self._top / entry.path).is_dir()  # so it is no replica's
        is_own_folder = may_be_own and entry.path not in Ledger(self._top).folders
        if not is_own_folder:
            self.earlier_outputs.add(entry.path)
        return is_own_folder

    def note(self, entry: LocalEntry) -> None:
        """A file or a link that is sent."""
        if stat.S_ISLNK(entry.status.st_mode):
            with suppress(OSError):  # reading it for its content says why
                target = normpath(join(dirname(entry.path), entry.read_link()))
                if target.partition("/")[0] in {"", ".."}:
                    self.outward_links.add(entry.path)
        if self._has_warned:
            return
        part, size = entry.path.partition("/")[0], entry.status.st_size
        self._sizes[part] += size
        self._counts[part] += 1
        self._size, self._count = self._size + size, self._count + 1
        if self._size > LARGE_BYTES:
            self._warn(f"{LARGE_BYTES // 10**6:,} MB", self._sizes)
        elif self._count > MANY_FILES:
            self._warn(f"{MANY_FILES:,} files", self._counts)

    def _warn(self, amount: str, parts: Counter[str]) -> None:
        self._has_warned = True
        self._on_warning(
            f"The folder {self._name} has over {amount} to send. So far its largest part is "
            f"{parts.most_common(1)[0][0]}. Name what the job does not need in .resmanignore."
        )


def _outputs_in(folder: Path, outputs: Sequence[str]) -> re.Pattern[str]:
    return re.compile(f"{re.escape(str(folder).rstrip('/'))}/{output_pattern(outputs)}({BACKUP_SUFFIX})?(?:/|$)")


class _Chosen(Selection):
    def __init__(self, walk: _Walk, rules: Rules) -> None:
        self._walk, self._rules = walk, rules

    def takes(self, entry: LocalEntry) -> bool:
        path, is_folder = self._walk.absolute(entry.path), stat.S_ISDIR(entry.status.st_mode)
        if self._walk.is_output(path):
            return self._walk.takes_output(entry)
        if (is_taken := self._rules.takes(path, is_folder=is_folder)) and not is_folder:
            self._walk.note(entry)
        return is_taken

    def enter(self, folder: LocalEntry, descriptor: int) -> tuple[Selection, Collection[str]]:
        if not folder.path:
            return super().enter(folder, descriptor)
        if self._walk.is_output(path := self._walk.absolute(folder.path)):
            with os.scandir(descriptor) as found:
                if any(not each.name.startswith(".git") for each in found):  # .gitkeep is no result
                    self._walk.earlier_outputs.add(folder.path)
            return self, ()
        rules, names = self._rules.enter(path, descriptor)
        return _Chosen(self._walk, rules), names
