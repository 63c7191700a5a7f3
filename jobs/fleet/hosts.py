"""Which hosts take work, and which of them serve a queue."""

from django.db.models import QuerySet

from jobs.catalogue.registry import plugin_class
from jobs.execution.health import working_engines
from jobs.models import Host, Queue
from jobs.models.host import HostState
from plugins.errors import RefusedError

# `usable_hosts`, as a condition on a row `host` of one of the `WORKING_ENGINES_SQL`.
USABLE_SQL = "(host.present AND host.problem = '' AND host.state = 'open')"


def usable_hosts() -> QuerySet[Host]:
    """Those that may get new work. Some of them may be full, or held."""
    return Host.objects.filter(present=True, problem="", state=HostState.OPEN, engine__in=working_engines())


def hosts_of(queue: Queue) -> QuerySet[Host]:
    """Those on which its jobs could run, usable or not."""
    return Host.objects.filter(present=True, engine__plugin=queue.plugin_id, labels__contains=required_labels(queue))


def required_labels(queue: Queue) -> dict[str, str]:
    try:
        return dict(plugin_class(queue.plugin).required_labels(queue.attributes))
    except RefusedError:  # the plugin is no longer installed, so none of its hosts is usable
        return {}
