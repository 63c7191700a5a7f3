"""Pulls images in threads of their own, so that a slow registry holds up nothing else."""

from collections import OrderedDict
from concurrent.futures import Future
from threading import Lock, Semaphore, Thread

from plugins.base import Engine
from plugins.values import RegistryLogin, Workload

CONCURRENT_PULLS = 8
STEPS_REMEMBERED = 1000


class Puller:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._lock = Lock()
        self._turns = Semaphore(CONCURRENT_PULLS)
        self._under_way: dict[tuple[str | None, RegistryLogin | None], Future[None]] = {}
        self._by_step: OrderedDict[int, Future[None]] = OrderedDict()

    def pull(self, workload: Workload) -> Future[None]:
        """Begin a pull, or join the one of this image that is under way with the same login."""
        key = workload.image, workload.registry_login
        with self._lock:
            if key not in self._under_way:
                self._under_way[key] = Future()
                # A daemon, because a pull may take far longer than a worker may take to stop.
                Thread(target=self._run, args=[workload], name="pull", daemon=True).start()
            return self._under_way[key]

    def pull_once_for(self, step_id: int, workload: Workload) -> Future[None]:
        """All replicas of a step share one pull, unless it failed."""
        known = self._by_step.get(step_id)
        if known and not (known.done() and known.exception()):
            return known
        pull = self.pull(workload)
        with self._lock:
            self._by_step[step_id] = pull
            if len(self._by_step) > STEPS_REMEMBERED:
                self._by_step.popitem(last=False)
        return pull

    def _run(self, workload: Workload) -> None:
        failure = None
        try:
            with self._turns:
                self._engine.pull(workload)
        except Exception as error:
            failure = error
        with self._lock:
            outcome = self._under_way.pop((workload.image, workload.registry_login))
        if failure:
            outcome.set_exception(failure)
        else:
            outcome.set_result(None)
