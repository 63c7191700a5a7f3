"""Keeps children running."""

import logging
import time
from collections import defaultdict
from dataclasses import dataclass

from resman.local.child import Child
from resman.local.errors import LocalError

logger = logging.getLogger(__name__)

PAUSES_SECONDS = (0, 0.5, 1, 2, 5)  # from one restart to the next, the last for ever
RECOVERED_SECONDS = 60


@dataclass
class Restarts:
    """Those of one child that followed each other closely."""

    count: int = 0
    last_at: float = 0
    failure: str = ""  # why the last one started no process


class Supervisor:
    def __init__(self) -> None:
        self._tiers: list[tuple[Child, ...]] = []
        self._restarts: defaultdict[str, Restarts] = defaultdict(Restarts)

    def start(self, *children: Child) -> None:
        """Starts children that need those started before them, but not each other, and waits until they are ready."""
        self._tiers.append(children)
        for child in children:
            child.start()
        for child in children:
            child.wait_until_ready()

    def restart_ended(self) -> None:
        """Never gives up: a child that once ran most likely waits for something, such as room on a disk."""
        for tier in self._tiers:
            for child in tier:
                if ending := child.ending():
                    self._restart(child, ending)

    def stop(self) -> None:
        while self._tiers:
            tier = self._tiers.pop()
            for child in tier:
                child.ask_to_stop()
            for child in tier:
                child.stop()

    def _restart(self, child: Child, ending: str) -> None:
        if time.monotonic() - self._restarts[child.name].last_at > RECOVERED_SECONDS:
            del self._restarts[child.name]
        restarts = self._restarts[child.name]
        if time.monotonic() - restarts.last_at < PAUSES_SECONDS[min(restarts.count, len(PAUSES_SECONDS) - 1)]:
            return
        try:
            _report(child, ending, restarts.count)
            child.start()
        except (LocalError, OSError) as error:
            if str(error) != restarts.failure:
                logger.warning("Could not start %s, and will try again: %s", child.name, error)
            restarts.failure = str(error)
        restarts.count += 1
        restarts.last_at = time.monotonic()


def _report(child: Child, ending: str, restarts: int) -> None:
    """Falls silent about a child that keeps ending."""
    if restarts < len(PAUSES_SECONDS):
        logger.warning("%s %s; starting it again. Its log is %s", child.name, ending, child.log_path)
    elif restarts == len(PAUSES_SECONDS):
        words = "%s %s, after %d restarts. Trying again every %g s. %s"
        logger.warning(words, child.name, ending, restarts, PAUSES_SECONDS[-1], child.last_words())
