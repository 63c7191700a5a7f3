"""Takes an attempt from admitted to started: its workspace, its image and its container."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import replace
from datetime import timedelta
from functools import partial

from django.utils import timezone

from jobs.db.transactions import borrowed_connection
from jobs.execution import delays, image_pins
from jobs.execution.assignments import Assignment
from jobs.execution.containers import container_spec, failed, revealed_workload
from jobs.execution.engine_context import EngineContext
from jobs.execution.runner_base import RunnerBase, seconds_since
from jobs.execution.start_permissions import why_barred
from jobs.models import Attempt, Reason
from jobs.models.attempt import LIVE
from jobs.scheduling.node_affinity import barred_at_start
from jobs.state import Ended, Launched
from jobs.storage import StorageAwayError
from plugins.errors import CannotRunError, ImageMissingError, MustWaitError, UnreachableError
from plugins.values import Failure, PullPolicy

PREPARING = "preparing its workspace"
AWAITING_STORAGE = f"{PREPARING}: storage is not available"


class Launching(RunnerBase):
    def __init__(self, assignment: Assignment, context: EngineContext) -> None:
        super().__init__(assignment, context)
        self._pull_problem = ""
        self._preparing: dict[str, Future[None]] = {}  # by workspace, or working copy
        self._wait_seconds = 0.5
        # A wait for storage, also one under the worker before, is not held against the attempt.
        self._deadline_from = timezone.now() if self.attempt.message == AWAITING_STORAGE else self.attempt.created_at

    def _launch(self) -> float | None:
        if self._awaits_first_replica():
            return min(
                max(delays.FIRST_REPLICA_SECONDS, seconds_since(self.attempt.created_at) / 10),
                delays.LOOK_AGAIN_SECONDS,
            )
        with borrowed_connection():  # at each turn, since a pull or a download may take long
            barred = why_barred(self.attempt.job_id, self._assignment.secrets)
        if barred:
            self._report(Ended(self.attempt, Reason.FORBIDDEN, f"was not started, as {barred}"))
            return None
        try:
            container_id = self._create()
        except MustWaitError as error:
            if self._holds_up_its_gang():
                cause = f"{error} (the other replicas waited {self._start_deadline} s for it)"
                self._report(failed(self.attempt, Failure.START_FAILED, cause))
                return None
            self._note_wait(str(error))
            self._wait_seconds = min(2 * self._wait_seconds, delays.LOOK_AGAIN_SECONDS)
            return self._wait_seconds
        except CannotRunError as error:
            self._give_up(error)
            return None
        if container_id is None:
            return delays.LOOK_AGAIN_SECONDS
        self._report(Launched(self.attempt, container_id))
        if self._runtime_pull:
            self._runtime_pull.mark()
        try:
            self._keep_off_barred_hosts(container_id)
            self._engine.start(container_id)
        except CannotRunError as error:
            if self._runtime_pull:
                self._runtime_pull.unmark()
            self._discard(failed(self.attempt, error.failure, str(error), removed=True))
            return None
        self._start_confirmed = True
        if self._assignment.runtime_places:  # a cluster takes longer than that, and its watch tells when
            return min(
                delays.PULL_LOOK_SECONDS if self._runtime_pull else delays.LOOK_AGAIN_SECONDS, self._start_deadline
            )
        self._started_at = timezone.now()
        return delays.FIRST_LOOK_SECONDS

    def _other_secrets(self) -> Iterable[str]:
        """What to mask beside named secrets and tokens."""
        return ()

    def _awaits_first_replica(self) -> bool:
        """A cluster tells an image's digest only once a container of it runs."""
        if not (self._assignment.runtime_places and self._assignment.replica_count > 1):
            return False
        if self._assignment.pinned_image or not image_pins.is_unpinned(self.workload):
            return False
        pinned_image, must_wait = image_pins.look(self.attempt)
        self._assignment = replace(self._assignment, pinned_image=pinned_image)
        return must_wait and not pinned_image

    def _guard_image(self) -> None:
        if self.workload.image and not self._is_pinned and (not self._pull or self._assignment.runtime_places):
            self.workload = self._guard.workload_of(self._assignment)
            self._assignment = replace(self._assignment, workload=self.workload)

    def _keep_off_barred_hosts(self, container_id: str) -> None:
        if self._assignment.runtime_places:
            with borrowed_connection():
                barred = barred_at_start(self.attempt)
            if barred:
                self._engine.keep_off(container_id, barred)

    def _give_up(self, error: CannotRunError) -> None:
        self._report(failed(self.attempt, error.failure, str(error)))

    def _holds_up_its_gang(self) -> bool:
        """A job may wait for capacity for ever, but not while part of it holds capacity that others could use."""
        if self._assignment.replica_count == 1 or not self._assignment.is_gang:
            return False
        long_ago = timezone.now() - timedelta(seconds=self._start_deadline)
        with borrowed_connection():
            return Attempt.objects.filter(LIVE, job=self.attempt.job_id, launched_at__lt=long_ago).exists()

    def _create(self) -> str | None:
        """Return None while the image or the workspace is on its way."""
        if self.workload.workspace and not self._has_workspace(self.workload.workspace):
            return None
        if self._assignment.has_working_copies and not self._has_working_copy():
            return None
        self._guard_image()
        self._use_image(self._assignment.pinned_image)
        puller = self._context.puller
        owner_id = None if self._assignment.runtime_places else int(self._assignment.owner)
        if self._pull is None and self.workload.pull_policy == PullPolicy.ALWAYS:
            pull = puller.pull_once_for(self.attempt.step_id, revealed_workload(self._assignment), owner_id)
            self._pull = self._awaiting(pull)
        if self._pull and not self._has_pulled(self._pull):
            return None
        try:
            if image_pins.is_unpinned(self.workload):
                self._pin(self._engine.registry_digest(revealed_workload(self._assignment)))
            spec = container_spec(self._assignment)
            self._collector.secrets.remember(spec.workload, self._other_secrets())
            return self._engine.create(spec)
        except ImageMissingError as error:
            if self._pull or self.workload.pull_policy == PullPolicy.NEVER:
                raise CannotRunError(str(error), Failure.IMAGE_PULL) from error
        self._pull = self._awaiting(puller.pull(revealed_workload(self._assignment), owner_id))
        return self._create()

    def _has_workspace(self, name: str) -> bool:
        return self._is_prepared(name, partial(self._context.prepare_workspace, name))

    def _has_working_copy(self) -> bool:
        name, replica = self.workload.workspace, self.attempt.replica
        return self._is_prepared(f"{name}/{replica}", partial(self._context.prepare_working_copy, name, replica))

    def _is_prepared(self, name: str, prepare: Callable[[], Future[None] | None]) -> bool:
        if (preparing := self._preparing.get(name)) is None:
            if (preparing := prepare()) is None:
                return True
            self._preparing[name] = self._awaiting(preparing)
        if not preparing.done():
            if not self.attempt.message.startswith(PREPARING):  # keep the cause of the last failure on show
                self._note_wait(PREPARING)
            return False
        del self._preparing[name]
        if (failure := preparing.exception()) is None:
            self._deadline_from = timezone.now()  # large inputs take nothing from the time for a pull
            return True
        if isinstance(failure, StorageAwayError):
            self._deadline_from = timezone.now()
            raise MustWaitError(AWAITING_STORAGE)
        if not isinstance(failure, MustWaitError | UnreachableError):
            raise failure
        if self._is_overdue:
            raise CannotRunError(f"its workspace was not ready within {self._start_deadline} s: {failure}")
        raise MustWaitError(f"{PREPARING}: {failure}")

    def _has_pulled(self, pull: Future[None]) -> bool:
        done = pull.done()
        failure = pull.exception() if done else None
        if done and not failure:
            return True
        if isinstance(failure, UnreachableError):
            self._pull_problem = f" (the last try broke off: {failure})"
        if self._is_overdue:
            raise CannotRunError(
                f"the pull took more than {self._start_deadline} s{self._pull_problem}", Failure.IMAGE_PULL
            )
        if not failure or self._pull_problem:
            self._note_wait(f"pulling {self.workload.image}{self._pull_problem}")
        if failure:
            self._pull = None
            raise failure
        return False

    @property
    def _is_overdue(self) -> bool:
        return seconds_since(self._deadline_from) > self._start_deadline
