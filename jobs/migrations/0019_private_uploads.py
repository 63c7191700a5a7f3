"""An upload says whether a rerun may show its copy to viewers."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0018_hidden_logistics_urls"),
    ]

    operations = [
        migrations.AddField(
            model_name="transfer", name="private", field=models.BooleanField(db_default=False, default=False)
        ),
    ]
