"""Stored outputs, for tests that need no runtime."""

from contextlib import contextmanager

from django.utils import timezone

from jobs import state
from jobs.models import Reason
from jobs.outputs import storing
from jobs.outputs.reading import StoredOutputs
from jobs.outputs.versions import Choice
from jobs.state.admission import admit_waiting_jobs
from plugins import archives
from plugins.archives import Entry, Kind
from plugins.values import ContainerState, Phase
from plugins.workspaces import NoSuchFileError
from tests.resman.admin.support import add_attempt
from tests.support.simulated import latest_attempt, report, start


class Tree:
    """A stand-in for an engine's workspaces. By path, it takes a file's bytes or an `Entry`."""

    def __init__(self, files):
        self._files = files

    @contextmanager
    def pack_content(self, workload, path):
        found = {name: it for name, it in self._files.items() if f"{name}/".startswith(f"{path}/")}
        if not found:
            raise NoSuchFileError(path)
        members = [] if path in found else [(Entry(path, Kind.FOLDER, mode=0o755), ())]
        for name, it in found.items():
            members.append((it, ()) if isinstance(it, Entry) else (Entry(name, size=len(it), modified=10**9), [it]))
        yield archives.write(members)


def exit_with(job, code=0, replica=0):
    attempt = latest_attempt(job, replica)
    container = ContainerState(id=attempt.container_id, phase=Phase.ENDED, exit_code=code)
    reason = Reason.EXIT_CODE if code else None
    return report(state.Ended(attempt, reason, f"exited with code {code}", container, can_store=True))


def start_all(job):
    admit_waiting_jobs()
    for attempt in job.attempts.filter(state="assigned"):
        start(job, attempt.replica)


def leave(job, files, code=0, replica=0):
    """Run a replica of a job on a simulated engine, and have it end with these files in its workspace."""
    start_all(job)
    if not (attempt := exit_with(job, code, replica)).is_storing:
        return attempt
    storing.store_outputs(attempt.pk, Tree(files), iter)
    return report(state.Stored(attempt))


def add_outputs(job, files):
    """As if an attempt had stored the top files and folders among these."""
    job.outputs = sorted({path.partition("/")[0] for path in files})
    job.save(update_fields=["outputs"])
    attempt = add_attempt(job, state="failed", finished_at=timezone.now(), removed=True)
    for path in job.outputs:
        attempt.outputs.create(job=job, owner=job.owner, path=path)
    storing.store_outputs(attempt.pk, Tree(files), iter)


def stored(job, path="", **choice):
    """By path, a file's bytes, a link's target, a folder's mode, or why it was not stored."""
    tar = StoredOutputs(job.owner, job, Choice(**choice)).archive(path, lambda: 1024**2)
    return contents(tar)


def contents(tar):
    return {
        entry.path: b"".join(content) if entry.kind is Kind.FILE else entry.target or entry.error or entry.mode
        for entry, content in archives.read(tar)
    }
