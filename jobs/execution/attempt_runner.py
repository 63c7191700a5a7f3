"""Takes one attempt from admitted to ended and removed, a short step at a time."""

from functools import cached_property

from jobs.execution import delays
from jobs.execution.launching import Launching
from jobs.execution.log_collector import CatchingUpError
from jobs.execution.observing import Observing
from jobs.execution.output_waiter import OutputWaiter
from jobs.models import AttemptState
from jobs.state import Removed, Stored


class AttemptRunner(Launching, Observing):
    """Holds nothing that is needed after a crash: a new runner goes on from the stored attempt and the container."""

    def advance(self) -> float | None:
        """Do what can be done now. Return the seconds after which to call again, or None to wait for an event."""
        if self.attempt.is_storing and not self.attempt.is_to_remove:
            return self._store_outputs()
        if not self.attempt.is_live:
            self._remove()
            return None
        if self.attempt.state == AttemptState.ASSIGNED:
            return self._launch()
        try:
            return self._observe()
        except CatchingUpError as error:
            self._awaiting(error.following)
            return delays.LOOK_AGAIN_SECONDS

    def handover(self) -> dict[str, object] | None:
        """What the next runner must know of a confirmed start, and cannot tell from the container."""
        if not self._start_confirmed:
            return None
        return {"pull_policy": self.workload.pull_policy, "is_pinned": self._is_pinned}

    @cached_property
    def _outputs(self) -> OutputWaiter:
        attempt_id, owner = self.attempt.pk, self._assignment.owner
        return OutputWaiter(attempt_id, lambda: self._awaiting(self._context.store_outputs(attempt_id, owner)))

    def _store_outputs(self) -> float | None:
        if self._outputs.advance():
            self._report(Stored(self.attempt))
            return None
        if self.attempt.is_live:  # or its message says how it ended
            self._note_wait(self._outputs.waits_for)
        return self._outputs.seconds_to_next_try

    def _remove(self) -> None:
        self._engine.remove(self.attempt.container_id)
        self._report(Removed(self.attempt))
