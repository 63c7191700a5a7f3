"""Commands beside a running job: in its folder, with its environment, and under its limits."""

import os
import select
import signal
import subprocess
import termios
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from threading import Lock

import psutil

from plugins.channels import Output, Session, TerminalSize
from plugins.errors import RefusedError, UnreachableError
from plugins.process.attempt import LIMITS, VISITED, Attempt
from plugins.process.launch import DEFAULT_PATH
from plugins.process.strays import MARKER_VARIABLE
from plugins.process.supervisor import files
from plugins.values import Phase

READ_BYTES = 64 * 1024
WAKE_MILLISECONDS = 200  # to notice a `close`, or an exit that leaves the output open
HANG_UP_SECONDS = 1
END_OF_FILE = b"\x04"  # as typed at a terminal
# Takes a terminal, a data limit in KiB, cgroups, "--" and the command. Opening the terminal makes it the session's own.
ENTER = """
[ -z "$1" ] || : <>"$1"
[ -z "$2" ] || ulimit -d "$2"
shift 2
until [ "$1" = -- ]; do echo 0 >"$1/cgroup.procs" || exit 126; shift; done
shift
exec "$@"
"""


def execute(attempt: Attempt | None, command: Sequence[str], terminal: TerminalSize | None) -> Session:
    if attempt and attempt.phase() is Phase.RUNNING:
        with suppress(FileNotFoundError, psutil.NoSuchProcess, KeyError):  # it has just ended
            (attempt.folder / VISITED).touch()
            session = Execution(attempt, command, terminal)
            if attempt.phase() is Phase.RUNNING:
                return session
            session.close()
    raise RefusedError("the job's process is not running")


class Execution(Session):
    """No call on a descriptor waits, and each is made under the lock, so that `close` is safe from any thread."""

    def __init__(self, attempt: Attempt, command: Sequence[str], terminal: TerminalSize | None) -> None:
        self._lock = Lock()
        self._has_terminal = terminal is not None
        main = psutil.Process(int(files.read_record(attempt.folder / files.RUNNING)["pid"]))
        env = {"PATH": DEFAULT_PATH, **_environment(main), MARKER_VARIABLE: attempt.id}
        limits = [_data_limit(attempt, main), *attempt.cgroups()]
        with ExitStack() as theirs, ExitStack() as on_failure:
            if terminal:
                master, stdin = os.openpty()
                termios.tcsetwinsize(master, (terminal.rows, terminal.columns))
                writer, stdout, stderr, self._outputs = os.dup(master), stdin, stdin, {master: False}
                env["TERM"] = "xterm"
            else:
                (stdin, writer), (output, stdout), (errors, stderr) = os.pipe(), os.pipe(), os.pipe()
                self._outputs = {output: False, errors: True}  # by descriptor: whether it is stderr
            self._input: int | None = writer
            for descriptor in {stdin, stdout, stderr}:
                theirs.callback(os.close, descriptor)
            for descriptor in (writer, *self._outputs):
                on_failure.callback(os.close, descriptor)
                os.set_blocking(descriptor, False)
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", ENTER, "exec", os.ttyname(stdin) if terminal else "", *limits, "--", *command],
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                env=env,
                cwd=attempt.working_dir(),
                start_new_session=True,
            )
            on_failure.pop_all()

    def receive(self) -> Output | None:
        while True:
            exited = self._process.poll() is not None
            with self._lock:
                if output := self._read():
                    return output
                if exited or not self._outputs:
                    return None
                waiter = select.poll()
                for descriptor in self._outputs:
                    waiter.register(descriptor, select.POLLIN)
            waiter.poll(WAKE_MILLISECONDS)

    def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            with self._lock:
                if self._input is None or self._process.poll() is not None:
                    raise UnreachableError("the command takes no more input")
                try:
                    rest = rest[os.write(self._input, rest) :]
                    continue
                except BlockingIOError:
                    waiter = select.poll()
                    waiter.register(self._input, select.POLLOUT)
                except OSError as error:
                    raise UnreachableError(f"the command takes no more input: {error.strerror}") from None
            waiter.poll(WAKE_MILLISECONDS)

    def end_input(self) -> None:
        if self._has_terminal:
            with suppress(UnreachableError):
                self.send(END_OF_FILE)
            return
        with self._lock:
            self._close_input()

    def close(self) -> None:
        with self._lock:
            self._close_input()
            while self._outputs:
                os.close(self._outputs.popitem()[0])
        for number in (signal.SIGHUP, signal.SIGKILL):
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                if self._process.poll() is None:
                    os.killpg(self._process.pid, number)
                self._process.wait(HANG_UP_SECONDS)

    def resize(self, size: TerminalSize) -> None:
        with self._lock:
            if self._has_terminal and self._input is not None:
                termios.tcsetwinsize(self._input, (size.rows, size.columns))

    def exit_code(self) -> int | None:
        try:
            code = self._process.wait(HANG_UP_SECONDS)
        except subprocess.TimeoutExpired:
            return None
        return code if code >= 0 else 128 - code

    def _read(self) -> Output | None:
        for descriptor, is_error in list(self._outputs.items()):
            try:
                if data := os.read(descriptor, READ_BYTES):
                    self._outputs[descriptor] = self._outputs.pop(descriptor)  # the other has the next turn
                    return Output(data, is_error)
            except BlockingIOError:
                continue
            except OSError:  # how a terminal ends
                pass
            del self._outputs[descriptor]
            os.close(descriptor)
        return None

    def _close_input(self) -> None:
        if self._input is not None:
            os.close(self._input)
            self._input = None


def _environment(main: psutil.Process) -> Mapping[str, str]:
    """From the process itself, since it may hold secrets and so is kept in no file."""
    try:
        return main.environ()
    except psutil.AccessDenied:
        raise RefusedError("the job's process hides its environment, as one that changes its user does") from None


def _data_limit(attempt: Attempt, main: psutil.Process) -> str:
    if files.read_record(attempt.folder / LIMITS).get("enforcement") != "rlimit":
        return ""
    limit = main.rlimit(psutil.RLIMIT_DATA)[0]
    return "" if limit == psutil.RLIM_INFINITY else str(limit // 1024)
