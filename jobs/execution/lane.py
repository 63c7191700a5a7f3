"""A few threads for long copies, which all owners share."""

from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from threading import Lock, Thread


class Lane:
    """Runs a few tasks at once, and takes their owners in turn. A task must not raise.

    Its threads are daemons, because a copy may take far longer than a worker may take to stop.
    """

    def __init__(self, name: str, at_once: int, of_one_owner: int) -> None:
        self._name, self._idle, self._of_one_owner = name, at_once, of_one_owner
        self._running = Counter[str]()
        self._lock = Lock()
        self._waiting: OrderedDict[str, deque[Callable[[], None]]] = OrderedDict()

    def add(self, owner: str, task: Callable[[], None]) -> None:
        with self._lock:
            self._waiting.setdefault(owner, deque()).append(task)
            if self._idle:
                Thread(target=self._work, name=self._name, daemon=True).start()
                self._idle -= 1

    def _work(self) -> None:
        while turn := self._next():
            owner, task = turn
            task()
            with self._lock:
                self._running[owner] -= 1

    def _next(self) -> tuple[str, Callable[[], None]] | None:
        with self._lock:
            owner = next((each for each in self._waiting if self._running[each] < self._of_one_owner), None)
            if owner is None:
                self._idle += 1
                return None
            if len(tasks := self._waiting.pop(owner)) > 1:
                self._waiting[owner] = tasks
            self._running[owner] += 1
            return owner, tasks.popleft()
