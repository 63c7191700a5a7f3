"""A long poll for the ends of many jobs. `ManyWaits` declares the operation, and `ManyPolls` serves it."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Literal, NoReturn

from django.http import HttpRequest
from pydantic import BaseModel, Field, RootModel, field_validator
from rest_framework.request import Request
from starlette import requests, responses

from jobs import access
from jobs.models import Job, JobStatus
from jobs.replicas import ReplicaCounts, count_replicas
from jobs.state.unit_of_work import SUBMITTED_COLUMNS
from resman.api.errors import DATABASE_ERRORS
from resman.api.openapi import operation
from resman.api.parsing import parse_query
from resman.api.rendering import JsonRenderer
from resman.api.resources.waiting import HEADERS, WaitQuery
from resman.api.streaming.bridge import until_client_leaves
from resman.api.streaming.threads import DatabaseThreads
from resman.api.streaming.wakeups import Wakeups
from resman.api.views import ApiViewSet, AsyncOnlyError

MAX_IDS = 500  # their query still passes a proxy that allows a line 8 KiB
REST_SECONDS = 0.1  # between looks, as a job's output wakes its waiters too
_UNREAD = [name for name in SUBMITTED_COLUMNS if name != "only_replicas"]


class ManyQuery(WaitQuery):
    ids: str = Field(pattern=r"^[0-9]{1,18}(,[0-9]{1,18})*$", description=f"Up to {MAX_IDS}, between commas.")
    until: Literal["all", "any"] = Field("all", description="Whether all of them must have ended, or one.")

    @field_validator("ids")
    @classmethod
    def _check_count(cls, ids: str) -> str:
        if ids.count(",") >= MAX_IDS:
            raise ValueError(f"One request waits for at most {MAX_IDS} jobs")
        return ids

    @property
    def job_ids(self) -> list[int]:
        return sorted({int(each) for each in self.ids.split(",")})

    def is_over(self, live: int) -> bool:
        return live == 0 or (self.until == "any" and live < len(self.job_ids))


class JobProgress(BaseModel):
    id: int
    status: JobStatus
    replicas: ReplicaCounts


class JobProgressList(RootModel[list[JobProgress]]):
    pass


class ManyWaits(ApiViewSet):
    abilities = {"retrieve": access.Ability.READ_JOBS}

    @operation("jobs-wait_for_jobs", "Wait for many jobs to end", query=ManyQuery, reply=JobProgressList)
    def retrieve(self, request: Request) -> NoReturn:
        """Answers when they have ended, or else at the timeout. If one is not found, it answers at once without it."""
        raise AsyncOnlyError


class ManyPolls:
    """Holds no thread and no database connection while it waits, and looks at all of its jobs with one query."""

    def __init__(self, threads: DatabaseThreads, wakeups: Wakeups) -> None:
        self._threads, self._wakeups = threads, wakeups

    async def serve(self, request: requests.Request, asked: HttpRequest) -> responses.Response:
        query, jobs = await self._threads.run(partial(_find, asked))
        if query.timeout and len(jobs) == len(query.job_ids) and not query.is_over(sum(job.is_live for job in jobs)):
            waits = [asyncio.create_task(each) for each in (self._until_over(query), until_client_leaves(request))]
            try:
                done, _ = await asyncio.wait(waits, timeout=query.timeout, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    task.result()
            finally:
                for task in waits:
                    task.cancel()
            _, jobs = await self._threads.run(partial(_find, asked))  # checks the token again too
        body = await self._threads.run(partial(_render, jobs))
        return responses.Response(body, headers=HEADERS, media_type=JsonRenderer.media_type)

    async def _until_over(self, query: ManyQuery) -> None:
        live = Job.objects.live().filter(pk__in=query.job_ids)
        with self._wakeups.watch_all(query.job_ids) as waiter:
            while True:
                try:
                    if query.is_over(await self._threads.run(live.count)):
                        return
                except DATABASE_ERRORS:  # the jobs outlive a restart of the database, and so does the wait
                    waiter.wake_at_next_poll()
                await asyncio.sleep(REST_SECONDS)
                await waiter.wait()


def _find(request: HttpRequest) -> tuple[ManyQuery, list[Job]]:
    caller, query = ManyWaits.admit(request, "retrieve"), parse_query(ManyQuery, request)
    return query, list(access.visible_jobs(caller).filter(pk__in=query.job_ids).defer(*_UNREAD).order_by("pk"))


def _render(jobs: Sequence[Job]) -> bytes:
    counts = count_replicas(jobs)
    return JsonRenderer().render(
        [JobProgress(id=job.pk, status=JobStatus(job.status), replicas=counts[job.pk]) for job in jobs]
    )
