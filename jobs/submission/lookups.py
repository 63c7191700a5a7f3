"""The records that submissions refer to, each read and locked once in a transaction."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property

from django.db.models import Q

from jobs import access
from jobs.catalogue import allowances
from jobs.db.locks import share
from jobs.hosts.matching import Requirement
from jobs.hosts.metrics import resolve_requirements
from jobs.models import FileSet, Job, Queue, Reservation, Secret
from jobs.scheduling.defaults import suited_hosts
from jobs.scheduling.values import HostView
from jobs.secrets.inheritance import given_to
from jobs.secrets.references import Reference
from jobs.submission.job_options import JobRequest
from jobs.submission.reservations import check_reservation
from jobs.submission.sources import Sources, hold_sources
from jobs.util.errors import InvalidError

UNSENT_INPUT = "0" * 32  # in a dry run, the id of files that the client has yet to send


class Lookups:
    """Good for one transaction, as its locks are."""

    def __init__(self, caller: access.Submitter, *, is_dry_run: bool = False) -> None:
        self._caller = caller
        self._sources: dict[tuple[int, int | None], Sources] = {}
        self._private: dict[int, bool] = {}
        self._parents: dict[int, Job] = {}
        self._workspaces: set[int | None] = set()
        self._inputs: dict[str, FileSet | None] = {UNSENT_INPUT: FileSet()} if is_dry_run else {}
        self._visible: set[int] = set()
        self._requirements: dict[str, tuple[Requirement, ...]] = {}
        self._reservations: dict[tuple[int, int], Reservation] = {}
        self._hosts: dict[tuple[int, int | None, str], Sequence[HostView]] = {}
        self._secrets: dict[tuple[int, str], tuple[Secret | None, Secret | None]] = {}

    def sources(self, request: JobRequest) -> Sources:
        """Their queue is as it applies to the caller."""
        if (pair := (request.queue_id, request.application_id)) not in self._sources:
            access.check_submit(self._caller, request.queue_id)
            held, owner = hold_sources(*pair), access.user_behind(self._caller)
            self._sources[pair] = replace(held, queue=allowances.for_owner(held.queue, owner.pk))
        return self._sources[pair]

    def is_private(self, queue: Queue) -> bool:
        if queue.pk not in self._private:
            self._private[queue.pk] = access.makes_private(self._caller, queue)
        return self._private[queue.pk]

    def check_workspace(self, job: Job) -> None:
        """Whether a new job may share this one's."""
        if job.workspace_id not in self._workspaces:
            access.check_write_files(self._caller, job)
            self._workspaces.add(job.workspace_id)

    def parent(self, request: JobRequest) -> Job | None:
        """A controller is held too, or one that is being stopped could leave jobs below a child that has ended."""
        parent = None
        for job_id in filter(None, (access.default_parent_id(self._caller), request.parent_job_id)):
            if job_id not in self._parents:
                self._parents[job_id] = _hold_parent(self._caller, job_id)
            parent = self._parents[job_id]
        return parent

    def input(self, key: str, *, of_anyone: bool) -> FileSet | None:
        """Under the lock it cannot expire or be deleted."""
        if key not in self._inputs:
            usable = FileSet.objects.all() if of_anyone else access.usable_inputs(self._caller)
            self._inputs[key] = share(usable.filter(key=key).defer("contents"))
        return self._inputs[key]

    def requirements(self, request: JobRequest) -> tuple[Requirement, ...]:
        # By its text, in which true and 1 differ.
        if (asked := repr(request.requirements)) not in self._requirements:
            self._requirements[asked] = resolve_requirements(request.requirements, "requirements")
        return self._requirements[asked]

    def reservation(self, request: JobRequest) -> Reservation | None:
        if request.reservation_id is None:
            return None
        if (pair := (request.reservation_id, request.queue_id)) not in self._reservations:
            queue = self.sources(request).queue
            self._reservations[pair] = check_reservation(self._caller, request.reservation_id, queue)
        return self._reservations[pair]

    def hosts(self, request: JobRequest) -> Sequence[HostView]:
        """Those on which the job could run."""
        if (key := (request.queue_id, request.reservation_id, repr(request.requirements))) not in self._hosts:
            queue = self.sources(request).queue
            self._hosts[key] = suited_hosts(queue, self.requirements(request), request.reservation_id)
        return self._hosts[key]

    def secrets(self, queue: Queue, name: str) -> tuple[Secret | None, Secret | None]:
        """The submitter's own of that name, and the queue's. Neither is locked: they are read again at the start."""
        if (key := (queue.pk, name)) not in self._secrets:
            in_reach = Q(owner=access.user_behind(self._caller)) | Q(queue=queue)
            by_queue = {each.queue_id: each for each in Secret.objects.filter(in_reach, name=name)}
            self._secrets[key] = by_queue.get(None), by_queue.get(queue.pk)
        return self._secrets[key]

    @cached_property
    def controllers_secrets(self) -> list[Reference] | None:
        """All that the submitter can pass on, if it is a controller."""
        return given_to(self._caller.job_id) if isinstance(self._caller, access.Controller) else None

    def visible_among(self, job_ids: Collection[int]) -> set[int]:
        if unknown := set(job_ids) - self._visible:
            self._visible.update(access.visible_jobs(self._caller).filter(pk__in=unknown).values_list("pk", flat=True))
        return self._visible.intersection(job_ids)


def _hold_parent(caller: access.Submitter, parent_id: int) -> Job:
    """Under the lock, a cancel either comes first and is seen here, or comes later and sees the child."""
    is_seen = access.is_administrator(caller) or access.visible_jobs(caller).filter(pk=parent_id).exists()
    parent = share(Job.objects.filter(pk=parent_id), "SHARE") if is_seen else None
    if parent is None:
        raise InvalidError.at("parent_job_id", message=f"There is no job with id {parent_id}")
    access.check_parent(caller, parent)
    if parent.stop_requested or parent.clean_requested:
        verb = "cleaned" if parent.clean_requested else "stopped"
        raise InvalidError.at(
            "parent_job_id", message=f"Job {parent_id} is or is being {verb}, so it takes no children"
        )
    return parent
