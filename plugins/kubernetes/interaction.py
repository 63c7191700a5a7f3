"""Interactive Pods, whose own command has a client's input, and perhaps a terminal.

A Pod takes an attachment only once it runs. What it has printed by then is read from its log.
"""

import time
from collections import deque
from collections.abc import Callable

from plugins import input_gate
from plugins.channels import Output, TerminalSize
from plugins.kubernetes.channels import STDERR, STDOUT, PodStreams
from plugins.kubernetes.client import Json
from plugins.kubernetes.connection import Connection
from plugins.kubernetes.execution import stream_query
from plugins.kubernetes.manifests import MAIN, PodId
from plugins.kubernetes.sockets import V4, V5, Duplex, open_socket

# The API server answers before the node has joined the streams, input first, and nothing says when it has.
JOINING_SECONDS = 0.3
SETTLE_SECONDS = 0.3  # within which what the log has shown has also come over the attachment
PROMPT_HINT = b"resman: if you see no prompt, press Enter\r\n"
MOST_READ_AHEAD_BYTES = 16 * 1024**2


class MainCommand(PodStreams):
    def __init__(self, connection: Connection, pod: Json, terminal: TerminalSize | None) -> None:
        query = stream_query(MAIN, stdin=True, terminal=terminal is not None)
        super().__init__(Duplex(open_socket(connection, PodId.of(pod).path(), "attach", query, [V5, V4])), terminal)
        self._is_gated = any(
            script in (*each.get("command", ()), *each.get("args", ()))
            for each in pod["spec"]["containers"]
            for script in (text.replace("$", "$$") for text in input_gate.SCRIPTS.values())
        )
        self._early: deque[Output] = deque()
        self._read_unheard: Callable[[], bytes] | None = None  # while nothing has come over the attachment

    def begin(self, before: bytes, read_more: Callable[[], bytes]) -> None:
        """`before` is the log from before the attachment. What `read_more` adds may also come over the attachment."""
        time.sleep(JOINING_SECONDS)
        logged = read_more()
        heard = self._read_ahead(len(logged))
        missed = before + before_overlap(logged, b"".join(each.data for each in heard).replace(b"\r\n", b"\n"))
        self._early += [self._as_printed(missed), *heard] if missed else heard
        self._read_unheard = None if heard else read_more
        if self._is_gated:
            self.send(input_gate.opener(has_terminal=self._has_terminal))
        elif self._has_terminal and not heard:  # a log has only whole lines, and so no prompt
            self._early.append(Output(PROMPT_HINT))

    def receive(self) -> Output | None:
        if self._early:
            return self._early.popleft()
        output, read_unheard, self._read_unheard = super().receive(), self._read_unheard, None
        if output is None and read_unheard and (missed := read_unheard()):  # it ended while it was being joined
            return self._as_printed(missed)
        return output

    def close(self) -> None:
        self._duplex.close()

    def _as_printed(self, logged: bytes) -> Output:
        return Output(logged.replace(b"\n", b"\r\n") if self._has_terminal else logged)

    def _read_ahead(self, wanted: int) -> list[Output]:
        heard, room = [], min(2 * wanted, MOST_READ_AHEAD_BYTES)  # the log has dropped a terminal's returns
        while room > 0 and self._duplex.has_message(SETTLE_SECONDS) and (message := self._duplex.receive()):
            channel, data = message
            if data and channel in (STDOUT, STDERR):
                heard.append(Output(data, is_error=channel == STDERR))
                room -= len(data)
        return heard


def before_overlap(logged: bytes, heard: bytes) -> bytes:
    """`logged`, up to where `heard` begins. A log ends with a whole line, so they overlap by at least a line's end."""
    first_line = heard[: heard.find(b"\n") + 1]
    start = logged.find(first_line) if first_line else -1
    while start >= 0:
        if heard.startswith(memoryview(logged)[start:]):
            return logged[:start]
        start = logged.find(first_line, start + 1)
    return logged
