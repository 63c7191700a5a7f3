"""Staying with a pipeline until it ends: why its steps wait, and what they print."""

import threading
from collections.abc import Collection
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Unpack

from resman.cli.console import Console
from resman.cli.following import BUSY_POLL_SECONDS, follow
from resman.client import Client, Job, Pipeline, PipelineStep
from resman.client.logs import LogChoice

MOST_STEPS = 16  # that are followed at once. The output of the others is shown later.
FIRST_POLL_SECONDS = 0.1  # when a step has ended, the next is about to start


def follow_pipeline(
    client: Client, pipeline: Pipeline, console: Console, but: Collection[int] = (), **choice: Unpack[LogChoice]
) -> Pipeline:
    """Returns the ended pipeline once all output is written, `but` that of these jobs.

    A step's output comes after that of the steps that it needs.
    """
    shown, following = set(but), set[int]()
    told: dict[int, str | None] = {}
    ends: SimpleQueue[int | Exception] = SimpleQueue()

    def show(step: PipelineStep) -> None:
        try:
            job = follow(client, client.job(step.job_id), console, step=step.name, **choice)
            console.say(f"step {step.name} (job {job.id}) {_ending(job)}")
        except Exception as error:
            ends.put(error)
        else:
            ends.put(step.job_id)

    pause = FIRST_POLL_SECONDS
    while unshown := [step for step in pipeline.steps if step.job_id not in shown]:
        names = {step.name for step in unshown}
        due = [step for step in unshown if step.job_id not in following and names.isdisjoint(step.needs)]
        for step in sorted(due, key=lambda step: step.status == "pending")[: MOST_STEPS - len(following)]:
            if step.status != "pending":
                following.add(step.job_id)
                threading.Thread(target=show, args=[step], daemon=True).start()
            elif pause == BUSY_POLL_SECONDS:
                reason = client.job(step.job_id).pending_reason
                if reason and reason != told.get(step.job_id):
                    console.say(f"step {step.name} (job {step.job_id}) waits: {reason}")
                told[step.job_id] = reason
        wait, pause = pause, min(2 * pause, BUSY_POLL_SECONDS)
        with suppress(Empty):
            if isinstance(ended := ends.get(timeout=wait), Exception):
                raise ended
            following.remove(ended)
            shown.add(ended)
            pause = FIRST_POLL_SECONDS
        pipeline = client.pipeline(pipeline)
    return pipeline


def _ending(job: Job) -> str:
    outcome = "did not run" if job.reason_code == "dependency" else job.outcome
    return f"{outcome}: {job.failed_reason}" if job.failed_reason else outcome
