"""A queue says whether it is open, and jobs, reservations, workspaces and accounts whether they are private."""

from importlib import import_module

import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

RESTRICT = "UPDATE jobs_queue SET access = 'restricted' WHERE id IN (SELECT queue_id FROM jobs_grant)"

# Since when each restricted queue has been so. Only an audit trail that goes back to the queue's creation can tell.
# Without one, what its grantees saw stays as it was.
RESTRICTED = """
    WITH restricted AS MATERIALIZED (
        SELECT queue.id, coalesce((
            SELECT min(given.created_at) FROM jobs_auditentry AS given
            WHERE target_type = 'grant' AND action = 'create' AND changes -> 'queue_id' -> 'new' = to_jsonb(queue.id)
                AND EXISTS (
                    SELECT FROM jobs_auditentry
                    WHERE target_type = 'queue' AND target_id = queue.id AND action = 'create'
                )
        ), '-infinity') AS since
        FROM jobs_queue AS queue WHERE access = 'restricted'
    )
"""
SHARE = [
    f"{RESTRICTED} UPDATE {table} SET private = false FROM restricted WHERE queue_id = restricted.id AND {condition}"
    for table, condition in {
        "jobs_job": "created_at >= since",
        "jobs_reservation": "created_at >= since",
        "jobs_dailyusage": """day >= (since AT TIME ZONE 'UTC')::date AND NOT EXISTS (
            SELECT FROM jobs_job AS job
            WHERE job.private AND job.queue_id = restricted.id AND job.owner_id = jobs_dailyusage.owner_id
                AND day <= (coalesce(job.finished_at, now()) AT TIME ZONE 'UTC')::date
        )""",
    }.items()
]
OWN_WORKSPACES = """
    UPDATE jobs_workspace SET owner_id = first.owner_id, queue_id = first.queue_id, private = first.private
    FROM (
        SELECT DISTINCT ON (workspace_id) workspace_id, owner_id, queue_id, private
        FROM jobs_job WHERE workspace_id IS NOT NULL ORDER BY workspace_id, id
    ) AS first
    WHERE jobs_workspace.id = first.workspace_id
"""

DROP_VIEW = "DROP VIEW jobs_usageentry"
OLD_VIEW = import_module("jobs.migrations.0002_budgets").USAGE_ENTRIES
NEW_VIEW = OLD_VIEW.replace(" application_id, labels,", " application_id, private, labels,").replace(
    "job.application_id, job.labels", "job.application_id, job.private, job.labels"
)


def _reference(to: str) -> models.ForeignKey:
    return models.ForeignKey(
        db_index=False, null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to=to
    )


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0011_log_masks"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            model_name="queue",
            name="access",
            field=models.CharField(
                choices=[("open", "Open"), ("restricted", "Restricted")], default="open", max_length=16
            ),
        ),
        *(
            migrations.AddField(
                model_name=model, name="private", field=models.BooleanField(db_default=True, default=True)
            )
            for model in ("job", "reservation", "workspace", "dailyusage")
        ),
        migrations.AddField(model_name="workspace", name="owner", field=_reference(settings.AUTH_USER_MODEL)),
        migrations.AddField(model_name="workspace", name="queue", field=_reference("jobs.queue")),
        migrations.RemoveConstraint(model_name="dailyusage", name="daily_usage_unique"),
        migrations.RemoveConstraint(model_name="dailyusage", name="daily_idling_unique"),
        migrations.AddConstraint(
            model_name="dailyusage",
            constraint=models.UniqueConstraint(
                fields=("day", "owner", "queue", "application", "private", "labels_digest"), name="daily_usage_unique"
            ),
        ),
        migrations.AddConstraint(
            model_name="dailyusage",
            constraint=models.UniqueConstraint(
                condition=models.Q(("application", None)),
                fields=("day", "owner", "queue", "private"),
                name="daily_idling_unique",
            ),
        ),
        migrations.RunSQL([DROP_VIEW, NEW_VIEW], [DROP_VIEW, OLD_VIEW]),
        # Later statements of this transaction cannot alter a table whose foreign keys wait to be checked.
        migrations.RunSQL(["SET CONSTRAINTS ALL IMMEDIATE", RESTRICT, *SHARE, OWN_WORKSPACES], migrations.RunSQL.noop),
    ]
