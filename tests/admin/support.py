from django.contrib.messages import get_messages
from django.urls import reverse
from django.utils import timezone

from jobs.models import Attempt, Engine, Host, LogChunk


def url(model, page, *args):
    return reverse(f"admin:{model._meta.app_label}_{model._meta.model_name}_{page}", args=args)


def errors(response):
    return {name: " ".join(found) for name, found in response.context["adminform"].form.errors.items()}


def messages(response):
    return [(message.level_tag, str(message)) for message in get_messages(response.wsgi_request)]


def act(client, action, records, **extra):
    data = {"action": action, "_selected_action": [record.pk for record in records], **extra}
    return client.post(url(type(records[0]), "changelist"), data)


def add_attempt(job, replica=0, log=b"", **fields):
    """A row as a worker would leave it."""
    name = f"c-{job.pk}-{replica}"
    engine = Engine.objects.create(plugin=job.plugin, identity=name, name=name, seen_at=timezone.now())
    host = Host.objects.create(engine=engine, name=name, machine=name, cpu_millis=4000)
    place = {"step": job.steps.get(), "engine": engine, "host": host, "container_name": name}
    attempt = Attempt.objects.create(job=job, replica=replica, log_bytes=len(log), **place, **fields)
    for position in range(0, len(log), 4096):
        LogChunk.objects.create(attempt=attempt, position=position, data=log[position : position + 4096])
    return attempt
