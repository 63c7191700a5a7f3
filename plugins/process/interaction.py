"""Interactive jobs. The job's process waits for a client, and then takes its streams, which are not logged."""

import errno
import os
import termios
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from plugins.channels import Session, TerminalSize
from plugins.errors import RefusedError
from plugins.process.attempt import Attempt, until_timeout
from plugins.process.streams import Streams
from plugins.values import Interaction, Phase

STDIN, STDOUT, STDERR = FIFOS = ("stdin.fifo", "stdout.fifo", "stderr.fifo")
# Each takes the attempt's folder and the command. Opening the terminal makes it the session's own.
GATES = {
    Interaction.PIPE: f'exec "$@" >"$0/{STDOUT}" 2>"$0/{STDERR}" <"$0/{STDIN}"',
    Interaction.TERMINAL: f'read -r tty <"$0/{STDIN}"; export TERM="${{TERM:-xterm}}"; exec "$@" <>"$tty" >&0 2>&0',
}


def gated(draft: Path, final: Path, argv: Sequence[str], interaction: Interaction) -> list[str]:
    """For an attempt whose folder `draft` will be renamed to `final`."""
    for name in FIFOS:
        os.mkfifo(draft / name, 0o600)
    return ["/bin/sh", "-c", GATES[interaction], str(final), *argv]


def attach(attempt: Attempt | None, terminal: TerminalSize | None, *, is_first: bool) -> Session:
    if not is_first:
        raise RefusedError("a process loses its terminal with its first client")
    if not attempt:
        raise RefusedError("the job's process is not running")
    return MainCommand(attempt, terminal)


class MainCommand(Streams):
    def __init__(self, attempt: Attempt, terminal: TerminalSize | None) -> None:
        self._attempt = attempt
        with ExitStack() as on_failure, ExitStack() as held:
            if terminal:
                master, device = os.openpty()
                on_failure.callback(os.close, master)
                held.callback(os.close, device)  # without it, the output would end before the process has opened it
                termios.tcsetwinsize(master, (terminal.rows, terminal.columns))
                with open(self._open_input(), "wb", buffering=0) as gate:  # noqa: PTH123 - a descriptor
                    gate.write(f"{os.ttyname(device)}\n".encode())
                writer, outputs = os.dup(master), {master: False}
            else:
                outputs = {}
                for name in (STDOUT, STDERR):
                    outputs[reader := os.open(attempt.folder / name, os.O_RDONLY | os.O_NONBLOCK)] = name == STDERR
                    on_failure.callback(os.close, reader)
                held.callback(os.close, os.open(attempt.folder / STDOUT, os.O_WRONLY))  # until the process exits
                writer = self._open_input()
            on_failure.pop_all()
            self._held = held.pop_all()
        super().__init__(writer, outputs, has_terminal=terminal is not None)

    def close(self) -> None:
        super().close()
        with self._lock:
            self._held.close()

    def exit_code(self) -> None:
        return None

    def _has_exited(self) -> bool:
        return self._attempt.phase() is not Phase.RUNNING

    def _open_input(self) -> int:
        """That works once the process waits for it."""
        for _ in until_timeout(f"{self._attempt.id} does not wait for input"):
            if self._has_exited():
                break
            try:
                return os.open(self._attempt.folder / STDIN, os.O_WRONLY | os.O_NONBLOCK)
            except OSError as error:
                if error.errno != errno.ENXIO:
                    raise
        raise RefusedError("the job's process is not running")
