"""Grants carry caps and a budget, and ready jobs are indexed by their shape."""

from django.db import migrations, models

SHAPE = """hash_array_extended(
    ARRAY[
        cpu_millis, memory_bytes, gpus, CASE WHEN parallelism IS NULL THEN ready_replicas END, timeout_seconds,
        stop_grace_seconds, priority, preemptible::int, spare::int, budget_exempt::int, plugin_id, workspace_id,
        reservation_id, only_host_id
    ]::bigint[],
    jsonb_hash_extended(resolved_requirements, 0)
)"""
INDEX = f"""
    CREATE INDEX job_ready_by_shape ON jobs_job (
        owner_id, queue_id, {SHAPE}, id, coalesce(cpu_millis, 0), coalesce(memory_bytes, 0), gpus
    ) WHERE ready_replicas > 0
"""


class Migration(migrations.Migration):
    dependencies = [("jobs", "0014_making_tokens")]

    operations = [
        migrations.AddField("grant", "maximum_resources_per_owner", models.JSONField(blank=True, null=True)),
        migrations.AddField("grant", "maximum_worker_instances_per_owner", models.IntegerField(blank=True, null=True)),
        migrations.AddField("grant", "monthly_budget_per_owner", models.JSONField(blank=True, null=True)),
        migrations.RunSQL(INDEX, "DROP INDEX job_ready_by_shape"),
    ]
