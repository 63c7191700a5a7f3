"""A workspace's operations, each as one script."""

import re
import secrets
import shlex
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from posixpath import dirname, join, normpath

from plugins import archives
from plugins.archives import Entry, Kind, Member
from plugins.archives.deferring import Deferred, DeferredFolders
from plugins.archives.members import NOT_COPYABLE, kind_of, to_bytes, to_text
from plugins.shell import packing, scripts
from plugins.shell.packing import check_is_no_draft, is_draft
from plugins.shell.replies import Execution, Reply
from plugins.shell.scripts import DRAFT_PREFIX, SEEK_BYTES
from plugins.workspaces import BLOCK_BYTES, FileInfo, exactly, open_file, span

PIECE_BYTES = 4 * BLOCK_BYTES
ANY_DEPTH = 4096
LARGEST = 2**62  # that a shell can count to


class Shell:
    """`execute` runs a command in the helper, with stdin if it is told so."""

    # The parts of the scripts that a runtime may replace.
    hand_over = ":"  # lets the job's user have what `find "$@"` finds. It runs in the workspace's top.
    remove_old_drafts = scripts.REMOVE_OLD_DRAFTS
    receive = scripts.RECEIVE  # the script's side of `deliver`

    def __init__(self, execute: Callable[[Sequence[str], bool], AbstractContextManager[Execution]]) -> None:
        self._execute = execute

    def run(self, script: str, path: str = "", *arguments: object) -> bytes:
        with self.running(script, path, *arguments) as reply:
            output = b"".join(reply.rest())
            reply.finish()
        return output

    @contextmanager
    def running(self, script: str, path: str, *arguments: object, stdin: bool = False) -> Iterator[Reply]:
        text = f"hand_over={shlex.quote(self.hand_over)}\n{scripts.START}{script}"
        with self._execute(["sh", "-c", text, "sh", f"./{path}", *map(str, arguments)], stdin) as execution:
            yield Reply(execution, path)

    def write(self, path: str, size: int, blocks: Iterable[bytes]) -> None:
        self._upload([(open_file(path, size), blocks)], scripts.CHECK_FILE, path)

    def unpack(self, archive: Iterable[bytes]) -> None:
        self._upload(archives.read(archive))

    def deliver(self, execution: Execution, draft: str, archive: Iterable[bytes]) -> None:
        """Get the archive unpacked in the draft."""
        _send(execution, archive)

    def delete(self, paths: Iterable[str]) -> None:
        with self.running(scripts.DELETE, "", stdin=True) as reply:
            reply.record(b"\n")
            _send(reply.execution, [b"".join(to_bytes(f"./{path}\0") for path in paths)])
            reply.execution.send(b"0\n")
            reply.finish()

    @contextmanager
    def read_range(self, path: str, start: int, end: int | None) -> Iterator[tuple[int, Iterator[bytes]]]:
        last = LARGEST if end is None or end < 0 else min(end, LARGEST)
        with self.running(scripts.READ, path, max(-LARGEST, min(start, LARGEST)), last) as reply:
            first, count = span(size := int(reply.record(b"\n")), start, end)
            yield size, exactly(reply.rest(), count, path, skip=first % SEEK_BYTES)

    def files(self, path: str) -> Generator[FileInfo, None, None]:
        with self.running(scripts.LIST_FILES, path) as reply:
            for record in reply.records(b"//\n"):
                size, modified, name = record.decode(errors="replace").split(" ", 2)
                if not is_draft(found := normpath(join(dirname(path), name))):
                    yield FileInfo(found, int(size), int(modified))
            reply.finish()

    def tree(self, path: str) -> Generator[Entry, None, None]:
        return self.entries(path, ANY_DEPTH)

    def entries(self, path: str, depth: int = 1) -> Generator[Entry, None, None]:
        ending = secrets.token_hex(8)
        with self.running(scripts.LIST, path, ending, depth) as reply:
            folder = path if reply.record(b"\n") == b"folder" else dirname(path)
            for record in reply.records(f"{ending}\n".encode()):
                if not is_draft((entry := _entry(folder, to_text(record))).path):
                    yield entry
            reply.finish()

    def members(self, path: str) -> AbstractContextManager[Iterator[Member]]:
        """The members that `Workspaces.pack` promises."""
        return packing.past_shrunk_files(path, partial(self.members_without, path))

    @contextmanager
    def members_without(self, path: str, files: Sequence[str]) -> Iterator[Iterator[Member]]:
        """One pass, which ends at a file that shrinks."""
        patterns = (_pattern(file.removeprefix(join(dirname(path), ""))) for file in files)
        with self.running(scripts.PACK, path, *patterns) as reply:
            reply.record(b"\n")
            yield packing.packed(reply, path)

    def left_out(self, path: str) -> list[Member]:
        """What a tar of the path lacks."""
        with self.running(scripts.SURVEY, path) as reply:
            reply.record(b"\n")
            found = packing.surveyed(reply, path)
            reply.finish()
        return found

    def _upload(self, members: Iterable[Member], check: str = "", path: str = "") -> None:
        script = check + self.remove_old_drafts + self.receive + scripts.MERGE
        draft = DRAFT_PREFIX + secrets.token_hex(8)
        with self.running(script, path, draft, stdin=True) as reply:
            reply.record(b"\n")
            try:
                self.deliver(reply.execution, draft, archives.write(_drafted(members), gnu=True))
            except Exception:
                with suppress(Exception):  # waits for the draft's removal, if the helper is still there
                    reply.execution.send(b"abandoned\n")
                    reply.finish()
                raise
            reply.execution.send(b"0\n")
            reply.finish()


