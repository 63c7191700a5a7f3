"""Overwrites the tokens of live controllers and runners in logs that were stored unmasked."""

import logging
import re
from itertools import groupby
from operator import attrgetter

from django.apps.registry import Apps
from django.db import migrations
from django.db.models.expressions import RawSQL

logger = logging.getLogger(__name__)

TOKEN = re.compile(rb"resman_(?:job|runner)_([0-9]{1,18})_[0-9a-f]{64}")
# A controller may have handed its token to a descendant.
HOLDERS = """
    WITH RECURSIVE holder AS (
        SELECT id FROM jobs_job
        WHERE finished_at IS NULL AND (is_controller OR id IN (SELECT job_id FROM jobs_runner))
        UNION SELECT job.id FROM jobs_job AS job JOIN holder ON job.parent_job_id = holder.id
    )
    SELECT id FROM holder
"""


def overwrite_tokens(apps: Apps, schema_editor: object) -> None:
    """Byte for byte, since readers and workers hold positions in a log. A token may span two chunks."""
    rows, printed = apps.get_model("jobs", "LogChunk").objects, set[int]()
    stored = rows.filter(attempt__job__in=RawSQL(HOLDERS, [])).order_by("attempt", "position")
    for _, group in groupby(stored.iterator(100), attrgetter("attempt_id")):
        chunks = list(group)
        log, start = b"".join(chunk.data for chunk in chunks), 0
        printed.update(map(int, TOKEN.findall(log)))
        masked = TOKEN.sub(lambda match: b"*" * len(match[0]), log)
        for chunk in chunks:
            end = start + len(chunk.data)
            if masked[start:end] != log[start:end]:
                rows.filter(pk=chunk.pk).update(data=masked[start:end])
            start = end
    live = apps.get_model("jobs", "Job").objects.filter(pk__in=printed, finished_at=None).order_by("pk")
    if job_ids := ", ".join(map(str, live.values_list("pk", flat=True))):
        logger.warning("These jobs' tokens stood in logs, and a copy works until its job ends: %s", job_ids)


class Migration(migrations.Migration):
    dependencies = [("jobs", "0016_webhook_tokens_and_stopped_benchmarks")]

    operations = [migrations.RunPython(overwrite_tokens, migrations.RunPython.noop)]
