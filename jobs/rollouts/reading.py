"""A store's rows, ready to be filtered and listed, and what each kind can be sorted by."""

from collections.abc import Collection, Mapping, Sequence

from django.db.models import Count, Expression, F, FilteredRelation, Func, Q, QuerySet, Subquery, Sum

from jobs import sql
from jobs.models import Resources, Rollout, RolloutAttempt, RolloutWorker, Span
from jobs.models.exact_text import ExactTextField
from jobs.models.rollout import FINISHED
from jobs.rollouts.attempts import LATEST
from jobs.rollouts.listing import Listing, size_of

SortKeys = Mapping[str, F | Expression]  # by the protocol's name of the field


def _plain(*columns: str) -> SortKeys:
    """A null time is the greatest, which is how PostgreSQL sorts."""
    return {column: F(column) for column in columns}


def _null_as_empty(*columns: str) -> SortKeys:
    template = "coalesce(%(expressions)s, '')"
    return {column: Func(F(column), template=template, output_field=ExactTextField()) for column in columns}


ROLLOUT_KEYS: SortKeys = {
    "rollout_id": F("public_id"),
    **_plain("status", "start_time", "end_time"),
    **_null_as_empty("mode", "resources_id"),
}
ATTEMPT_KEYS: SortKeys = {
    "rollout_id": F("rollout__public_id"),
    "attempt_id": F("public_id"),
    **_plain("sequence_id", "status", "start_time", "end_time", "last_heartbeat_time"),
    **_null_as_empty("worker_id"),
}
SPAN_KEYS: SortKeys = {
    "rollout_id": F("rollout__public_id"),
    "attempt_id": F("attempt__public_id"),
    **_plain("sequence_id", "trace_id", "span_id", "name", "start_time", "end_time"),
    **_null_as_empty("parent_id"),
}
WORKER_KEYS: SortKeys = {
    "worker_id": F("public_id"),
    **_plain("status", "last_heartbeat_time", "last_dequeue_time", "last_busy_time", "last_idle_time"),
    **_null_as_empty("current_rollout_id", "current_attempt_id"),
}
RESOURCES_KEYS: SortKeys = {"resources_id": F("public_id"), **_plain("version", "create_time", "update_time")}

UNFINISHED = """
    SELECT id FROM jobs_rollout
    WHERE id = ANY(%(ids)s::bigint[]) AND status <> ALL(%(finished)s)
        AND (deadline < date_part('epoch', statement_timestamp())) IS NOT TRUE
"""


def rollouts(store_id: int) -> QuerySet[Rollout]:
    """Each with its `latest_attempt`."""
    latest = FilteredRelation("attempts", condition=Q(attempts__sequence_id=F("attempt_count")))
    rows = Rollout.objects.filter(store=store_id).annotate(latest=latest).select_related("latest")
    return rows.annotate(size=size_of("input", "metadata", "latest__metadata"))


def latest_attempt(rollout: Rollout) -> RolloutAttempt | None:
    """Of one of `rollouts`."""
    return getattr(rollout, "latest", None)


def attempts(store_id: int, rollout_id: str) -> QuerySet[RolloutAttempt]:
    return RolloutAttempt.objects.filter(rollout=_key_of(store_id, rollout_id)).annotate(size=size_of("metadata"))


def spans(store_id: int, rollout_id: str, attempt_id: str | None) -> QuerySet[Span]:
    rows = Span.objects.filter(rollout=_key_of(store_id, rollout_id)).only("document")
    if attempt_id is not None:
        tried = attempts(store_id, rollout_id)
        named = tried.order_by("-sequence_id") if attempt_id == LATEST else tried.filter(public_id=attempt_id)
        # Looked up now, so that a retry during a long listing does not change which attempt is meant.
        rows = rows.filter(attempt__in=list(named.values_list("pk", flat=True)[:1]))
    return rows.annotate(size=size_of("document"))


def workers(store_id: int) -> QuerySet[RolloutWorker]:
    return RolloutWorker.objects.filter(store=store_id).annotate(size=size_of("heartbeat_stats"))


def resources(store_id: int) -> QuerySet[Resources]:
    return Resources.objects.filter(store=store_id).annotate(size=size_of("encrypted_value"))


def finished(store_id: int, rollout_ids: Sequence[str]) -> Listing[Rollout]:
    """Those of these that have finished, in the order given."""
    rows = Rollout.objects.filter(store=store_id, status__in=FINISHED)
    sized = rows.filter(public_id__in=rollout_ids).annotate(size=size_of("input", "metadata"))
    found = {public_id: (pk, size) for public_id, pk, size in sized.values_list("public_id", "pk", "size")}
    return Listing.of(rows, (found[each] for each in rollout_ids if each in found))


def newest_unfinished(store_id: int, rollout_ids: Sequence[str]) -> int | None:
    """The key of the one among these that is likely to finish last."""
    rows = Rollout.objects.filter(store=store_id, public_id__in=rollout_ids).exclude(status__in=FINISHED)
    return max(rows.values_list("pk", flat=True), default=None)


def still_unfinished(keys: Collection[int]) -> set[int]:
    """Of these rollouts, those that exist, have not finished and are not due for the watchdog."""
    return {pk for (pk,) in sql.run(UNFINISHED, ids=sql.id_array(keys), finished=list(FINISHED))}


def totals(store_id: int) -> dict[str, int]:
    """Each rollout counts its own attempts and spans, so these are never scanned."""
    of_rollouts = Rollout.objects.filter(store=store_id).aggregate(
        total_rollouts=Count("*"),
        total_attempts=Sum("attempt_count", default=0),
        total_spans=Sum("span_count", default=0),
    )
    return {
        **of_rollouts,
        "total_resources": Resources.objects.filter(store=store_id).count(),
        "total_workers": RolloutWorker.objects.filter(store=store_id).count(),
    }


def _key_of(store_id: int, rollout_id: str) -> Subquery:
    return Subquery(Rollout.objects.filter(store=store_id, public_id=rollout_id).values("pk"))