def _drafted(members: Iterable[Member]) -> Generator[Member, None, None]:
    """What `scripts.MERGE` expects."""
    checker = archives.Checker()
    with DeferredFolders() as folders, Deferred() as links:
        for member, content in members:
            if not (entry := checker.check(member)):
                continue
            check_is_no_draft(entry.path)
            for parent in checker.new_parents:
                yield Entry(f"tree/{parent}", Kind.FOLDER, mode=0o777, modified=int(time.time())), ()
            entry = folders.note(entry)
            entry.path = f"tree/{entry.path}"
            if entry.kind is Kind.HARD_LINK:
                entry.target = f"tree/{entry.target}"
            # Docker's archive API refuses a link that leads upwards out of the draft. Later links keep their order.
            if entry.kind is Kind.LINK and (links.count or _leads_out(entry)):
                links.add(entry)
            else:
                yield entry, content
        if links.count:
            yield links.as_tar("links.tar")
        yield folders.as_tar("folders.tar")
        yield from folders.as_lists("mode-")


def _leads_out(link: Entry) -> bool:
    return normpath(f"{dirname(link.path)}/{link.target}").partition("/")[0] == ".."


def _pattern(name: str) -> str:
    """A pattern that matches only this name, as a format for printf, since an argument must be UTF-8."""
    pattern = re.sub(rb"[][*?\\]", rb"\\\g<0>", to_bytes(f"./{name}"))
    return re.sub(rb"[^\w./]", lambda match: b"\\%03o" % match[0][0], pattern).decode()


def _entry(folder: str, record: str) -> Entry:
    mode, size, modified, names = record.split(" ", 3)
    name, _, described = names.partition("//")
    entry = Entry(
        join(folder, name.removeprefix("./")), kind_of(int(mode, 16)), 0, int(mode, 16) & 0o777, int(modified)
    )
    if entry.kind is Kind.FILE:
        entry.size = int(size)
    elif entry.kind is Kind.LINK:
        quote = "" if described.startswith(name) else "'"
        entry.target = described.removeprefix(f"{quote}{name}{quote} -> {quote}").removesuffix(quote)
    elif entry.kind is Kind.OTHER:
        entry.error = NOT_COPYABLE
    return entry


def _send(execution: Execution, blocks: Iterable[bytes]) -> None:
    for piece in _pieces(blocks):
        execution.send(b"%d\n" % sum(map(len, piece)))
        for block in piece:
            execution.send(block)


def _pieces(blocks: Iterable[bytes]) -> Iterator[list[bytes]]:
    """Each costs the helper a process, and its size in memory."""
    piece, size = [], 0
    for block in blocks:
        for start in range(0, len(block), BLOCK_BYTES):
            piece.append(part := block[start : start + BLOCK_BYTES])
            if (size := size + len(part)) >= PIECE_BYTES:
                yield piece
                piece, size = [], 0
    if piece:
        yield piece
