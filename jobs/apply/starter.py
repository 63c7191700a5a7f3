"""What `resman init` does: it finds a runtime, and declares a plugin and the default queue on it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from itertools import count
from typing import Any

from django.db import transaction

from jobs.apply.applying import apply
from jobs.apply.exporting import declared
from jobs.apply.starter_size import limits_for
from jobs.catalogue.amounts import CPU, GPUS, MEMORY
from jobs.hosts.discovery import Machine, Reach, discover
from jobs.models import Plugin, Queue
from jobs.submission.default_queue import NAME
from jobs.util.errors import ConflictError

MAX_SHOWN_MACHINES = 20
NO_WORKER = "No worker answers, and only workers reach a runtime. Start `resman worker`, and see that it reaches Redis."
NO_RUNTIME = (
    "Start Docker on a worker's machine and let the worker's user reach it, or start the worker with DOCKER_HOST or "
    "KUBECONFIG set. To run jobs as plain processes, start resman with RESMAN_ALLOW_PROCESS_PLUGIN=1. Then try again."
)
OPEN_TO_ALL = f"Every user may run any image on queue {NAME}, until you give it grants or narrow its allowed_images."


class Runtime(StrEnum):
    """In the order in which they are tried."""

    DOCKER = "docker"
    KUBERNETES = "kubernetes"
    PROCESS = "process"


@dataclass(frozen=True, slots=True)
class Starter:
    is_new: bool
    document: dict[str, list[dict[str, Any]]]
    notes: list[str]


def set_up(runtime: Runtime | None = None, *, dry_run: bool = False) -> Starter:
    """It only ever adds records. Raises `ConflictError` if the workers reach nothing."""
    if queue := Queue.objects.current().select_related("plugin").filter(name=NAME).first():
        note = f"Queue {NAME} already exists, on plugin {queue.plugin}, and is left as it is."
        return Starter(False, {"queues": [declared(queue)]}, [note])

    plugin, reaches = _first_reached([runtime] if runtime else list(Runtime))
    # Several workers may reach one engine.
    machines = list({(each.identity, machine.name): machine for each in reaches for machine in each.machines}.values())
    # As with `docker run`, an image that the host has is not pulled again.
    attributes = {"allowed_images": ["*"], "pull_policy": "if_missing", **reaches[0].suggestion.queue_attributes}
    named = {"name": NAME, "description": "Made by resman init.", "plugin": plugin.name}
    document = {"queues": [named | limits_for(machines) | {"attributes": attributes}]}
    if plugin.pk is None:
        plugin.attributes = dict(reaches[0].suggestion.plugin_attributes)
        document = {"plugins": [declared(plugin)], **document}
    with transaction.atomic():
        if any(outcome.result == "changed" for outcome in apply(document, dry_run=dry_run)):
            raise ConflictError("The catalogue changed while the workers were searching. Try again.")

    versions = ", ".join(dict.fromkeys(each.version for each in reaches if each.version))
    found = f"The workers reach {plugin.class_name.removesuffix('Plugin')}{versions and f' ({versions})'}."
    advice = dict.fromkeys(sentence for each in reaches for sentence in each.suggestion.advice)
    return Starter(True, document, [found, *_described(machines), *advice, OPEN_TO_ALL])


def _first_reached(runtimes: list[Runtime]) -> tuple[Plugin, list[Reach]]:
    failures = []
    for runtime in runtimes:
        for plugin in _plugins_for(runtime):
            if not (reaches := discover(plugin)):
                raise ConflictError(NO_WORKER)
            if reached := [each for each in reaches if not each.error]:
                return plugin, reached
            if runtime != Runtime.PROCESS or len(runtimes) == 1:  # that it is not allowed goes without saying
                failures.append(f"{plugin.name}: {reaches[0].error.rstrip('.')}")
    raise ConflictError(f"The workers reach no runtime ({'; '.join(failures)}). {NO_RUNTIME}")


def _plugins_for(runtime: Runtime) -> list[Plugin]:
    """Those that are registered, since an administrator has said how to reach it, or else a new one."""
    kind = {"module_name": f"plugins.{runtime}", "class_name": f"{runtime.title()}Plugin"}
    if registered := list(Plugin.objects.current().filter(**kind).order_by("pk")):
        return registered
    taken = set(Plugin.objects.current().values_list("name", flat=True))
    names = (str(runtime) if number == 1 else f"{runtime}-{number}" for number in count(1))
    return [Plugin(name=next(name for name in names if name not in taken), **kind)]


def _described(machines: list[Machine]) -> Iterator[str]:
    for machine in machines[:MAX_SHOWN_MACHINES]:
        amounts = [each.describe(amount) for each in (CPU, MEMORY) if (amount := getattr(machine, each.field))]
        gpus = [f"{GPUS.describe(number)}{model and f' ({model})'}" for model, number in Counter(machine.gpus).items()]
        offer = ", ".join([*amounts, *(gpus or ["no GPU"])]) if amounts else "an unknown size"
        trouble = machine.problem or machine.warning
        yield f"Host {machine.name} has {offer}{trouble and f', but {trouble}'}."
    if len(machines) > MAX_SHOWN_MACHINES:
        yield f"There are {len(machines)} hosts in all."
