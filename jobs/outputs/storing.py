"""Copies an attempt's outputs from its workspace to storage. It holds a database connection only between calls."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from posixpath import basename

from django.conf import settings
from django.db.models import QuerySet, Sum

from jobs import filesets
from jobs.db.locks import lock_name
from jobs.db.transactions import borrowed_connection, bounded_transaction, storable
from jobs.models import FileSet, Output, OutputState, Workspace
from jobs.util.errors import TooLargeError
from jobs.workspaces import working_copies
from plugins import archives
from plugins.archives import BrokenOffError, Entry, Kind, Member
from plugins.archives.members import NOT_COPYABLE, SHRANK
from plugins.errors import CannotRunError, RefusedError
from plugins.workspaces import VARIABLE, NoSuchFileError, Workspaces, printable

Watch = Callable[[Iterable[bytes]], Iterable[bytes]]  # sees each block of a copy, and may raise to end it

UNCOPYABLE = {Kind.LINK: "it is a link, and links are not followed", Kind.OTHER: NOT_COPYABLE}
SPARE_COPIES = 3  # for when a file shrinks
LOOK_SECONDS = 2.0  # between looks at whether a copy is still wanted
UNCHECKED_BYTES = 4 * 1024**2  # the limit takes a sum over all of an owner's outputs, so a small one meets it only once


class _UnwantedError(Exception):
    pass


class _ShrankError(Exception):
    pass


def store_outputs(attempt_id: int, workspaces: Workspaces | None, watch: Watch) -> None:
    """Settle each output that is still to be stored. Whatever this raises, a later call may succeed."""
    with borrowed_connection():
        outputs = list(_unsettled(attempt_id).order_by("pk"))
        workspace = Workspace.objects.get(jobs__attempts=attempt_id)
    for output in outputs:
        try:
            if workspaces is None or workspace.is_gone:
                raise CannotRunError("its workspace is gone" if workspaces else "its plugin no longer has workspaces")
            _keep(output, _copied(output, workspace, workspaces, watch))
        except BrokenOffError:
            raise
        except _UnwantedError:
            continue
        except NoSuchFileError:
            place = f"${VARIABLE}" + (f", as {output.source!r}" if output.source else "")
            _settle(output, state=OutputState.MISSING, problem=f"it does not exist in {place}")
        except (RefusedError, CannotRunError, TooLargeError) as error:
            _settle(output, state=OutputState.FAILED, problem=_in_words(error))


def give_up(attempt_id: int, problem: str) -> None:
    _unsettled(attempt_id).update(state=OutputState.FAILED, problem=_in_words(problem))


def _copied(output: Output, workspace: Workspace, workspaces: Workspaces, watch: Watch) -> FileSet:
    """Another container may be rewriting a file, so a later copy can be whole. The last is kept without that file."""

    def copy(*, is_last: bool) -> FileSet:
        with workspaces.pack_content(workspace.workload, output.source or output.path) as blocks:
            members: Iterable[Member] = archives.read(watch(_while_wanted(output, blocks)))
            members = _out_of_working_copy(output, members) if output.source else members
            return filesets.from_members(output.owner_id, _vetted(output, members, may_shrink=is_last))

    for _ in range(SPARE_COPIES):
        with suppress(_ShrankError):
            return copy(is_last=False)
    return copy(is_last=True)


def _out_of_working_copy(output: Output, members: Iterable[Member]) -> Iterator[Member]:
    """A folder `out` becomes `out/INDEX`. A file keeps its name, as `model.pt/INDEX/model.pt`."""
    top, is_renamed = output.path, working_copies.within(output.source) != output.path
    for entry, content in members:
        if entry.path == output.source and entry.kind is Kind.FILE and is_renamed:
            yield Entry(output.path, Kind.FOLDER, mode=0o755, modified=entry.modified), ()
            top = f"{output.path}/{basename(output.source)}"
        target = top + entry.target.removeprefix(output.source) if entry.kind is Kind.HARD_LINK else entry.target
        yield replace(entry, path=top + entry.path.removeprefix(output.source), target=target), content


def _while_wanted(output: Output, blocks: Iterable[bytes]) -> Iterator[bytes]:
    look_at = time.monotonic() + LOOK_SECONDS
    for block in blocks:
        if time.monotonic() >= look_at:
            with borrowed_connection():
                if not _unsettled(output.attempt_id).filter(pk=output.pk).exists():
                    raise _UnwantedError
            look_at = time.monotonic() + LOOK_SECONDS
        yield block


def _vetted(output: Output, members: Iterable[Member], *, may_shrink: bool) -> Iterator[Member]:
    """A large file that would pass the limit is refused before it is read."""
    size, room = 0, None
    for entry, content in members:
        if entry.error == SHRANK and not may_shrink:
            raise _ShrankError
        if entry.path == output.path and entry.kind in UNCOPYABLE:
            raise RefusedError(entry.error or UNCOPYABLE[entry.kind])
        if (size := size + entry.size) > UNCHECKED_BYTES:
            if room is None:
                with borrowed_connection():
                    room = _room(output.owner_id)
            if size > room:
                raise _over_limit()
        yield entry, content


def _keep(output: Output, fileset: FileSet) -> None:
    entries = filesets.entries(fileset) if fileset.problems else ()
    unread = sum(entry.error not in ("", NOT_COPYABLE) for entry in entries)  # a socket has nothing to lose
    with borrowed_connection(), bounded_transaction():
        lock_name("resman.outputs", output.owner_id)  # others of the owner's may have been stored meanwhile
        if fileset.size and fileset.size > _room(output.owner_id):
            _settle(output, state=OutputState.FAILED, problem=_in_words(_over_limit()))
            return
        _settle(
            output,
            state=OutputState.FAILED if unread else OutputState.STORED,
            problem=f"{unread:,} of its files could not be copied" if unread else "",
            fileset=fileset,
            files=fileset.files,
            size=fileset.size,
        )


def _settle(output: Output, **changes: object) -> None:
    with borrowed_connection():
        _unsettled(output.attempt_id).filter(pk=output.pk).update(**changes)


def _unsettled(attempt_id: int) -> QuerySet[Output]:
    """If two workers store the same output, the first to finish counts."""
    return Output.objects.filter(attempt=attempt_id, state=OutputState.STORING)


def _room(owner_id: int) -> int:
    kept = Output.objects.filter(owner=owner_id, size__gt=0).aggregate(size=Sum("size", default=0))["size"]
    return settings.RESMAN_OUTPUT_BYTES_PER_USER - kept


def _over_limit() -> TooLargeError:
    return TooLargeError(
        f"its owner's outputs would pass the limit of {settings.RESMAN_OUTPUT_BYTES_PER_USER:,} bytes "
        "(RESMAN_OUTPUT_BYTES_PER_USER), so delete those that are no longer needed"
    )


def _in_words(problem: object) -> str:
    return storable(printable(str(problem))).rstrip(".")
