import re
from typing import Any

from django.apps.registry import Apps
from django.db import migrations
from django.db.models import Value
from django.db.models.functions import Replace

HOST_IN_ERROR = re.compile(
    r" tries: (?:the connection to (\S+) failed|the name (\S+) does not|(\S+) (?:took more|gave no whole|is neither))"
)


def hide_urls(apps: Apps, schema_editor: object) -> None:
    """The encrypted definition keeps them."""
    for model in ("Flow", "Benchmark"):
        rows = apps.get_model("jobs", model).objects
        for pk, definition in rows.filter(definition__has_key="logistics").values_list("pk", "definition").iterator(20):
            ways = filter(None, (definition["logistics"] or {}).values())
            if called := [way["args"] for way in ways if way["args"].get("endpoint")]:
                for args in called:
                    args["endpoint"] = "https://***"
                rows.filter(pk=pk).update(definition=definition)


def forget_hosts(apps: Apps, schema_editor: object) -> None:
    flows = apps.get_model("jobs", "Flow").objects
    for pk, errors in flows.filter(errors__contains=[{"status": "logistics-error"}]).values_list("pk", "errors"):
        for entry in errors:
            if named := HOST_IN_ERROR.search(old := entry["error"]):
                host = re.escape("".join(named.groups("")))
                entry["error"] = new = re.sub(rf"(the name )?(?<![\w.-]){host}(?![\w-])", "the host", old)
                _reword(apps.get_model("jobs", "Job").objects.filter(pk=pk), old, new, "failed_reason", "verdict")
                _reword(apps.get_model("jobs", "Event").objects.filter(job=pk), old, new, "message")
        flows.filter(pk=pk).update(errors=errors)


def _reword(rows: Any, old: str, new: str, *columns: str) -> None:
    rows.update(**{column: Replace(column, Value(old), Value(new)) for column in columns})


class Migration(migrations.Migration):
    dependencies = [("jobs", "0017_tokens_in_logs")]

    operations = [
        migrations.RunPython(hide_urls, migrations.RunPython.noop),
        migrations.RunPython(forget_hosts, migrations.RunPython.noop),
    ]
