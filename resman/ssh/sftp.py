"""SFTP, and so `scp`, for an image that has no SFTP server. It takes `sh`, and coreutils or BusyBox."""

import re
import stat
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass
from typing import Any, NoReturn

import asyncssh
from asyncssh import FXF_APPEND, FXF_CREAT, FXF_EXCL, FXF_TRUNC, FXF_WRITE, SFTPAttrs, SFTPName

from resman.ssh.remote_shell import RemoteShell

BLOCK_BYTES = 2 * 1024**2  # read ahead, or gathered for one write
MAX_OPEN = 64  # files, and listings
FACTS = "%f %s %u %g %X %Y %h"
ENTRY = re.compile(rb"([0-9a-f -]+) \./([^/]+)/\n")  # only a slash is in no name

# A file may go while it is listed, but without `find` every folder would seem empty.
LIST = f"""stat -L "$1" >/dev/null && cd -P "$1" && true <. && find . -maxdepth 0 >/dev/null &&
{{ find . -mindepth 1 -maxdepth 1 -exec stat -c '{FACTS} %n/' {{}} + || true; }}"""
OPEN = 'stat -L "$1" >/dev/null && if [ -d "$1" ]; then echo Is a directory >&2; false; else true <"$1"; fi'
# The owner can write until the file is closed, since each block opens it again.
CREATE = """[ -e "$1" ] || new=1
true {} "$1" && if [ -n "${{new-}}" ]; then echo new; chmod "$(printf %o $(($2 & ~$(umask) | 0600)))" "$1"; fi"""
READ = 'dd if="$1" skip="$2" bs="$3" count=1 iflag=skip_bytes,fullblock'
WRITE = 'head -c "$2" | {{ dd of="$1" bs=65536 conv=notrunc {}; code=$?; cat >/dev/null; exit $code; }}'
RENAME = 'if [ -e "$2" ] || [ -L "$2" ]; then echo File exists >&2; false; else mv "$1" "$2"; fi'


@dataclass(eq=False, slots=True)
class OpenFile:
    path: bytes
    appends: bool = False
    becomes_read_only: bool = False
    failure: OSError | None = None  # of a write that had been answered

    async def request_ranges(self, offset: int, length: int) -> AsyncIterator[tuple[int, int]]:
        """For a client that asks where its holes are."""
        yield offset, length


@dataclass(slots=True)
class Block:
    file: OpenFile
    offset: int
    data: bytearray

    @property
    def end(self) -> int:
        return self.offset + len(self.data)


