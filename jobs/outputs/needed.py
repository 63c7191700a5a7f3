"""The stored outputs that a job gets from the jobs in its `after`."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from django.db.models import Exists, OuterRef, Q

from jobs import access, filesets
from jobs.db.transactions import borrowed_connection
from jobs.filesets import StoredEntry
from jobs.filesets.listings import order
from jobs.filesets.reading import Most
from jobs.models import FileSet, Job, JobStatus, Output, OutputState
from jobs.outputs import runs
from jobs.util.errors import ConflictError
from plugins.archives import Kind, Member

SETS_AT_ONCE = 20  # each has its table of contents


@dataclass(frozen=True, slots=True)
class NeededOutput:
    source: Job  # as `after` names it
    path: str
    fileset_id: int
    files: int
    size: int


def sources_of(job_ids: Sequence[int]) -> list[Job]:
    """Those of the jobs that name outputs."""
    return list(Job.objects.filter(pk__in=job_ids).exclude(outputs=[]).only(*runs.COLUMNS).order_by("pk"))


def with_private_outputs(job_ids: Collection[int]) -> set[int]:
    """Those whose outputs no grant opens. A workspace that gets them must be private too."""
    if not job_ids:
        return set()
    private_sharers = Job.objects.filter(workspace=OuterRef("workspace"), private=True)
    sources = Job.objects.filter(pk__in=job_ids).exclude(outputs=[])
    return set(sources.filter(Q(workspace__private=True) | Exists(private_sharers)).values_list("pk", flat=True))


def whole_outputs(reader: access.Submitter, source: Job) -> list[NeededOutput]:
    """Those of all its replicas, in the order of a listing. Raises `ConflictError` or `ForbiddenError`."""
    runs.check_readable(reader, source)
    if source.status != JobStatus.SUCCEEDED:
        raise ConflictError(f"Job {source} has not succeeded, so its outputs are not whole.")
    rows = (
        Output.objects.filter(job__in=[source, *runs.continued_by(reader, source)])
        .order_by("path", "-pk")
        .distinct("path")
    )
    found = []
    for path, state, fileset_id, files, size in rows.values_list("path", "state", "fileset", "files", "size"):
        if state != OutputState.STORED or fileset_id is None:
            fate = "was deleted" if state == OutputState.DELETED else "is not wholly stored"
            raise ConflictError(f"The output {path!r} of job {source} {fate}.")
        found.append(NeededOutput(source, path, fileset_id, files, size))
    if not found:
        raise ConflictError(f"The outputs of job {source} were deleted.")
    return sorted(found, key=lambda output: order(output.path))


def needed_by(job: Job) -> list[NeededOutput]:
    """What its owner may have now. Raises `ConflictError` or `ForbiddenError`."""
    if gone := set(job.after).difference(Job.objects.filter(pk__in=job.after).values_list("pk", flat=True)):
        raise ConflictError(f"Job {min(gone)} was deleted, with its outputs.")
    return [output for source in sources_of(job.after) for output in whole_outputs(job.owner, source)]


def entries(outputs: Sequence[NeededOutput]) -> Iterator[StoredEntry]:
    """Read it outside transactions. It may raise what `jobs.storage` does, and `ConflictError`."""
    for fileset in _filesets(outputs):
        yield from (entry for entry in filesets.entries(fileset) if entry.kind is not Kind.OTHER)


def members(outputs: Sequence[NeededOutput], under: str, most: Most) -> Iterator[Member]:
    """As `entries`, with their content. Sockets and the like have none, and are left out."""
    for fileset in _filesets(outputs):
        yield from (
            each for each in filesets.members(fileset, under=under, most=most) if each[0].kind is not Kind.OTHER
        )


def _filesets(outputs: Sequence[NeededOutput]) -> Iterator[FileSet]:
    for start in range(0, len(outputs), SETS_AT_ONCE):
        batch = outputs[start : start + SETS_AT_ONCE]
        with borrowed_connection():
            found = FileSet.objects.in_bulk([output.fileset_id for output in batch])
        for output in batch:
            if output.fileset_id not in found:
                raise ConflictError(f"The output {output.path!r} of job {output.source} was deleted.")
            yield found[output.fileset_id]
