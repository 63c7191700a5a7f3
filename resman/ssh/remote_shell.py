"""Runs scripts, one after the other, in one shell inside a job."""

import errno
import os
import secrets

from jobs import relay

MAX_OUTPUT_BYTES = 16 * 1024**2
ERRORS = {
    b"No such file": errno.ENOENT,
    b"no such file": errno.ENOENT,
    b"nonexistent": errno.ENOENT,
    b"Permission denied": errno.EACCES,
    b"not permitted": errno.EACCES,
}


class RemoteShell:
    def __init__(self, channel: relay.RemoteChannel) -> None:
        self._channel = channel
        self._heard = bytearray()

    async def run(self, script: str, *arguments: bytes | int | str, data: bytes = b"") -> bytes:
        """Return its output, or raise `OSError` with its complaint. A script that gets `data` must read all of it."""
        mark = secrets.token_hex(16).encode()
        # Data is sent only once the shell has read the line, and nothing follows it, so neither takes the other's.
        announce, stdin = (b"printf %b; " % mark, b"") if data else (b"", b"</dev/null")
        body = b"export LC_ALL=C; set -- %b; %b" % (b" ".join(map(_quoted, arguments)), script.encode())
        line = b'%b{ said=$( { %b\n} 2>&1 >&3 %b); } 3>&1; printf "%b%%s %%s%b" $? "$said"\n'
        try:
            await self._channel.send(line % (announce, body, stdin, mark, mark))
            if data:
                await self._read_until(mark)
                await self._channel.send(data)
            output = await self._read_until(mark)
            status, _, complaint = (await self._read_until(mark)).partition(b" ")
        except relay.RelayError as error:
            raise OSError(errno.EIO, str(error)) from None
        if status == b"0":
            return output
        number = next((number for words, number in ERRORS.items() if words in complaint), errno.EIO)
        raise OSError(number, complaint.decode(errors="replace")[-300:] or os.strerror(number))

    async def _read_until(self, mark: bytes) -> bytes:
        searched, is_too_long = 0, False
        while (end := self._heard.find(mark, searched)) < 0:
            if len(self._heard) > MAX_OUTPUT_BYTES:
                is_too_long = True
                del self._heard[: -len(mark)]
            searched = max(0, len(self._heard) - len(mark))
            if (output := await self._channel.receive()) is None:
                raise OSError(errno.EIO, "The shell in the job has ended. SFTP needs sh in the image.")
            if not output.is_error:
                self._heard += output.data
        found = bytes(self._heard[:end])
        del self._heard[: end + len(mark)]
        if is_too_long:
            raise OSError(errno.EFBIG, f"The answer is longer than {MAX_OUTPUT_BYTES // 1024**2} MiB.")
        return found


def _quoted(argument: bytes | int | str) -> bytes:
    word = argument if isinstance(argument, bytes) else str(argument).encode()
    if b"\0" in word:
        raise OSError(errno.EINVAL, "A path cannot hold NUL.")
    return b"'%b'" % word.replace(b"'", b"'\\''")
