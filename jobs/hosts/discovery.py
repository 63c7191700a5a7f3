"""Asks the workers what they reach through a plugin, which need not be registered yet."""

import json
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field

from pydantic import TypeAdapter

from jobs import installation
from jobs.catalogue import load_plugin
from jobs.db.transactions import borrowed_connection, storable
from jobs.hosts.connection_check import THREADS, ask, reply
from jobs.models import Plugin
from plugins import base
from plugins.values import Suggestion

logger = logging.getLogger(__name__)

TOPIC = "discover "  # then the key for the answers, and a plugin's id and class
PATIENCE_SECONDS = 40
WARNING_SECONDS = 15  # a host's warning may pass, as when its GPUs are still being looked for
POLL_SECONDS = 1


@dataclass(frozen=True, slots=True)
class Machine:
    name: str
    cpu_millis: int | None
    memory_bytes: int | None
    gpus: list[str]  # their models
    problem: str
    warning: str


@dataclass(frozen=True, slots=True)
class Reach:
    """Of one worker, to one engine."""

    error: str = ""
    identity: str = ""
    version: str = ""
    machines: list[Machine] = field(default_factory=list)
    suggestion: Suggestion = field(default_factory=Suggestion)


_REACHES = TypeAdapter(list[Reach])


def discover(plugin: Plugin) -> list[Reach]:
    """It is empty if no worker answers. A plugin that is not stored is tried with no attributes."""
    question = json.dumps([plugin.pk, plugin.module_name, plugin.class_name])
    answers = ask(TOPIC, [question], PATIENCE_SECONDS)
    return [each for answer in answers for each in _REACHES.validate_python(answer["reaches"])]


def answer(topic: str) -> None:
    """A worker's side."""
    try:
        key, question = topic.removeprefix(TOPIC).split(maxsplit=1)
        reply(key, {"reaches": _REACHES.dump_python(_try_plugin(*json.loads(question)), mode="json")})
    except Exception as error:
        logger.warning("Could not answer a search for runtimes: %s", error)


def _try_plugin(plugin_id: int | None, module_name: str, class_name: str) -> list[Reach]:
    try:
        with borrowed_connection():
            bare = Plugin(module_name=module_name, class_name=class_name)
            engines = load_plugin(Plugin.objects.get(pk=plugin_id) if plugin_id else bare).engines(installation.key())
    except Exception as error:
        return [_failure(error)]
    with ThreadPoolExecutor(THREADS, "discovery") as pool:
        return list(pool.map(_try_engine, engines))


def _try_engine(engine: base.Engine) -> Reach:
    try:
        with closing(engine):
            give_up_at, info = time.monotonic() + WARNING_SECONDS, engine.describe()
            while any(host.warning for host in info.hosts) and time.monotonic() < give_up_at:
                time.sleep(POLL_SECONDS)
                info = engine.describe()
            suggested = engine.suggest_setup()
    except Exception as error:  # a plugin's own fault is a finding too
        return _failure(error)
    machines = [
        Machine(
            host.name, host.cpu_millis, host.memory_bytes, [gpu.name for gpu in host.gpus], host.problem, host.warning
        )
        for host in info.hosts
    ]
    return Reach("", info.identity, info.version, machines, suggested)


def _failure(error: Exception) -> Reach:
    return Reach(storable(str(error)) or type(error).__name__)
