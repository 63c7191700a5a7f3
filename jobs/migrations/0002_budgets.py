"""Budgets stop jobs, but for those that run now, and reports count live attempts."""

from django.db import migrations, models

# An array between two of its replicas is still running.
SPARE_RUNNING_JOBS = "UPDATE jobs_job SET budget_exempt = true WHERE status IN ('scheduled', 'running')"

# The live rows follow `jobs.usage.accounting`: spread evenly since admission, and a flow counts as one attempt.
USAGE_ENTRIES = """
    CREATE VIEW jobs_usageentry AS
    SELECT id, day, owner_id, queue_id, application_id, labels, 0::bigint AS live_attempts, attempts, measured_attempts,
           replica_hours, measured_hours, gpu_hours_asked, cpu_hours_asked, cpu_hours_used,
           memory_gb_hours_asked, memory_gb_hours_used,
           comparable_cpu_asked, comparable_cpu_used, comparable_memory_asked, comparable_memory_used
    FROM jobs_dailyusage
    UNION ALL
    SELECT -(min(held.id) * 100000 + (midnight::date - date '1970-01-01')), midnight::date,
           job.owner_id, job.queue_id, job.application_id, job.labels,
           count(*) FILTER (WHERE is_today), count(*) FILTER (WHERE is_today),
           count(sampled_at) FILTER (WHERE is_today),
           sum(part * hours), sum(part * measured), sum(part * hours * held.gpus),
           sum(part * hours * cpu), sum(part * cpu_used), sum(part * hours * memory), sum(part * memory_used),
           sum(part * measured * cpu), sum(part * cpu_used * sign(cpu)),
           sum(part * measured * memory), sum(part * memory_used * sign(memory))
    FROM jobs_allocation AS held
    CROSS JOIN LATERAL (
        SELECT job_id, started_at, sampled_at, cpu_seconds, memory_byte_seconds
        FROM jobs_attempt WHERE id = held.attempt_id
        UNION ALL
        SELECT held.flow_id, min(started_at), max(sampled_at), sum(cpu_seconds), sum(memory_byte_seconds)
        FROM jobs_attempt WHERE job_id = held.flow_id HAVING held.flow_id IS NOT NULL
    ) AS attempt
    JOIN jobs_job AS job ON job.id = attempt.job_id
    CROSS JOIN LATERAL (
        SELECT held.created_at AT TIME ZONE 'UTC', greatest(held.created_at, statement_timestamp()) AT TIME ZONE 'UTC'
    ) AS span(since, until)
    CROSS JOIN LATERAL (
        SELECT extract(epoch FROM until - since)::float / 3600,
               coalesce(extract(epoch FROM sampled_at - attempt.started_at)::float, 0) / 3600,
               held.cpu_millis::float / 1000, held.memory_bytes::float / 1073741824,
               coalesce(cpu_seconds, 0) / 3600, coalesce(memory_byte_seconds, 0) / 1073741824 / 3600
    ) AS amounts(hours, measured, cpu, memory, cpu_used, memory_used)
    CROSS JOIN LATERAL generate_series(date_trunc('day', since), until, interval '1 day') AS midnight
    CROSS JOIN LATERAL (
        SELECT midnight::date = until::date, coalesce(
            extract(epoch FROM least(until, midnight + interval '1 day') - greatest(since, midnight))::float
                / 3600 / nullif(hours, 0),
            1
        )
    ) AS of_day(is_today, part)
    WHERE held.queue_id IS NOT NULL
    GROUP BY midnight::date, job.owner_id, job.queue_id, job.application_id, job.labels
"""


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="UsageEntry",
            fields=[
                ("attempts", models.BigIntegerField(default=0)),
                ("measured_attempts", models.BigIntegerField(default=0)),
                ("replica_hours", models.FloatField(default=0)),
                ("measured_hours", models.FloatField(default=0)),
                ("gpu_hours_asked", models.FloatField(default=0)),
                ("cpu_hours_asked", models.FloatField(default=0)),
                ("cpu_hours_used", models.FloatField(default=0)),
                ("memory_gb_hours_asked", models.FloatField(default=0)),
                ("memory_gb_hours_used", models.FloatField(default=0)),
                ("comparable_cpu_asked", models.FloatField(default=0)),
                ("comparable_cpu_used", models.FloatField(default=0)),
                ("comparable_memory_asked", models.FloatField(default=0)),
                ("comparable_memory_used", models.FloatField(default=0)),
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("day", models.DateField()),
                ("labels", models.JSONField()),
                ("live_attempts", models.BigIntegerField()),
            ],
            options={
                "verbose_name": "daily usage",
                "verbose_name_plural": "daily usage",
                "managed": False,
            },
        ),
        migrations.AddField(
            model_name="job",
            name="budget_exempt",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AlterField(
            model_name="attempt",
            name="reason_code",
            field=models.CharField(
                choices=[
                    ("exit_code", "Exit Code"),
                    ("out_of_memory", "Out Of Memory"),
                    ("image_pull", "Image Pull"),
                    ("start_failed", "Start Failed"),
                    ("start_unconfirmed", "Start Unconfirmed"),
                    ("sibling_failed", "Sibling Failed"),
                    ("timeout", "Timeout"),
                    ("preempted", "Preempted"),
                    ("dependency", "Dependency"),
                    ("reservation_ended", "Reservation Ended"),
                    ("budget", "Budget"),
                    ("cancelled", "Cancelled"),
                    ("lost", "Lost"),
                    ("restarted", "Restarted"),
                    ("not_needed", "Not Needed"),
                ],
                max_length=32,
                null=True,
            ),
        ),
        migrations.AlterField(
            model_name="attempt",
            name="stop_reason",
            field=models.CharField(
                blank=True,
                choices=[
                    ("exit_code", "Exit Code"),
                    ("out_of_memory", "Out Of Memory"),
                    ("image_pull", "Image Pull"),
                    ("start_failed", "Start Failed"),
                    ("start_unconfirmed", "Start Unconfirmed"),
                    ("sibling_failed", "Sibling Failed"),
                    ("timeout", "Timeout"),
                    ("preempted", "Preempted"),
                    ("dependency", "Dependency"),
                    ("reservation_ended", "Reservation Ended"),
                    ("budget", "Budget"),
                    ("cancelled", "Cancelled"),
                    ("lost", "Lost"),
                    ("restarted", "Restarted"),
                    ("not_needed", "Not Needed"),
                ],
                max_length=32,
            ),
        ),
        migrations.AlterField(
            model_name="job",
            name="reason_code",
            field=models.CharField(
                choices=[
                    ("exit_code", "Exit Code"),
                    ("out_of_memory", "Out Of Memory"),
                    ("image_pull", "Image Pull"),
                    ("start_failed", "Start Failed"),
                    ("start_unconfirmed", "Start Unconfirmed"),
                    ("sibling_failed", "Sibling Failed"),
                    ("timeout", "Timeout"),
                    ("preempted", "Preempted"),
                    ("dependency", "Dependency"),
                    ("reservation_ended", "Reservation Ended"),
                    ("budget", "Budget"),
                    ("cancelled", "Cancelled"),
                    ("lost", "Lost"),
                    ("restarted", "Restarted"),
                    ("not_needed", "Not Needed"),
                ],
                max_length=32,
                null=True,
            ),
        ),
        migrations.AlterField(
            model_name="job",
            name="verdict_code",
            field=models.CharField(
                blank=True,
                choices=[
                    ("exit_code", "Exit Code"),
                    ("out_of_memory", "Out Of Memory"),
                    ("image_pull", "Image Pull"),
                    ("start_failed", "Start Failed"),
                    ("start_unconfirmed", "Start Unconfirmed"),
                    ("sibling_failed", "Sibling Failed"),
                    ("timeout", "Timeout"),
                    ("preempted", "Preempted"),
                    ("dependency", "Dependency"),
                    ("reservation_ended", "Reservation Ended"),
                    ("budget", "Budget"),
                    ("cancelled", "Cancelled"),
                    ("lost", "Lost"),
                    ("restarted", "Restarted"),
                    ("not_needed", "Not Needed"),
                ],
                max_length=32,
            ),
        ),
        migrations.AlterField(
            model_name="operation",
            name="reason_code",
            field=models.CharField(
                choices=[
                    ("exit_code", "Exit Code"),
                    ("out_of_memory", "Out Of Memory"),
                    ("image_pull", "Image Pull"),
                    ("start_failed", "Start Failed"),
                    ("start_unconfirmed", "Start Unconfirmed"),
                    ("sibling_failed", "Sibling Failed"),
                    ("timeout", "Timeout"),
                    ("preempted", "Preempted"),
                    ("dependency", "Dependency"),
                    ("reservation_ended", "Reservation Ended"),
                    ("budget", "Budget"),
                    ("cancelled", "Cancelled"),
                    ("lost", "Lost"),
                    ("restarted", "Restarted"),
                    ("not_needed", "Not Needed"),
                ],
                max_length=32,
                null=True,
            ),
        ),
        migrations.RunSQL(USAGE_ENTRIES, "DROP VIEW jobs_usageentry"),
        migrations.RunSQL(SPARE_RUNNING_JOBS, migrations.RunSQL.noop),
    ]
