"""Grants carry caps and a budget, and ready jobs are indexed by their shape and by their owner's lines."""

from django.db import migrations, models
from django.db.models.expressions import RawSQL
from django.db.models.functions import Coalesce

SHAPE = """hash_array_extended(
    ARRAY[
        cpu_millis, memory_bytes, gpus, CASE WHEN parallelism IS NULL THEN ready_replicas END, timeout_seconds,
        stop_grace_seconds, priority, preemptible::int, spare::int, budget_exempt::int, plugin_id, workspace_id,
        reservation_id, only_host_id
    ]::bigint[],
    jsonb_hash_extended(resolved_requirements, 0)
)"""
READY = models.Q(ready_replicas__gt=0)


class Migration(migrations.Migration):
    dependencies = [("jobs", "0014_making_tokens")]

    operations = [
        migrations.AddField("grant", "maximum_resources_per_owner", models.JSONField(blank=True, null=True)),
        migrations.AddField("grant", "maximum_worker_instances_per_owner", models.IntegerField(blank=True, null=True)),
        migrations.AddField("grant", "monthly_budget_per_owner", models.JSONField(blank=True, null=True)),
        migrations.AddIndex(
            "job",
            models.Index(
                *("owner", "queue", RawSQL(SHAPE, ()), "id"),
                *(Coalesce("cpu_millis", 0), Coalesce("memory_bytes", 0), "gpus"),
                condition=READY,
                name="job_ready_by_shape",
            ),
        ),
        migrations.RemoveIndex("job", "job_ready_in_line"),
        migrations.AddIndex(
            "job",
            models.Index(
                fields=["queue", "owner", "spare", "priority", "id"], condition=READY, name="job_ready_in_line"
            ),
        ),
    ]
