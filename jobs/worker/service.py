"""The threads that every worker runs beside its Celery tasks."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from threading import Event, Thread

from django.db import OperationalError
from django.db.models.functions import Now

from jobs import counters, installation, wakeups
from jobs.catalogue import load_plugin
from jobs.database_copies import status
from jobs.db.transactions import borrowed_connection, is_migrated, storable
from jobs.execution import subscriptions
from jobs.execution.dispatcher import SHUTDOWN_PATIENCE_SECONDS
from jobs.execution.engine_manager import EngineManager
from jobs.hosts import connection_check, discovery, isolation_check
from jobs.hosts.liveness import heartbeat_seconds
from jobs.models import Plugin, Worker
from jobs.storage import probing
from jobs.util.error_log import ThrottledErrorLog
from jobs.util.loop import Loop
from jobs.worker.admission_loop import AdmissionLoop
from jobs.worker.background_scheduler import BackgroundScheduler
from jobs.worker.leader import Leader
from jobs.worker.tasks import BACKGROUND_TASKS

logger = logging.getLogger(__name__)

RECONNECT_SECONDS = 1.0
PING_SECONDS = 5.0
STORAGE_PROBE_SECONDS = 15.0


class WorkerService:
    """Keeps an engine manager for each engine of each plugin, and passes wake-ups on to them."""

    def __init__(self, name: str, on_turn: Callable[[], None] = lambda: None) -> None:
        self.name = f"{name} (pid {os.getpid()})"
        self._on_turn = on_turn
        self._stopping = Event()
        self._managers: dict[tuple[int, datetime], list[EngineManager]] = {}  # by plugin, as it was last saved
        self._status: status.DatabaseStatus | None = None
        self._saw_restart = False
        leader = Leader(self.name, self._stopping)
        self._background = BackgroundScheduler(BACKGROUND_TASKS, lambda: leader.is_leading, self._stopping)
        self._admission_loop = AdmissionLoop(self._stopping)
        error_log = ThrottledErrorLog(logger, "reading the plugins")
        self._refresher = Loop(
            "refresher", self._turn, error_log, every=heartbeat_seconds(), stopping=self._stopping, last=self._sign_off
        )
        self._loops = [self._admission_loop, self._background, self._refresher, leader]
        self._storage_problem: str | None = None  # until the first probe
        error_log = ThrottledErrorLog(logger, "probing storage")
        # It is not waited for at the end, since a mount that hangs would hold the worker up.
        self._prober = Loop(
            "storage-prober", self._probe_storage, error_log, every=STORAGE_PROBE_SECONDS, stopping=self._stopping
        )
        error_log = ThrottledErrorLog(logger, "listening for wake-ups")
        self._listener = Loop("wakeups", self._listen, error_log, every=RECONNECT_SECONDS, stopping=self._stopping)
        error_log = ThrottledErrorLog(logger, "waiting for the database")
        self._startup = Loop("startup", self._start_if_migrated, error_log, every=RECONNECT_SECONDS)

    def start(self) -> None:
        self._startup.start()

    def stop(self) -> None:
        """Finish the steps that are under way, and hand the leases back. Containers keep running."""
        self._stopping.set()
        wakeups.take_own(None)
        for thread in (self._startup, self._prober, *self._loops, *self._all_managers()):
            thread.stop()
        give_up_at = time.monotonic() + SHUTDOWN_PATIENCE_SECONDS + 1
        for thread in (*self._loops, *self._all_managers()):
            if thread.is_alive():
                thread.join(max(0.0, give_up_at - time.monotonic()))

    def _start_if_migrated(self) -> None:
        with suppress(OSError):
            self._on_turn()
        with borrowed_connection():
            if not is_migrated():
                raise OperationalError("it lacks migrations: run `resman manage migrate`")
        self._startup.stop()
        for loop in (*self._loops, self._listener, self._prober):
            loop.start()
        if not self._stopping.is_set():
            wakeups.take_own(self._take_own_wakeup)

    def _turn(self) -> None:
        with suppress(OSError):  # only a probe suffers
            self._on_turn()
        with borrowed_connection():
            self._refresh()
            counters.flush_timings()

    def _probe_storage(self) -> None:
        self._storage_problem = storable(probing.problem(try_writing=self._storage_problem != ""))

    def _sign_off(self) -> None:
        for manager in self._all_managers():  # the last turn may have started some
            manager.stop()
        with borrowed_connection():
            Worker.objects.filter(name=self.name).delete()

    def _refresh(self) -> None:
        installation.key()  # makes the row of a new installation
        if (own := status.review()) != self._status:
            self._follow(own)
        if own is None:
            return
        plugins = {(plugin.pk, plugin.updated_at): plugin for plugin in Plugin.objects.current() if not own.doubt}
        for outdated in self._managers.keys() - plugins.keys():
            for manager in self._managers.pop(outdated):
                manager.stop()
        problems = {manager.plugin.name: manager.problem for manager in self._all_managers() if manager.problem}
        for version in plugins.keys() - self._managers.keys():
            plugin = plugins[version]
            try:
                engines = load_plugin(plugin).engines(own.key)
            except Exception as error:  # one broken plugin must not cost the others their engine managers
                problems[plugin.name] = str(error)
                continue
            self._managers[version] = [
                EngineManager(plugin, engine, self.name, own, self._saw_restart) for engine in engines
            ]
            for manager in self._managers[version]:
                manager.start()
        problems = {name: storable(why) for name, why in problems.items()}
        Worker.objects.bulk_create(
            [Worker(name=self.name, seen_at=Now(), problems=problems, storage_problem=self._storage_problem or "")],
            update_conflicts=True,
            unique_fields=["name"],
            update_fields=["seen_at", "problems", "storage_problem"],
        )

    def _follow(self, own: status.DatabaseStatus | None) -> None:
        """The database has restarted, was swapped, or was adopted: what the engine managers know of it is void."""
        before, self._status = self._status, own
        self._saw_restart = bool(before and not before.doubt)
        for manager in self._all_managers():
            manager.stop()
        self._managers = {}
        if own and own.key != installation.key():
            installation.key.cache_clear()
        subscriptions.set_installation_queue(wakeups.installation_queue() if own and not own.doubt else "")
        if own and own.doubt:
            logger.error("%s This worker starts, stops and removes nothing. %s", own.doubt, status.REMEDY)

    def _listen(self) -> None:
        with borrowed_connection():
            key, channel = installation.key(), wakeups.worker_channel()
        with wakeups.redis_client().pubsub() as subscription:
            subscription.subscribe(channel)
            pinged = False
            while not self._stopping.is_set():
                with borrowed_connection():
                    if key != installation.key():
                        return  # `resman manage adopt --new` has changed the channel
                if message := subscription.get_message(timeout=PING_SECONDS):
                    pinged = False
                    if message["type"] == "message":
                        self._pass_on(message["data"].decode())
                elif pinged:
                    return  # the connection died without a word
                else:
                    pinged = True
                    subscription.ping()

    def _take_own_wakeup(self, topic: str) -> bool:
        if topic == wakeups.ADMISSION_TOPIC:
            self._admission_loop.wake()
            return True
        if topic.startswith(wakeups.BACKGROUND_TOPIC):
            return self._background.look_soon(topic.removeprefix(wakeups.BACKGROUND_TOPIC))
        return any(manager.pass_on(topic) for manager in self._all_managers())

    def _pass_on(self, topic: str) -> None:
        if topic.startswith(wakeups.BACKGROUND_TOPIC):
            self._background.look_soon(topic.removeprefix(wakeups.BACKGROUND_TOPIC))
        if topic.startswith(connection_check.TOPIC):
            Thread(target=connection_check.answer, args=(self.name, topic), name="probe", daemon=True).start()
        if topic.startswith(discovery.TOPIC):
            Thread(target=discovery.answer, args=(topic,), name="discovery", daemon=True).start()
        if topic.startswith(isolation_check.TOPIC):
            Thread(target=isolation_check.answer, args=(self.name, topic), name="isolation", daemon=True).start()
        if topic == wakeups.PLUGINS_TOPIC:
            self._refresher.wake()
        for manager in self._all_managers():
            manager.pass_on(topic)

    def _all_managers(self) -> list[EngineManager]:
        return [manager for managers in list(self._managers.values()) for manager in managers]
