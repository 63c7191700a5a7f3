"""A Celery application with one empty task: the baseline of the engine benchmark."""

import os
from itertools import count

from celery import Celery
from redis import Redis

DONE = "bench:done"
QUEUE = "bench"

app = Celery("bench")
app.conf.update(task_ignore_result=True, task_default_queue=QUEUE, worker_pool="threads", worker_concurrency=8)
_finished = count(1)


@app.task(name="empty")
def empty(batch_size: int) -> None:
    if next(_finished) % batch_size == 0:
        Redis.from_url(os.environ["CELERY_BROKER_URL"]).rpush(DONE, 1)
