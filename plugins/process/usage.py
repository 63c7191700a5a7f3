"""Adds up what the processes of attempts use, in one pass over the machine's processes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime

import psutil

from plugins.process.attempt import Attempt
from plugins.process.supervisor import files
from plugins.values import Phase, Usage


def measure(attempts: Iterable[Attempt]) -> dict[str, Usage]:
    children: defaultdict[int, list[psutil.Process]] = defaultdict(list)
    parents = {}
    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            parents[pid] = process.ppid()
            children[parents[pid]].append(process)
    measured = {}
    for attempt in attempts:
        main_pid = int(files.read_record(attempt.folder / files.RUNNING).get("pid", -1))
        # The main process's parent is the supervisor, which adopts whatever detaches itself.
        if main_pid in parents and attempt.phase() is Phase.RUNNING:
            measured[attempt.id] = _add_up(_descendants(parents[main_pid], children))
    return measured


def _descendants(pid: int, children: Mapping[int, Sequence[psutil.Process]]) -> list[psutil.Process]:
    found = list(children.get(pid, ()))
    for process in found:
        found.extend(children.get(process.pid, ()))
    return found


def _add_up(processes: Iterable[psutil.Process]) -> Usage:
    cpu_seconds, memory_bytes, transfers = 0.0, 0, []
    for process in processes:
        with suppress(psutil.Error), process.oneshot():
            times = process.cpu_times()
            cpu_seconds += times.user + times.system + times.children_user + times.children_system
            memory_bytes += process.memory_info().rss
            if hasattr(process, "io_counters"):  # macOS has none
                transfers.append(process.io_counters())
    return Usage(
        measured_at=datetime.now(UTC),
        cpu_seconds=cpu_seconds,
        memory_bytes=memory_bytes,
        disk_read_bytes=sum(each.read_bytes for each in transfers) if transfers else None,
        disk_written_bytes=sum(each.write_bytes for each in transfers) if transfers else None,
    )
