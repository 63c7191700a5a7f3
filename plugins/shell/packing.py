"""Turns the tar that a runtime makes of a path into the members that `Workspaces.pack` promises."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from posixpath import dirname, join, normpath

from plugins import archives
from plugins.archives import BadArchiveError, BrokenOffError, Kind, Member
from plugins.archives.checking import FILE, Seen, length_fault
from plugins.archives.members import NOT_COPYABLE, SHRANK, failure, to_text
from plugins.errors import RefusedError, UnreachableError
from plugins.shell.replies import Reply
from plugins.shell.scripts import COMPLAINED, DRAFT_PREFIX
from plugins.workspaces import BLOCK_BYTES

MAX_SHRUNK = 10  # each costs another pass over the folder
DENIED, SHORT_READ = "Permission denied", "short read"
CAUSES = {b"s": NOT_COPYABLE, b"r": DENIED}
# What tar says of files that are named in another way, or that the job has since deleted or changed.
HARMLESS = ("socket ignored", "name too long", "No such file", "previous errors", "as we read it", "removed before")

Pass = Callable[[Sequence[str]], AbstractContextManager[Iterator[Member]]]  # opens the members, without these files


class ShrankError(UnreachableError):
    """The tars of Docker and BusyBox end at such a file."""

    def __init__(self, path: str) -> None:
        super().__init__(f"{path!r} shrank while it was read")
        self.path = path


@contextmanager
def past_shrunk_files(path: str, open_pass: Pass) -> Iterator[Iterator[Member]]:
    """Name a file that shrinks, and take what has not come yet from another pass that leaves it out."""

    def members(found: Iterator[Member]) -> Iterator[Member]:
        sent, shrunk = Seen(), list[str]()
        while True:
            try:
                yield from _not_yet_sent(found, sent)
                return
            except ShrankError as error:
                if error.path == path:
                    return
                if len(shrunk) == MAX_SHRUNK:
                    raise
                shrunk.append(error.path)
            stack.close()
            found = stack.enter_context(open_pass(shrunk))

    with ExitStack() as stack:
        yield members(stack.enter_context(open_pass(())))


def renamed(members: Iterable[Member], rename: Callable[[str], str]) -> Iterator[Member]:
    """Name a runtime's members from the workspace's top. May raise `ShrankError`."""
    path = ""

    @contextmanager
    def explaining() -> Iterator[None]:
        try:
            yield
        except BadArchiveError as error:
            if isinstance(error, BrokenOffError) and error.is_in_content:
                raise ShrankError(path) from None
            raise UnreachableError(f"the folder could not be read whole: {error}") from None

    def explained(content: Iterable[bytes]) -> Iterator[bytes]:
        with explaining():
            yield from content

    with explaining():
        for entry, content in members:
            path = entry.path = rename(entry.path)
            if entry.kind is Kind.HARD_LINK:
                entry.target = rename(entry.target)
            if not path or is_draft(path):
                continue
            # A little further on, the runtime itself would leave files out without a word.
            if not (fault := length_fault(path) or (entry.kind is Kind.HARD_LINK and length_fault(entry.target))):
                yield entry, explained(content) if entry.size else ()
            elif not length_fault(dirname(path)):
                yield failure(path, fault)


def packed(reply: Reply, path: str) -> Iterator[Member]:
    """Read the answer of `scripts.PACK`."""
    left_out, parent = surveyed(reply, path), dirname(path)
    harmless = (*HARMLESS, *([DENIED] if left_out else []))

    def blocks() -> Iterator[bytes]:
        yield from reply.rest()
        if reply.execution.exit_code != COMPLAINED:
            reply.finish()
        causes = reply.execution.complaint.splitlines()
        faults = [cause for cause in causes if not any(words in cause for words in harmless)]
        if faults and SHORT_READ not in causes:
            raise UnreachableError(f"the folder could not be read whole: {', '.join(faults)}")

    yield from renamed(archives.read(blocks(), several=True), lambda name: f"{parent}/{name}" if parent else name)
    yield from left_out


def surveyed(reply: Reply, path: str) -> list[Member]:
    """Read the answer of `scripts.SURVEY`."""
    found = []
    while record := reply.record(b"\0"):
        if (name := normpath(join(dirname(path), to_text(record[1:])))) == ".":
            raise RefusedError("the workspace's helper may not read its top folder")
        if not is_draft(name):
            found.append(failure(name, CAUSES[record[:1]]))
    return found


def check_is_no_draft(path: str) -> None:
    if is_draft(path):
        raise archives.BadArchiveError(f"names that begin with {DRAFT_PREFIX} are resman's own")


def is_draft(path: str) -> bool:
    """Whether it belongs to an upload that is under way."""
    return path.startswith(DRAFT_PREFIX)


def _not_yet_sent(members: Iterable[Member], sent: Seen) -> Iterator[Member]:
    errors: list[ShrankError] = []
    for entry, content in members:
        # A folder that cannot be read comes twice: as itself, and as a failure.
        if not sent.add(f"{entry.path}/" if entry.kind is Kind.OTHER else entry.path, FILE):
            yield entry, _filled(content, entry.size, errors) if entry.size else ()
            if errors:
                yield failure(entry.path, SHRANK)
                raise errors[0]


def _filled(content: Iterable[bytes], size: int, errors: list[ShrankError]) -> Iterator[bytes]:
    """The size has been announced, so zeros stand in for what is gone."""
    try:
        for piece in content:
            size -= len(piece)
            yield piece
    except ShrankError as error:
        errors.append(error)
        yield from (bytes(min(left, BLOCK_BYTES)) for left in range(size, 0, -BLOCK_BYTES))
