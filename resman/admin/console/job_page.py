"""What a job's page shows. Every list is cut or paged, since a job may have 100,000 replicas."""

from dataclasses import asdict
from typing import Any

from django.core.paginator import Paginator
from django.db.models import Count, Min, QuerySet
from django.http import QueryDict
from django.utils import timezone

from jobs import access, updates
from jobs.catalogue.amounts import Amounts, format_cpu
from jobs.deadlines import deadlines
from jobs.expiry import files_expire_at
from jobs.models import Attempt, AttemptState, FileSet, Job
from jobs.replicas import count_replicas
from jobs.scheduling.pending_reasons import pending_reasons
from jobs.submission.job_options import COLUMNS
from jobs.usage import samples
from resman.admin import display
from resman.admin.console import flow_page, log_text, output_views
from resman.admin.console.charts import duration, line_chart, size
from resman.admin.console.job_update import JobUpdateForm
from resman.admin.console.pipeline_card import pipeline_card
from resman.admin.console.results_card import results_card

ATTEMPTS_PER_PAGE = 20
EVENTS_SHOWN = 12
RELATIVES_SHOWN = 20
ENDINGS_SHOWN = 8
CHART_POINTS = 200
LARGE_ARRAY = 1000  # its summary reads every attempt, so it is refreshed less often
MAX_DIGITS = 18
SHOWN_ELSEWHERE = ("name", "queue_id", "application_id", "parent_job_id", "depends_on", "replica_count", "placeholders")
REQUEST_FIELDS = (*(name for name in COLUMNS if name not in SHOWN_ELSEWHERE), "internal_id")


