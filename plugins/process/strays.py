"""Finds and kills the processes of an attempt whose supervisor is gone."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from plugins.errors import UnreachableError

MARKER_VARIABLE = "RESMAN_PROCESS_ID"
KILL_SECONDS = 10
START_TIME_SLACK_SECONDS = 2  # the kernel gives its boot time in whole seconds


def kill_strays(attempt_id: str, cgroups: Sequence[str], running: Mapping[str, str]) -> None:
    """A pid alone proves nothing, since it may be another process's by now.

    A process is the job's if it is in the job's cgroups, has the job's marker in its environment, is the main process
    by both pid and start time, or shares a session with such a one.
    """
    deadline = time.monotonic() + KILL_SECONDS
    sessions: set[int] = set()
    while True:
        members = _cgroup_members(cgroups)
        living = _living_processes()
        sessions.update(
            session
            for process, session in living
            if process.pid in members or is_marked(process, attempt_id) or _is_main(process, running)
        )
        strays = [process for process, session in living if session in sessions]
        if not strays:
            return
        if time.monotonic() > deadline:
            raise UnreachableError(f"process {strays[0].pid} of {attempt_id} does not end, even by SIGKILL")
        for process in strays:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.01)


def _cgroup_members(cgroups: Sequence[str]) -> set[int]:
    members: set[int] = set()
    for cgroup in cgroups:
        with suppress(OSError):
            for listing in Path(cgroup).rglob("cgroup.procs"):
                members.update(map(int, listing.read_text().split()))
    return members


def _living_processes() -> list[tuple[psutil.Process, int]]:
    """Each with its session. A job has sessions of its own, so the worker's, and unknown ones (0), are left out."""
    living = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process, session = psutil.Process(pid), os.getsid(pid)
            if session not in (0, os.getsid(0)) and process.status() != psutil.STATUS_ZOMBIE:
                living.append((process, session))
    return living


def is_marked(process: psutil.Process, attempt_id: str) -> bool:
    with suppress(psutil.Error, OSError):
        return process.environ().get(MARKER_VARIABLE) == attempt_id
    return False


def _is_main(process: psutil.Process, running: Mapping[str, str]) -> bool:
    return (
        str(process.pid) == running.get("pid")
        and abs(process.create_time() - float(running["started_at"])) < START_TIME_SLACK_SECONDS
    )
