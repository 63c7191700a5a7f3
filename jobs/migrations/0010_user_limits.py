import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

# A whole file's version begins with its size. A copy that lacks some gets its full size at its next use.
SIZE_DOWNLOADS = """
    UPDATE jobs_download SET size = (
        SELECT coalesce(sum(substring(value FROM '^[0-9]+')::bigint), 0) FROM jsonb_each_text(files)
    )
"""
# One that only a rerun still needs has no workspace of its own.
OWN_UPLOADS = """
    UPDATE jobs_transfer AS upload SET owner_id = job.owner_id
    FROM jobs_transfer AS holder
    JOIN jobs_workspace AS workspace ON workspace.id = holder.workspace_id
    JOIN jobs_job AS job ON job.id = workspace.made_by
    WHERE upload.kind = 'upload' AND upload.id = coalesce(holder.copy_of_id, holder.id)
        AND (upload.id = holder.id OR upload.workspace_id IS NULL)
"""


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0009_secret_endpoint_keys"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            model_name="download",
            name="size",
            field=models.BigIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="operation",
            name="expanded_bytes",
            field=models.BigIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="operation",
            name="expanded_items",
            field=models.BigIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="transfer",
            name="owner",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to=settings.AUTH_USER_MODEL
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("status", "pending")), fields=["owner", "id"], name="job_pending_by_owner"
            ),
        ),
        migrations.RunSQL(SIZE_DOWNLOADS, migrations.RunSQL.noop),
        migrations.RunSQL(OWN_UPLOADS, migrations.RunSQL.noop),
    ]
