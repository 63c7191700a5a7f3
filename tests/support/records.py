"""Makes records through the domain's own functions. Whatever is not given is made too, under a fresh name."""

from itertools import count

from django.contrib.auth.models import User

from jobs import catalogue
from jobs.models import Application, Plugin, Queue, RuntimeConfig, Secret
from jobs.secrets import storing
from jobs.submission import parse_request, submit

PROCESS = {"module_name": "plugins.process", "class_name": "ProcessPlugin"}
DOCKER = {"module_name": "plugins.docker", "class_name": "DockerPlugin"}

_serial = count(1)


def make_user(username=None, **overrides):
    return User.objects.create_user(username or f"submitter-{next(_serial)}", **overrides)


def make_plugin(**overrides):
    """A process plugin, unless given `**DOCKER` or another class."""
    return _saved(Plugin(**{"name": f"plugin-{next(_serial)}", **PROCESS, **overrides}))


def make_queue(plugin=None, **overrides):
    return _saved(Queue(**{"name": f"queue-{next(_serial)}", "plugin": plugin or make_plugin(), **overrides}))


def allow_any_image(queue):
    """Its jobs may then have their own image, command and workdir."""
    queue.attributes |= {"allowed_images": ["*"]}
    queue.save(update_fields=["attributes"])
    return queue


def make_application(**overrides):
    return _saved(Application(**{"name": f"application-{next(_serial)}", "version": "1", **overrides}))


def make_runtime_config(queue=None, application=None, **overrides):
    """Unless given attributes, it runs `true`, in busybox where the plugin has images."""
    queue = queue or make_queue()
    image = {} if queue.plugin.module_name == PROCESS["module_name"] else {"image": "busybox:lab"}
    fields = {"attributes": {"command": ["true"], **image}, **overrides}
    return _saved(RuntimeConfig(queue=queue, application=application or make_application(), **fields))


def make_job(owner=None, queue=None, application=None, **request):
    """Submit a job. `request` holds fields of the API's JobCreate. A missing runtime config is made."""
    queue = queue or (Queue.objects.get(pk=request["queue_id"]) if "queue_id" in request else make_queue())
    if "application_id" not in request:
        application = application or make_application()
        if not RuntimeConfig.objects.current().filter(queue=queue, application=application).exists():
            make_runtime_config(queue, application)
        request["application_id"] = application.pk
    return submit(
        owner or make_user(), parse_request({"name": f"job-{next(_serial)}", "queue_id": queue.pk, **request})
    )


def make_secret(queue_or_owner, name, value="hunter2", *, registry=None, shared=False):
    scope = "queue" if isinstance(queue_or_owner, Queue) else "owner"
    secret = Secret(name=name, shared=shared, **{scope: queue_or_owner})
    storing.save(User(pk=0, is_superuser=True), secret, value=None if registry else value, registry=registry)
    return secret


def _saved(record):
    catalogue.save(record)
    return record
