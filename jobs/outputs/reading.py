"""A job's outputs as one tree of files. Read it outside transactions. It may raise what `jobs.storage` does."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from django.db.models import Count, Q, QuerySet, Sum

from jobs import access, filesets
from jobs.filesets import StoredEntry
from jobs.filesets.reading import Most
from jobs.models import Job, Output, OutputState
from jobs.outputs import runs
from jobs.outputs.versions import Choice
from jobs.util.errors import ConflictError, ForbiddenError, MissingError
from plugins import archives
from plugins.archives import Entry, Kind, Member
from plugins.workspaces import printable, steps

ROWS_AT_ONCE = 20  # each has its file set's table of contents
STILL_STORING = "it is still being stored"
DELETED = "it was deleted"


@dataclass(frozen=True, slots=True)
class Totals:
    files: int
    size: int
    # These count paths, as each replica names them.
    stored: int
    storing: int
    not_stored: int
    deleted: int


class StoredOutputs:
    """An output that has no files stands in the tree as one entry of `Kind.OTHER`, which says why."""

    def __init__(self, caller: access.Caller, job: Job, choice: Choice, *, continued: bool = False) -> None:
        """Takes a job that the caller sees. Raises `ForbiddenError`.

        With `continued`, a rerun of failed replicas has the other replicas' too, as far as the caller can read them.
        """
        access.check_read_files(caller, job)
        with suppress(ConflictError, ForbiddenError):
            for earlier in runs.continued_by(caller, job) if continued else ():
                choice = replace(choice, earlier_jobs=(*choice.earlier_jobs, earlier.pk))
        self.job, self._current = job, choice.current(job.pk)

    def totals(self) -> Totals:
        def count(*states: OutputState) -> Count:
            return Count("pk", filter=Q(state__in=states))

        totals = self._current.aggregate(
            all_files=Sum("files", default=0),
            all_bytes=Sum("size", default=0),
            stored=count(OutputState.STORED),
            storing=count(OutputState.STORING),
            not_stored=count(OutputState.FAILED, OutputState.MISSING),
            deleted=count(OutputState.DELETED),
        )
        return Totals(totals.pop("all_files"), totals.pop("all_bytes"), **totals)

    def entries(self, path: str = "", after: str = "") -> Iterator[tuple[Output, StoredEntry]]:
        """Those at and below the path. `after` is the last path of an earlier call."""
        rows = self._at(path).exclude(state=OutputState.DELETED)
        begun = rows.filter(path__in=steps(printable(after))).first() if after else None
        if begun and begun.fileset:
            yield from ((begun, entry) for entry in filesets.entries(begun.fileset, path, after=after))
        for output in _in_batches(rows, begun.path if begun else printable(after)):
            listing = filesets.entries(output.fileset, path) if output.fileset else [_in_place_of(output, path)]
            yield from ((output, entry) for entry in listing)

    def file(self, path: str) -> StoredEntry:
        """Raises `MissingError`, or `ConflictError` for anything but a file."""
        self.check_has(path)
        output = self._at(path).first()
        assert output
        entry = filesets.find(output.fileset, path) if output.fileset else _in_place_of(output, path)
        if entry and entry.kind is Kind.OTHER and entry.path == path:
            raise MissingError(f"{path!r} is not stored: {printable(entry.error)}.")
        if not entry or entry.kind is not Kind.FILE:
            raise ConflictError(f"{path!r} is a folder or a link, and not a file.")
        return entry

    def check_has(self, path: str) -> None:
        """Raises `MissingError` unless there is an entry at or below the path."""
        if next(self.entries(path), None):
            return
        if self._at(path).filter(state=OutputState.DELETED).exists():
            raise MissingError(f"These outputs of job {self.job.pk} were deleted.")
        if not self.job.outputs:
            raise MissingError(f"Job {self.job.pk} names no outputs: submit it with `outputs`.")
        lacking = f"no {path!r} among its outputs" if path else "no such outputs"
        raise MissingError(f"Job {self.job.pk} has {lacking}{' yet' if self.job.is_live else ''}.")

    def archive(self, path: str, most: Most) -> Iterator[bytes]:
        """A tar as `Workspaces.pack` would make it. Call `check_has` first."""
        return archives.write(self._members(path, most))

    def _members(self, path: str, most: Most) -> Iterator[Member]:
        folders: list[str] = []  # that lead to the output before
        for output in _in_batches(self._at(path)):
            before, folders = folders, steps(output.path)[path.count("/") : -1]
            for folder in folders:
                if folder not in before:
                    yield Entry(folder, Kind.FOLDER, mode=0o755, modified=int(output.created_at.timestamp())), ()
            if output.fileset:
                yield from filesets.members(output.fileset, path, most=most)
            else:
                yield _in_place_of(output, path), ()

    def _at(self, path: str) -> QuerySet[Output]:
        """The one output that holds the path, or those below it."""
        rows = self._current.select_related("fileset", "attempt")
        return rows.filter(Q(path__in=steps(path)) | Q(path__startswith=f"{path}/")) if path else rows


def _in_batches(rows: QuerySet[Output], after: str = "") -> Iterator[Output]:
    while batch := list(rows.filter(path__gt=after)[:ROWS_AT_ONCE]):
        yield from batch
        if len(batch) < ROWS_AT_ONCE:
            return
        after = batch[-1].path


def _in_place_of(output: Output, asked: str) -> StoredEntry:
    why = {OutputState.STORING: STILL_STORING, OutputState.DELETED: DELETED}.get(OutputState(output.state))
    return StoredEntry(max(output.path, asked, key=len), Kind.OTHER, mode=0, error=why or output.problem)
