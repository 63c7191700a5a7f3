"""The actions of the job list, such as cancel and rerun, to which the job page's buttons post too."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.defaultfilters import pluralize
from django.template.response import TemplateResponse

from jobs import access, control, pipelines
from jobs.models import Job
from jobs.outputs import deleting
from jobs.outputs.versions import Choice
from jobs.util.errors import DomainError
from resman.admin import display
from resman.admin.base import ReadOnlyAdmin

JOBS_PER_TRANSACTION = 500
JOBS_NAMED = 20
MAX_RERUNS = 100

# Does it to the jobs with these ids. Returns the job to show next, if that is a new one.
Deed = Callable[[HttpRequest, str, list[int]], Job | None]


class JobActions(ReadOnlyAdmin):
    actions = ("cancel", "clean", "release", "rerun", "rerun_failed", "delete_outputs")

    @admin.action(description="Cancel selected jobs")
    def cancel(self, request: HttpRequest, jobs: QuerySet[Job]) -> HttpResponse | None:
        effect = "Their containers get SIGTERM and then SIGKILL, as do those of their descendants."
        return self._ask_first(request, jobs, "cancel", effect, partial(self._control, control.cancel))

    @admin.action(description="Clean selected jobs")
    def clean(self, request: HttpRequest, jobs: QuerySet[Job]) -> HttpResponse | None:
        effect = (
            "They and their descendants are cancelled if live, and their containers are removed, as are the "
            "workspaces that they made, with every file. Logs and stored outputs stay."
        )
        return self._ask_first(request, jobs, "clean", effect, partial(self._control, control.clean))

    @admin.action(description="Release selected jobs")
    def release(self, request: HttpRequest, jobs: QuerySet[Job]) -> HttpResponse | None:
        effect = "Those on hold may then be admitted."
        return self._ask_first(request, jobs, "release", effect, partial(self._control, control.release))

    @admin.action(description="Rerun selected jobs")
    def rerun(self, request: HttpRequest, jobs: QuerySet[Job]) -> HttpResponse | None:
        effect = "Each is submitted again, as a new job of yours, with the files that were uploaded to it."
        return self._ask_first(request, jobs, "rerun", effect, partial(self._rerun, False))

    @admin.action(description="Rerun the failed replicas of selected jobs")
    def rerun_failed(self, request: HttpRequest, jobs: QuerySet[Job]) -> HttpResponse | None:
        effect = (
            "The replicas that did not succeed are submitted again, under their indexes, as a new job of yours. "
            "It shares the original's workspace. For a step, every step of its pipeline that failed or was stopped "
            "is submitted again. So are your jobs that were to run after it."
        )
        return self._ask_first(request, jobs, "rerun", effect, partial(self._rerun, True))

    @admin.action(description="Delete the stored outputs of selected jobs")
    def delete_outputs(self, request: HttpRequest, jobs: QuerySet[Job]) -> HttpResponse | None:
        effect = "What their attempts have stored is deleted for good. Their workspaces and logs stay."
        return self._ask_first(request, jobs, "delete the outputs of", effect, self._delete_outputs)

    def _ask_first(
        self, request: HttpRequest, jobs: QuerySet[Job], verb: str, effect: str, deed: Deed
    ) -> HttpResponse | None:
        starts = verb in ("release", "rerun")
        controllable = (access.startable_jobs if starts else access.controllable_jobs)(request.user).filter(
            pk__in=jobs.values("pk")
        )
        allowed = list(controllable.order_by("-pk").values_list("pk", flat=True))
        if allowed and "confirmed" not in request.POST:
            context = {
                **self.admin_site.each_context(request),
                "opts": self.opts,
                "title": f"{verb.capitalize()} {_count(len(allowed))}?",
                "verb": verb.removesuffix(" of"),
                "effect": effect,
                "jobs": controllable.order_by("-pk").only("name")[:JOBS_NAMED],
                "more": len(allowed[JOBS_NAMED:]),
            }
            return TemplateResponse(request, "admin/resman/confirm_jobs.html", context)
        refused, first = jobs.count() - len(allowed), jobs.first()
        shown = (deed(request, verb, allowed) if allowed else None) or first
        if refused > 0:
            left = f"Left {_count(refused)} alone: only its owner or an operator of its queue may {verb} a job"
            left += ", and only while they may submit there." if starts else "."
            self.message_user(request, left, messages.ERROR)
        return HttpResponseRedirect(display.page_of(shown)) if shown and "from_job" in request.POST else None

    def _control(self, act: Callable[[list[int], str], None], request: HttpRequest, verb: str, ids: list[int]) -> None:
        for start in range(0, len(ids), JOBS_PER_TRANSACTION):
            act(ids[start : start + JOBS_PER_TRANSACTION], request.user.get_username())
        self.message_user(request, f"Asked to {verb} {_count(len(ids))}.", messages.SUCCESS)

    def _delete_outputs(self, request: HttpRequest, verb: str, ids: list[int]) -> None:
        for job in Job.objects.filter(pk__in=ids).exclude(outputs=[]).only("name").iterator():
            deleting.delete(request.user, job, Choice())
        self.message_user(request, f"Deleted the outputs of {_count(len(ids))}.", messages.SUCCESS)

    def _rerun(self, failed_only: bool, request: Any, verb: str, ids: list[int]) -> Job | None:
        if len(ids) > MAX_RERUNS:
            self.message_user(request, f"Nothing was rerun: select at most {MAX_RERUNS} jobs.", messages.ERROR)
            return None
        made: list[Job] = []
        refusals, gone_on = [], set[int]()
        for job in Job.objects.filter(pk__in=ids).order_by("pk"):
            if failed_only and (job.pipeline_id in gone_on or (made and _is_rerun_since(job, made[0]))):
                continue  # it went on with an earlier job
            if job.interactive:
                refusals.append(f"Job {job.pk} is interactive, so run it again with `resman rerun {job.pk}`.")
                continue
            try:
                made.append(pipelines.rerun_job(request.user, job, failed_only=failed_only))
                gone_on |= {job.pipeline_id} if job.pipeline_id else set()
            except DomainError as error:
                refusals.append(f"Job {job.pk} was not rerun. {error}")
        if made:
            self.message_user(request, f"Submitted {_count(len(made))} again.", messages.SUCCESS)
        for refusal in refusals:
            self.message_user(request, refusal, messages.ERROR)
        return made[0] if made else None


def _is_rerun_since(job: Job, first: Job) -> bool:
    return Job.objects.filter(rerun_of=job.pk, owner=first.owner_id, pk__gt=first.pk).exists()


def _count(jobs: int) -> str:
    return f"{jobs} job{pluralize(jobs)}"
