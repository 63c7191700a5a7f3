"""Periodic work that may be slow, and so must not hold up the timers. Each chore is safe to run twice at once."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from threading import Thread

from jobs.database import borrowed_connection
from jobs.execution.trouble import Troubles

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Chore:
    work: Callable[[], object]
    every_seconds: float


CHORES: list[Chore] = []


class Chores:
    def __init__(self) -> None:
        self._troubles = {chore: Troubles(logger, chore.work.__name__) for chore in CHORES}
        self._due_at = dict.fromkeys(CHORES, 0.0)

    def begin_due(self) -> None:
        for chore, due_at in self._due_at.items():
            if time.monotonic() >= due_at:
                self._due_at[chore] = float("inf")
                Thread(target=self._do, args=[chore], name=chore.work.__name__, daemon=True).start()

    def _do(self, chore: Chore) -> None:
        try:
            with borrowed_connection():
                chore.work()
        except Exception as error:
            self._troubles[chore].note(error)
        self._due_at[chore] = time.monotonic() + chore.every_seconds
