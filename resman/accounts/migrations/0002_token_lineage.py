import django.contrib.postgres.fields
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="identity",
            name="vouched_at",
            field=models.DateTimeField(
                default=django.utils.timezone.now,
                help_text="When a token of the issuer last met the rule. Empty if one failed it.",
                null=True,
            ),
        ),
        migrations.AddField(
            model_name="signingkey",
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
            model_name="token",
            name="identity_ids",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.BigIntegerField(), default=list, editable=False, size=None
            ),
        ),
        migrations.AddField(
            model_name="token",
            name="parent",
            field=models.ForeignKey(
                editable=False,
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="children",
                to="accounts.token",
                verbose_name="issued by",
            ),
        ),
    ]