class JobFiles(asyncssh.SFTPServer):
    """asyncssh makes one call at a time."""

    def __init__(
        self, channel: asyncssh.SSHServerChannel[bytes], shell: AbstractAsyncContextManager[RemoteShell]
    ) -> None:
        super().__init__(channel)
        self._opening, self._stack = shell, AsyncExitStack()
        self._shell: RemoteShell | asyncssh.SFTPError | None = None
        self._read_ahead: Block | None = None
        self._unwritten: Block | None = None
        self._open = 0

    def map_path(self, path: bytes) -> NoReturn:
        """Each inherited method calls this before it acts, which it would do on the server's own files."""
        raise NotImplementedError

    def format_user(self, uid: int | None) -> str:
        return str(uid)

    def format_group(self, gid: int | None) -> str:
        return str(gid)

    async def exit(self) -> None:
        try:
            await self._flush()
        finally:
            await self._stack.aclose()
        self.channel.exit(0)  # or `scp` reports a failure

    async def open(self, path: bytes, pflags: int, attrs: SFTPAttrs) -> OpenFile:
        self._check_room()
        file = OpenFile(_safe(path), appends=bool(pflags & FXF_APPEND))
        if not pflags & FXF_CREAT:
            await self._run(OPEN, file.path)
        if pflags & FXF_WRITE:
            mode = 0o666 if attrs.permissions is None else stat.S_IMODE(attrs.permissions)
            script = CREATE.format(">" if pflags & (FXF_TRUNC | FXF_EXCL) else ">>")
            is_new = await self._run(f"set -C; {script}" if pflags & FXF_EXCL else script, file.path, mode)
            file.becomes_read_only = bool(is_new) and not mode & stat.S_IWUSR
        self._open += 1
        return file

    async def close(self, file_obj: Any) -> None:
        self._open -= 1
        await self.fsync(file_obj)
        if file_obj.becomes_read_only:
            await self._run('chmod u-w "$1"', file_obj.path)

    async def read(self, file_obj: Any, offset: int, size: int) -> bytes:
        block, size = self._read_ahead, min(size, BLOCK_BYTES)
        is_held = block and block.file is file_obj and block.offset <= offset
        if not (block and is_held and (offset + size <= block.end or len(block.data) < BLOCK_BYTES)):
            data = await self._run(READ, file_obj.path, offset, BLOCK_BYTES)
            block = self._read_ahead = Block(file_obj, offset, bytearray(data))
        return bytes(block.data[offset - block.offset : offset - block.offset + size])

    async def write(self, file_obj: Any, offset: int, data: bytes) -> int:
        self._read_ahead = None
        if (block := self._unwritten) and (block.file, block.end) != (file_obj, offset):
            await self._flush()
        block = self._unwritten = self._unwritten or Block(file_obj, offset, bytearray())
        block.data += data
        if len(block.data) >= BLOCK_BYTES:
            await self._flush()
        if file_obj.failure:
            raise file_obj.failure
        return len(data)

    async def fsync(self, file_obj: Any) -> None:
        await self._flush()
        if file_obj.failure:
            raise file_obj.failure

    async def stat(self, path: bytes) -> SFTPAttrs:
        return _attributes(await self._run(f"stat -L -c '{FACTS}' \"$1\"", _safe(path)))

    async def lstat(self, path: bytes) -> SFTPAttrs:
        return _attributes(await self._run(f"stat -c '{FACTS}' \"$1\"", _safe(path)))

    async def fstat(self, file_obj: Any) -> SFTPAttrs:
        return await self.stat(file_obj.path)

    async def setstat(self, path: bytes, attrs: SFTPAttrs) -> None:
        steps = ['stat -L "$1" >/dev/null']
        if attrs.size is not None:
            steps.append(f'truncate -s {attrs.size:d} "$1"')
        if attrs.uid is not None and attrs.gid is not None:
            steps.append(f'chown {attrs.uid:d}:{attrs.gid:d} "$1"')
        if attrs.permissions is not None:
            steps.append(f'chmod {stat.S_IMODE(attrs.permissions):o} "$1"')
        if attrs.atime is not None and attrs.mtime is not None:
            steps += [f'touch -a -d @{attrs.atime:d} "$1"', f'touch -m -d @{attrs.mtime:d} "$1"']
        await self._run(" && ".join(steps), _safe(path))

    async def fsetstat(self, file_obj: Any, attrs: SFTPAttrs) -> None:
        if attrs.permissions is not None:  # it may have more to write
            file_obj.becomes_read_only = not attrs.permissions & stat.S_IWUSR
            attrs.permissions |= stat.S_IWUSR
        await self.setstat(file_obj.path, attrs)

    async def scandir(self, path: bytes) -> AsyncIterator[SFTPName[bytes]]:
        self._check_room(MAX_OPEN // 8)
        listing = await self._run(LIST, _safe(path))
        self._open += MAX_OPEN // 8  # it may be large
        try:
            for entry in ENTRY.finditer(listing):
                yield SFTPName(entry[2], attrs=_attributes(entry[1]))
        finally:
            self._open -= MAX_OPEN // 8

    async def realpath(self, path: bytes) -> bytes:
        script = 'readlink -f "$1" || { echo No such file >&2; false; }'
        return (await self._run(script, _safe(path))).removesuffix(b"\n")

    async def readlink(self, path: bytes) -> bytes:
        return (await self._run('readlink "$1"', _safe(path))).removesuffix(b"\n")

    async def mkdir(self, path: bytes, attrs: SFTPAttrs) -> None:
        mode = 0o777 if attrs.permissions is None else stat.S_IMODE(attrs.permissions)
        await self._run('mkdir -m "$(printf %o $(($2 & ~$(umask))))" "$1"', _safe(path), mode)

    async def rmdir(self, path: bytes) -> None:
        await self._run('rmdir "$1"', _safe(path))

    async def remove(self, path: bytes) -> None:
        await self._run('rm "$1"', _safe(path))

    async def rename(self, oldpath: bytes, newpath: bytes) -> None:
        await self._run(RENAME, _safe(oldpath), _safe(newpath))

    async def posix_rename(self, oldpath: bytes, newpath: bytes) -> None:
        await self._run('mv -fT "$1" "$2"', _safe(oldpath), _safe(newpath))

    async def symlink(self, oldpath: bytes, newpath: bytes) -> None:
        await self._run('ln -sT -- "$1" "$2"', oldpath, _safe(newpath))

    async def link(self, oldpath: bytes, newpath: bytes) -> None:
        await self._run('ln -T "$1" "$2"', _safe(oldpath), _safe(newpath))

    def fstatvfs(self, file_obj: object) -> NoReturn:
        raise NotImplementedError

    def _check_room(self, wanted: int = 1) -> None:
        if self._open + wanted > MAX_OPEN:
            raise asyncssh.SFTPFailure("Too many files and folders are open.")

    async def _run(self, script: str, *arguments: bytes | int) -> bytes:
        await self._flush()
        self._read_ahead = None
        return await (await self._opened()).run(script, *arguments)

    async def _flush(self) -> None:
        block, self._unwritten = self._unwritten, None
        if block and block.data and not block.file.failure:
            script = WRITE.format("oflag=append" if block.file.appends else f"oflag=seek_bytes seek={block.offset:d}")
            try:
                await (await self._opened()).run(script, block.file.path, len(block.data), data=bytes(block.data))
            except OSError as error:
                block.file.failure = error

    async def _opened(self) -> RemoteShell:
        if self._shell is None:
            try:
                self._shell = await self._stack.enter_async_context(self._opening)
            except asyncssh.SFTPError as error:
                self._shell = error
        if isinstance(self._shell, asyncssh.SFTPError):
            raise self._shell
        return self._shell


def _safe(path: bytes) -> bytes:
    """No program takes it for an option."""
    return path if path.startswith((b"/", b"./")) else b"./" + path


def _attributes(facts: bytes) -> SFTPAttrs:
    mode, *numbers = facts.split()
    size, uid, gid, atime, mtime, links = (max(int(each), 0) for each in numbers)
    return SFTPAttrs(size=size, uid=uid, gid=gid, permissions=int(mode, 16), atime=atime, mtime=mtime, nlink=links)
