from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0005_incomplete_results"),
    ]

    operations = [
        migrations.AddField(
            model_name="attempt",
            name="running_since",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="attempt",
            name="stop_sent",
            field=models.BooleanField(db_default=False, default=False),
        ),
        # A live attempt that was asked to stop may already have had its signal.
        migrations.RunSQL(
            "UPDATE jobs_attempt SET running_since = started_at, stop_sent = stop_requested_at IS NOT NULL"
            " WHERE state IN ('assigned', 'starting', 'running')",
            migrations.RunSQL.noop,
        ),
    ]
