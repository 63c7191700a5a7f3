import shlex
from typing import Any

from django import template

from jobs import access
from jobs.models import Job
from jobs.sessions import entering
from resman.admin.console.terminal import PATH

register = template.Library()


@register.inclusion_tag("admin/resman/console/terminal.html")
def terminal(job: Job, user: access.Caller) -> dict[str, Any]:
    if not job.is_live or not entering.is_permitted(user, job):
        return {}
    if not job.is_flow:
        return {"job": job, "socket_path": PATH, "host": f"{job.pk}.resman"}
    ops = job.steps.filter(operation__makes_volume=False).order_by("index").values_list("name", flat=True)
    running = entering.running_attempts(job).values_list("step__name", flat=True).first()
    op = running or ops.first() or "OP"
    commands = {"flag": f" --op {shlex.quote(op)}", "host": shlex.quote(f"{job.pk}+{op}.resman")}
    return {"job": job, "socket_path": PATH, "ops": ops, "running_op": running, **commands}
