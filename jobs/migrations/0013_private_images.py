from collections.abc import Iterator

import django.db.models.deletion
from django.apps.registry import Apps
from django.conf import settings
from django.db import migrations, models

from plugins.image_names import registry_of, repository_of
from plugins.values import registry_key

Mark = tuple[str, int | None, bool]  # the image, who pulled it, and whether it is known to have come from a registry


def mark_earlier_pulls(apps: Apps, schema_editor: object) -> None:
    rows = apps.get_model("jobs", "PrivateImage").objects
    rows.update(pulled=True)
    marks = {(repository_of(image), *rest) for image, *rest in (*_of_jobs(apps), *_of_queues(apps))}
    for repository, owner_id, pulled in marks:
        row, _ = rows.get_or_create(repository=repository, owner_id=owner_id)
        if pulled:
            rows.filter(pk=row.pk).update(pulled=True)


def forget_queues_marks(apps: Apps, schema_editor: object) -> None:
    apps.get_model("jobs", "PrivateImage").objects.filter(owner=None).delete()


def _of_jobs(apps: Apps) -> Iterator[Mark]:
    logins = apps.get_model("jobs", "Secret").objects.exclude(server="")
    servers = {(each.owner_id, each.queue_id, each.name): each.server for each in logins}
    attempts = apps.get_model("jobs", "Attempt").objects.exclude(reason_code="image_pull")
    steps = apps.get_model("jobs", "Step").objects.filter(
        models.Exists(attempts.filter(step=models.OuterRef("pk"))), secret_references__contains=[{"variable": None}]
    )
    columns = ("specification__image", "pinned_image", "secret_references", "job__owner")
    for named, pinned, references, owner_id in steps.values_list(*columns).distinct().iterator():
        if not (image := pinned or named):
            continue
        login = next(each for each in references if each["variable"] is None)
        server = servers.get((login["owner_id"], login["queue_id"], login["name"]))
        # A login that is gone may have been for any registry.
        if server is None or registry_key(server) == registry_key(registry_of(image)):
            yield image, owner_id, "@" in image


def _of_queues(apps: Apps) -> Iterator[Mark]:
    required = apps.get_model("jobs", "RequiredResource").objects.filter(kind="image", definition__has_key="username")
    for each in required:
        yield each.name, None, each.prefetches.filter(state="ready").exists()


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0012_access"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            model_name="privateimage",
            name="pulled",
            field=models.BooleanField(default=False, help_text="Whether a pull is known to have succeeded."),
        ),
        migrations.AlterField(
            model_name="privateimage",
            name="owner",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddConstraint(
            model_name="privateimage",
            constraint=models.UniqueConstraint(
                condition=models.Q(("owner", None)), fields=("repository",), name="required_image_unique"
            ),
        ),
        migrations.RunPython(mark_earlier_pulls, forget_queues_marks),
    ]
