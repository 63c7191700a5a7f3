"""Keeps children running."""

import logging
import time
from collections import defaultdict

from resman.local.child import Child
from resman.local.errors import LocalError

logger = logging.getLogger(__name__)

RESTART_LIMIT = 5
RESTART_WINDOW_SECONDS = 120


class Supervisor:
    def __init__(self) -> None:
        self._tiers: list[tuple[Child, ...]] = []
        self._restarts: defaultdict[str, list[float]] = defaultdict(list)

    def start(self, *children: Child) -> None:
        """Starts children that need those started before them, but not each other, and waits until they are ready."""
        self._tiers.append(children)
        for child in children:
            child.start()
        for child in children:
            child.wait_until_ready()

    def restart_ended(self) -> None:
        """Raises LocalError once a child has ended so often that another try is pointless."""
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
        now = time.monotonic()
        recent = [moment for moment in self._restarts[child.name] if now - moment < RESTART_WINDOW_SECONDS]
        if len(recent) >= RESTART_LIMIT:
            raise LocalError(f"{child.name} {ending}, after {len(recent)} restarts. {child.last_words()}")
        self._restarts[child.name] = [*recent, now]
        logger.warning("%s %s; starting it again. Its log is %s", child.name, ending, child.log_path)
        child.start()
