"""The index of ready jobs by their shape, which `jobs.scheduling.shapes` reads."""

from django.db import models
from django.db.models.expressions import RawSQL
from django.db.models.functions import Coalesce

# All that decides whether a job fits, and its place in the order.
SHAPE_SQL = """hash_array_extended(
    ARRAY[
        cpu_millis, memory_bytes, gpus, CASE WHEN parallelism IS NULL THEN ready_replicas END, timeout_seconds,
        stop_grace_seconds, priority, preemptible::int, spare::int, budget_exempt::int, plugin_id, workspace_id,
        reservation_id, only_host_id
    ]::bigint[],
    jsonb_hash_extended(resolved_requirements, 0)
)"""


def shape_index(condition: models.Q, name: str) -> models.Index:
    """It ends with the sizes, so a job that is too large is passed without reading its row."""
    sizes = (Coalesce("cpu_millis", 0), Coalesce("memory_bytes", 0), "gpus")
    return models.Index("owner", "queue", RawSQL(SHAPE_SQL, ()), "id", *sizes, condition=condition, name=name)
