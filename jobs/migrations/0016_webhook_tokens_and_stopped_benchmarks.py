import django.db.models.deletion
from django.db import migrations, models

STOP_THOSE_OF_INACTIVE_USERS = """
    UPDATE jobs_benchmark SET stopped = true WHERE owner_id IN (SELECT id FROM auth_user WHERE NOT is_active)
"""


class Migration(migrations.Migration):
    dependencies = [("jobs", "0015_allowances_and_shapes")]

    operations = [
        migrations.AddField(
            model_name="webhook",
            name="token",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                editable=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="accounts.token",
            ),
        ),
        migrations.AddField(
            model_name="benchmark", name="stopped", field=models.BooleanField(default=False, editable=False)
        ),
        migrations.RunSQL(STOP_THOSE_OF_INACTIVE_USERS, migrations.RunSQL.noop),
    ]
