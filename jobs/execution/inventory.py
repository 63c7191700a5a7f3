"""Records what an engine says of itself."""

from dataclasses import asdict

from django.db.models.functions import Now

from jobs import hints
from jobs.database import bounded_transaction
from jobs.models import Engine, Host, Plugin
from plugins.values import EngineInfo, HostInfo


def find_engine(plugin: Plugin, name: str, info: EngineInfo) -> Engine:
    defaults = {"name": name, "seen_at": Now()}
    return Engine.objects.get_or_create(plugin=plugin, identity=info.identity, defaults=defaults)[0]


def record_engine(engine: Engine, plugin: Plugin, name: str, info: EngineInfo) -> None:
    """Store its hosts, and open it for work."""
    hosts = [
        Host(
            engine=engine,
            name=host.name,
            machine=_machine(info, host),
            cpu_millis=host.cpu_millis,
            memory_bytes=host.memory_bytes,
            gpus=[asdict(gpu) for gpu in host.gpus],
        )
        for host in info.hosts
    ]
    with bounded_transaction():
        Host.objects.bulk_create(
            hosts,
            update_conflicts=True,
            unique_fields=["engine", "machine"],
            update_fields=["name", "cpu_millis", "memory_bytes", "gpus", "present"],
        )
        engine.hosts.filter(present=True).exclude(pk__in=[host.pk for host in hosts]).update(present=False)
        Engine.objects.filter(pk=engine.pk).update(
            name=name,
            version=info.version,
            places_containers=info.places_containers,
            configured_at=plugin.updated_at,
            seen_at=Now(),
        )
        hints.admit()


def mark_seen(engine: Engine) -> None:
    Engine.objects.filter(pk=engine.pk).update(seen_at=Now())


def close_for_work(engine: Engine) -> None:
    Engine.objects.filter(pk=engine.pk).update(configured_at=None)


def _machine(info: EngineInfo, host: HostInfo) -> str:
    """An engine that is one machine stays that machine whatever an administrator calls it."""
    return f"{info.identity}/{host.name}" if info.places_containers or len(info.hosts) > 1 else info.identity