def natural(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdecimal() and len(text) <= MAX_DIGITS else None


def _queue(user: access.Caller, job: Job) -> str:
    """Owners see their jobs on queues whose pages they may no longer open."""
    is_hidden = not job.queue.deleted_at and not access.visible_queues(user).filter(pk=job.queue_id).exists()
    return job.queue.name if is_hidden else display.link(job.queue)


def job_page(user: access.Caller, job: Job, query: QueryDict) -> dict[str, Any]:
    [job] = access.shown_jobs(user, [job])
    counts = asdict(count_replicas([job])[job.pk])
    # By step, whose index has them in this order.
    attempts = Attempt.objects.filter(step__in=list(job.steps.values_list("pk", flat=True)))
    if job.is_flow:
        attempts = attempts.select_related("step").order_by("step__operation__stage", "step__index", "-number")
        operation = flow_page.chosen_operation(job, query)
        chosen = flow_page.attempt_at(operation, attempts, natural(query.get("attempt", "")))
    else:
        attempts = attempts.order_by("replica", "-number")
        chosen = _choose(job, attempts, query)
    can_start = access.can_start(user, job)
    return {
        "job": job,
        "refresh_seconds": 30 if job.replica_count > LARGE_ARRAY else 3,
        "pending_reason": pending_reasons([job], user).get(job.pk),
        "files_expire_at": files_expire_at([job]).get(job.pk),
        "outputs": output_views.summary(user, job) if job.outputs else None,
        "results": results_card(user, job, query),
        "can_control": access.can_control(user, job),
        "can_start": can_start,
        "update_form": JobUpdateForm(user, job) if can_start and updates.changeable(job) else None,
        "deadline": deadlines([job]).get(job.pk),
        "queue": _queue(user, job),
        "application": display.link(job.application),
        "resources": display.amounts(Amounts(job.cpu_millis, job.memory_bytes, job.gpus or None)),
        "replicas": [(word, counts[word]) for word in ("succeeded", "failed", "live", "waiting") if counts[word]],
        "phases": _phases(job),
        "events": job.events.order_by("-number")[:EVENTS_SHOWN],
        "submitted": [
            (name, display.indented(value))
            for name in REQUEST_FIELDS
            if (value := getattr(job, name, None)) not in (None, [], {})
        ],
        "card": job.pipeline_id and pipeline_card(user, job.pipeline_id),
        "inputs": _inputs(user, job),
        **_attempts(job, attempts, query),
        **_log_and_use(user, job, chosen),
        **(flow_page.flow_parts(user, job, operation) if job.is_flow else {}),
        **_relatives(user, job),
    }


def _phases(job: Job) -> list[dict[str, Any]]:
    end = job.finished_at or timezone.now()
    spans = [("waiting", "waited", job.created_at, job.started_at or end)]
    if job.started_at:
        spans.append(("live", "ran", job.started_at, end))
    return [
        {"tone": tone, "words": f"{verb} {duration(seconds)}", "weight": max(1, round(1000 * seconds))}
        for tone, verb, start, stop in spans
        for seconds in [(stop - start).total_seconds()]
    ]


def _inputs(user: access.Caller, job: Job) -> list[dict[str, Any]]:
    """An input's name is a path on its owner's machine, so only they see it."""
    filesets = FileSet.objects.defer("contents").in_bulk([each["id"] for each in job.inputs], field_name="key")
    rows = []
    for each in job.inputs:
        row = {"id": each["id"], "path": each["path"] or "."}
        if fileset := filesets.get(each["id"]):
            is_own = fileset.owner_id == getattr(user, "pk", None)
            row |= {"files": fileset.files, "size": size(fileset.size), "name": fileset.name if is_own else ""}
        rows.append(row)
    return rows


def _attempts(job: Job, attempts: QuerySet[Attempt], query: QueryDict) -> dict[str, Any]:
    if (state := query.get("state")) in AttemptState.values:
        attempts = attempts.filter(state=state)
    ended = job.attempts.exclude(finished_at=None).values("state", "exit_code", "reason_code")
    return {
        "attempts": Paginator(attempts.select_related("host"), ATTEMPTS_PER_PAGE).get_page(query.get("page")),
        "endings": ended.annotate(count=Count("pk"), first=Min("replica")).order_by("-count", "first")[:ENDINGS_SHOWN],
        "attempt_states": [AttemptState.RUNNING, AttemptState.FAILED, AttemptState.SUCCEEDED],
    }


def _choose(job: Job, attempts: QuerySet[Attempt], query: QueryDict) -> Attempt | None:
    """Unless asked, the one that an operator would open first: whose failure is the job's, else the first replica's."""
    if query.get("replica"):
        replica, number = natural(query.get("replica", "")), natural(query.get("attempt", ""))
        if replica is None:
            return None
        return attempts.filter(replica=replica, **({"number": number} if number else {})).first()
    if job.reason_code:
        failures = job.attempts.filter(state=AttemptState.FAILED, reason_code=job.reason_code, awaits_retry=False)
        if culprit := failures.order_by("-number", "finished_at", "pk").first():
            return culprit
    return attempts.first()


def _log_and_use(user: access.Caller, job: Job, attempt: Attempt | None) -> dict[str, Any]:
    if attempt is None:
        return {}
    context: dict[str, Any] = {"attempt": attempt}
    if access.can_read_log(user, job):
        context["log"] = log_text.read(attempt)
    if series := samples.series(attempt, CHART_POINTS):
        cpu = [(sample.measured_at, sample.cpu_millis) for sample in series]
        memory = [(sample.measured_at, sample.memory_bytes) for sample in series]
        cpu_limit = attempt.step.workload.resources.cpu_millis if job.is_flow else job.cpu_millis
        memory_limit = attempt.memory_bytes or (None if job.is_flow else job.memory_bytes)
        context["charts"] = [
            line_chart("CPU", cpu, cpu_limit, format_cpu),
            line_chart("Memory", memory, memory_limit, size),
        ]
    else:
        context["why_no_charts"] = samples.why_none(attempt)
    return context


def _relatives(user: access.Caller, job: Job) -> dict[str, Any]:
    visible = access.visible_jobs(user).only("name", "status", "reason_code", "held", "finished_at")
    named = [
        ("parent", job.parent_job_id),
        ("rerun of", job.rerun_of),
        *((f"needs it {each['condition']}", each["job_id"]) for each in job.depends_on[:RELATIVES_SHOWN]),
    ]
    found = visible.in_bulk([pk for _, pk in named if pk])
    children = visible.filter(parent_job=job)
    dependents = visible.filter(dependencies__prerequisite=job).distinct()
    return {
        "relatives": [
            *((relation, found[pk]) for relation, pk in named if pk in found),
            *(("child", child) for child in children.order_by("-pk")[:RELATIVES_SHOWN]),
            *(("waits for this", dependent) for dependent in dependents.order_by("pk")[:RELATIVES_SHOWN]),
        ],
        "child_count": children.count(),
    }
