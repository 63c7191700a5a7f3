"""Stays with an interactive job: joins its command to this process's streams, and ends it on leaving."""

import asyncio
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from resman.cli.console import Console
from resman.cli.following import follow, latest_within
from resman.cli.streams import Streams, terminal_size
from resman.client import Client, ConflictError, Job, ResmanError, UnreachableError
from resman.client.channels import may_pass, open_once_started

HEARTBEAT_SECONDS = 10
RETRY_SECONDS, RETRY_PAUSE_SECONDS = 60, 1
ENDING_SECONDS = 30  # within which a container that has ended is known to have


def attend(client: Client, job: Job, console: Console) -> Job:
    """Returns the ended job."""
    signal.signal(signal.SIGHUP, signal.getsignal(signal.SIGTERM))  # its window was closed
    conversation = _Conversation(client, job, console)
    try:
        with _heartbeats(client, job):
            try:
                asyncio.run(conversation.hold())
            except ConflictError:
                if not _has_exited(client, job):
                    raise
                if not conversation.has_begun:
                    return follow(client, job, console)
            return client.wait(job)
    except (ResmanError, OSError) as error:
        if not isinstance(error, UnreachableError):  # then it goes for want of heartbeats
            with suppress(ResmanError):
                client.cancel(job)
        raise


class _Conversation:
    def __init__(self, client: Client, job: Job, console: Console) -> None:
        self._client, self._job, self._console = client, job, console
        self.has_begun = False
        self._give_up_at: float | None = None

    async def hold(self) -> None:
        """Returns when the command has exited. A terminal outlives its connection, and a pipe does not."""
        has_terminal = self._job.interactive == "terminal"
        streams = Streams(has_terminal=has_terminal)
        while True:
            try:
                channel = await open_once_started(
                    self._client, "/attach", self._job.id, terminal_size(), self._console.say, on_wait=self._note_answer
                )
                if self.has_begun:
                    self._console.say("connected again")
                self.has_begun = True
                self._note_answer()
                if await streams.converse(channel) is not None:
                    return
                if not has_terminal:
                    raise ConflictError(f"The runtime has cut the input and output of job {self._job.id}.")
            except ResmanError as error:
                if not may_pass(error) or (self.has_begun and not has_terminal):
                    raise
                if self._give_up_at is None:
                    self._give_up_at = time.monotonic() + RETRY_SECONDS
                    self._console.say(f"{error} Trying again for {RETRY_SECONDS} s.")
                elif time.monotonic() > self._give_up_at:
                    raise
                await asyncio.sleep(RETRY_PAUSE_SECONDS)

    def _note_answer(self, _job: Job | None = None) -> None:
        """The outage is over. A job may wait for hours, and meet another."""
        self._give_up_at = None


@contextmanager
def _heartbeats(client: Client, job: Job) -> Iterator[None]:
    """Not over the socket, which is not read while the command takes no input."""
    left = threading.Event()

    def send() -> None:
        while not left.wait(HEARTBEAT_SECONDS):
            with suppress(ResmanError):  # the conversation meets the same error
                client.request("POST", f"/jobs/{job.id}/heartbeat", timeout=HEARTBEAT_SECONDS)

    threading.Thread(target=send, daemon=True).start()
    try:
        yield
    finally:
        left.set()


def _has_exited(client: Client, job: Job) -> bool:
    """It may have just done so, and its outputs may take long to store."""
    for _ in range(ENDING_SECONDS):
        if latest_within(client, job, 1).ended or any(each.exit_code is not None for each in client.attempts(job)):
            return True
    return False
