"""Drives one attempt at an op of a flow."""

from dataclasses import replace

from django.utils import timezone

from jobs import private_images
from jobs.database import borrowed_connection
from jobs.execution.assignments import Assignment
from jobs.execution.containers import failed
from jobs.execution.driver import Driver, Site
from jobs.flows.building import Launch, extract_results, resolve_launch
from jobs.flows.errors import OperationError
from jobs.models import Reason
from jobs.state import Ended, Report
from plugins.errors import CannotRunError
from plugins.values import ContainerState, Phase


class OperationDriver(Driver):
    """An op is resolved as it starts, since it may use what earlier ops have found."""

    def __init__(self, assignment: Assignment, site: Site) -> None:
        super().__init__(assignment, site)
        self._resolved: Launch | None = None

    def _create(self) -> str | None:
        launch = self._resolve()
        if not all(self._has_workspace(name) for name in launch.volume_names):
            return None
        if launch.workload:
            return super()._create()
        now = timezone.now()
        nothing = ContainerState(id="", phase=Phase.ENDED, exit_code=0, started_at=now, finished_at=now)
        self._report(Ended(self.attempt, None, container=nothing))
        return None

    def _resolve(self) -> Launch:
        if self._resolved is None:
            with borrowed_connection():
                launch = self._resolved = resolve_launch(self.attempt)
            if launch.workload:
                self.workload = launch.workload
                self._assignment = replace(
                    self._assignment, workload=launch.workload, link=launch.link, hidden=launch.secret_variables
                )
        return self._resolved

    def _give_up(self, error: CannotRunError) -> None:
        fault = error.fault if isinstance(error, OperationError) else ""
        self._report(replace(failed(self.attempt, error.failure, str(error)), fault=fault))

    def _report(self, report: Report) -> None:
        if isinstance(report, Ended) and self.attempt.container_id:
            report = replace(report, results=extract_results(self.attempt))
        if isinstance(report, Ended) and report.reason == Reason.IMAGE_PULL:
            self._unmark_image()
        super()._report(report)

    def _unmark_image(self) -> None:
        """A wrong login must not make everyone pull the image. But a pull that was given up on may yet succeed."""
        if self._resolved and self._resolved.image_mark and (self._pull is None or self._pull.done()):
            with borrowed_connection():
                private_images.unmark(self._resolved.image_mark)


def driver_for(assignment: Assignment, site: Site) -> Driver:
    return (OperationDriver if assignment.is_operation else Driver)(assignment, site)
