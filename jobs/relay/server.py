"""Takes the calls for one engine, in the worker that supervises it."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from threading import Event, Lock, Thread
from typing import Any

from django.conf import settings
from redis import Redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from jobs.db.transactions import borrowed_connection
from jobs.models import Attempt, AttemptState
from jobs.relay import protocol
from jobs.relay.connection import Connection
from jobs.relay.own_command import OwnCommand
from jobs.relay.protocol import Call, Kind, Purpose, RelayError
from jobs.util.error_log import ThrottledErrorLog
from jobs.util.loop import Loop
from plugins.base import Engine
from plugins.channels import Channel

logger = logging.getLogger(__name__)

WAIT_SECONDS = 5
RECONNECT_SECONDS = 1
# For one job, and for one engine. They are counted apart, so that an endpoint's visitors cannot lock the owner out.
LIMITS = {"sessions": (16, 128), "connections": (64, 256), "forwarded connections": (128, 512)}
KINDS = {Purpose.CONNECT: "connections", Purpose.FORWARD: "forwarded connections"}


class RelayServer(Loop):
    def __init__(self, engine_id: int, engine: Engine, stopping: Event) -> None:
        error_log = ThrottledErrorLog(logger, "waiting for calls into jobs")
        super().__init__(
            f"relay-server-{engine.name}", self._take_calls, error_log, every=RECONNECT_SECONDS, stopping=stopping
        )
        self._engine_id, self._engine = engine_id, engine
        self._redis: Any = Redis.from_url(
            settings.RESMAN_REDIS_URL,
            retry=Retry(NoBackoff(), 0),  # a command that is sent again could repeat a frame
            max_connections=4 * sum(for_engine for _, for_engine in LIMITS.values()),
            **protocol.REDIS_OPTIONS,
        )
        self._open: Counter[tuple[str, int | None]] = Counter()  # by kind and job; None is all of them
        self._counting = Lock()

    def _take_calls(self) -> None:
        while not self._stopping.is_set():
            with borrowed_connection():
                prefix = protocol.key_prefix()
            with borrowed_connection():
                self._take_next(prefix)

    def _take_next(self, prefix: str) -> None:
        calls_key = protocol.calls_key(prefix, self._engine_id)
        if not (popped := self._redis.blpop([calls_key], WAIT_SECONDS)):
            return
        channel_id = popped[1].decode()
        if self._stopping.is_set():  # it is the next supervisor's
            self._redis.pipeline().lpush(calls_key, channel_id).expire(calls_key, protocol.SILENCE_SECONDS).execute()
            return
        keys = protocol.Keys.of(prefix, channel_id)
        sealed, _ = self._redis.pipeline().get(keys.call).delete(keys.call).execute()
        if not sealed or (call := Call.unsealed(sealed.decode())).channel_id != channel_id:
            return
        line = Connection(self._redis, keys, self._stopping)
        running = Attempt.objects.filter(pk=call.attempt_id, engine=self._engine_id, state=AttemptState.RUNNING)
        if attempt := running.only("job", "container_id").first():
            Thread(target=self._serve, args=(line, call, attempt), name="relay", daemon=True).start()
        else:
            line.end(Kind.REFUSED, "The container is not running.")

    def _serve(self, line: Connection, call: Call, attempt: Attempt) -> None:
        try:
            with self._room(KINDS.get(call.purpose, "sessions"), attempt.job_id):
                line.serve(partial(self._open_channel, call, attempt.container_id))
        except RelayError as error:
            line.end(Kind.FAILED, str(error))

    def _open_channel(self, call: Call, container_id: str) -> Channel:
        match call.purpose:
            case Purpose.EXECUTE:
                return self._engine.execute(container_id, call.command, call.terminal)
            case Purpose.CONNECT:
                return self._engine.connect(container_id, call.port)
            case Purpose.FORWARD:
                return self._engine.forward(container_id, call.port)
        return OwnCommand(self._engine, container_id, call.terminal, is_first=call.purpose == Purpose.ATTACH)

    @contextmanager
    def _room(self, kind: str, job_id: int) -> Iterator[None]:
        for_job, for_engine = LIMITS[kind]
        taken = Counter([(kind, job_id), (kind, None)])
        with self._counting:
            if self._open[kind, job_id] >= for_job:
                raise RelayError(f"The job has {for_job} open {kind}, which is the most.")
            if self._open[kind, None] >= for_engine:
                raise RelayError(f"The job's engine has {for_engine} open {kind}, which is the most.")
            self._open += taken
        try:
            yield
        finally:
            with self._counting:
                self._open -= taken
