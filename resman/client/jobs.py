"""The client's calls that find jobs, change them and read their history."""

import uuid
from collections.abc import Iterator
from typing import Unpack

import httpx

from resman.client.catalogue import CatalogueCalls
from resman.client.changes import Changes, changes_body
from resman.client.errors import ApiError
from resman.client.names import NameCalls
from resman.client.records import Attempt, Event, FlowEndpoint, Job
from resman.client.submissions import check_keywords
from resman.client.transport import NODE_PATH

HISTORY_PAGE = 1000

JobLike = Job | int | str


class JobCalls(CatalogueCalls, NameCalls):
    def jobs(self, where: str | None = None, *, newest_first: bool = False, with_hosts: bool = False) -> Iterator[Job]:
        """`with_hosts` gives each its `hosts`: where it runs, or once it has ended, where it ran."""
        pages = self._pages("/jobs", where, newest_first=newest_first, params={"with_hosts": with_hosts or None})
        return map(Job.model_validate, pages)

    def job(self, job: JobLike, *, unique: bool = False, live: bool = False) -> Job:
        """Reads it afresh. Of several jobs with one name this is your newest, or with `unique` an error.

        With `live` as well, your only live job of that name counts as unique.
        """
        if isinstance(job, str):
            return Job.model_validate(self._meant("job", job, unique=unique, live=live))
        return Job.model_validate(self.request("GET", f"/jobs/{self._id(job)}"))

    def update(self, job: JobLike, *, idempotency_key: str | None = None, **changes: Unpack[Changes]) -> Job:
        """Changes a live job's timeout, or a waiting one's other options. However often it is sent, it counts once."""
        check_keywords(self.update, Changes, changes)
        body = changes_body(changes, lambda name: self.queue(name).id)
        path, headers = f"/jobs/{self._live_id(job)}", {"Idempotency-Key": idempotency_key or str(uuid.uuid4())}
        return Job.model_validate(self.request("PATCH", path, json=body, headers=headers))

    def cancel(self, job: JobLike) -> None:
        self._control(self._live_id(job), "cancel")

    def clean(self, job: JobLike) -> None:
        self._control(self._id(job, unique=True), "clean")

    def cancel_matching(self, where: str) -> int:
        """Cancels every live job that matches and that you may control, whoever owns it. Returns how many."""
        return self.request("POST", "/jobs/cancel", json={"filter_exp": where})

    def clean_matching(self, where: str) -> int:
        """Cleans every job that matches and that you may control, whoever owns it. Returns how many."""
        return self.request("POST", "/jobs/clean", json={"filter_exp": where})

    def release(self, job: JobLike) -> None:
        self._control(self._live_id(job), "release")

    def flow_endpoints(self, job: JobLike) -> list[FlowEndpoint]:
        """The URLs of a flow's exposed ports. Only those who may stop it get any."""
        try:
            found = self.request("GET", f"{NODE_PATH}/job/{self._id(job)}/endpoints")["urls"]
        except ApiError as error:
            if error.status != httpx.codes.BAD_REQUEST:  # the Node API's way to say that there are none
                raise
            return []
        return [
            FlowEndpoint(op=it["opID"], port=it["port"], url=it["url"], status=it["status"]) for it in found.values()
        ]

    def attempts(self, job: JobLike, where: str | None = None) -> Iterator[Attempt]:
        return map(Attempt.model_validate, self._pages(f"/jobs/{self._id(job)}/attempts", where, size=HISTORY_PAGE))

    def events(self, job: JobLike, where: str | None = None) -> Iterator[Event]:
        pages = self._pages(f"/jobs/{self._id(job)}/events", where, key="number", size=HISTORY_PAGE)
        return map(Event.model_validate, pages)

    def _id(self, job: JobLike, *, unique: bool = False) -> int:
        if isinstance(job, str):
            job = self.job(job, unique=unique)
        return job if isinstance(job, int) else job.id

    def _live_id(self, job: JobLike) -> int:
        return self._id(self.job(job, unique=True, live=True) if isinstance(job, str) else job)

    def _control(self, job_id: int, action: str) -> None:
        self.request("POST", f"/jobs/{job_id}/{action}", repeatable=True)
