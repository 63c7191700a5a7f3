"""The client's methods that wait for jobs."""

import time
from collections.abc import Iterable, Sequence
from typing import TypeVar, overload

from resman.client.errors import NotFoundError, WaitTimeoutError
from resman.client.jobs import JobCalls, JobLike
from resman.client.records import Job, Record, ReplicaCounts

LONG_POLL_SECONDS = 30
IDS_AT_ONCE = 500

Found = TypeVar("Found")


class JobProgress(Record):
    id: int
    status: str
    replicas: ReplicaCounts

    @property
    def ended(self) -> bool:
        return self.status in ("succeeded", "failed")


class WaitCalls(JobCalls):
    @overload
    def wait(self, job: JobLike, timeout: float | None = None) -> Job: ...  # type: ignore[overload-overlap]

    @overload
    def wait(self, job: Iterable[JobLike], timeout: float | None = None) -> list[Job]: ...

    def wait(self, job: JobLike | Iterable[JobLike], timeout: float | None = None) -> Job | list[Job]:
        """Returns the job once it has ended, whether or not it succeeded. Given many, it returns them all, in order."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        if isinstance(job, Job | int | str):
            return self._wait_for_one(self._id(job), deadline)
        job_ids = [self._id(each) for each in job]
        live = _live(job_ids, self.progress(job_ids))  # first, so that a wrong id is refused without a wait
        while live and time.monotonic() < deadline:
            first, live = live[:IDS_AT_ONCE], live[IDS_AT_ONCE:]
            live = _live(first, self._poll(first, _seconds_until(deadline), "all")) + live
        jobs = _in_order(job_ids, self._read(job_ids))
        if late := next((each for each in jobs if not each.ended), None):
            raise WaitTimeoutError(late, jobs)
        return jobs

    def progress(self, job_ids: Iterable[int], wait_seconds: float = 0) -> dict[int, JobProgress]:
        """By id, how far those of the jobs are that exist. It first waits so long for one of the oldest to end."""
        found: dict[int, JobProgress] = {}
        for index, some in enumerate(_in_parts(job_ids)):
            found |= self._poll(some, 0 if index else wait_seconds, "any")
        return found

    def _wait_for_one(self, job_id: int, deadline: float) -> Job:
        while True:
            query = {"timeout": _seconds_until(deadline)}
            latest = Job.model_validate(self.request("GET", f"/jobs/{job_id}/wait", params=query))
            if latest.ended:
                return latest
            if time.monotonic() >= deadline:
                raise WaitTimeoutError(latest)

    def _poll(self, job_ids: Sequence[int], seconds: float, until: str) -> dict[int, JobProgress]:
        query = {"ids": _listed(job_ids), "timeout": seconds, "until": until}
        found = self.request("GET", "/jobs/wait", params=query)
        return {each["id"]: JobProgress.model_validate(each) for each in found}

    def _read(self, job_ids: Iterable[int]) -> dict[int, Job]:
        return {job.id: job for some in _in_parts(job_ids) for job in self.jobs(f"id in ({_listed(some)})")}


def _seconds_until(deadline: float) -> float:
    return round(max(0, min(LONG_POLL_SECONDS, deadline - time.monotonic())), 3)


def _in_parts(job_ids: Iterable[int]) -> list[list[int]]:
    ordered = sorted(set(job_ids))
    return [ordered[start : start + IDS_AT_ONCE] for start in range(0, len(ordered), IDS_AT_ONCE)]


def _listed(job_ids: Iterable[int]) -> str:
    return ",".join(map(str, job_ids))


def _live(job_ids: Sequence[int], found: dict[int, JobProgress]) -> list[int]:
    return sorted({each.id for each in _in_order(job_ids, found) if not each.ended})


def _in_order(job_ids: Sequence[int], found: dict[int, Found]) -> list[Found]:
    try:
        return [found[pk] for pk in job_ids]
    except KeyError as missing:
        raise NotFoundError(f"There is no job {missing}.") from None
