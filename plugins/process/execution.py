"""Commands beside a running job: in its folder, with its environment, and under its limits."""

import os
import signal
import subprocess
import termios
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress

import psutil

from plugins.channels import Session, TerminalSize
from plugins.errors import RefusedError
from plugins.process.attempt import LIMITS, VISITED, Attempt
from plugins.process.launch import DEFAULT_PATH
from plugins.process.strays import MARKER_VARIABLE
from plugins.process.streams import Streams
from plugins.process.supervisor import files
from plugins.values import Phase

HANG_UP_SECONDS = 1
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


class Execution(Streams):
    def __init__(self, attempt: Attempt, command: Sequence[str], terminal: TerminalSize | None) -> None:
        main = psutil.Process(int(files.read_record(attempt.folder / files.RUNNING)["pid"]))
        env = {"PATH": DEFAULT_PATH, **_environment(main), MARKER_VARIABLE: attempt.id}
        limits = [_data_limit(attempt, main), *attempt.cgroups()]
        with ExitStack() as theirs, ExitStack() as on_failure:
            if terminal:
                master, stdin = os.openpty()
                termios.tcsetwinsize(master, (terminal.rows, terminal.columns))
                writer, stdout, stderr, outputs = os.dup(master), stdin, stdin, {master: False}
                env["TERM"] = "xterm"
            else:
                (stdin, writer), (output, stdout), (errors, stderr) = os.pipe(), os.pipe(), os.pipe()
                outputs = {output: False, errors: True}
            for descriptor in {stdin, stdout, stderr}:
                theirs.callback(os.close, descriptor)
            for descriptor in (writer, *outputs):
                on_failure.callback(os.close, descriptor)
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
        super().__init__(writer, outputs, has_terminal=terminal is not None)

    def close(self) -> None:
        super().close()
        for number in (signal.SIGHUP, signal.SIGKILL):
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                if self._process.poll() is None:
                    os.killpg(self._process.pid, number)
                self._process.wait(HANG_UP_SECONDS)

    def exit_code(self) -> int | None:
        try:
            code = self._process.wait(HANG_UP_SECONDS)
        except subprocess.TimeoutExpired:
            return None
        return code if code >= 0 else 128 - code

    def _has_exited(self) -> bool:
        return self._process.poll() is not None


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
