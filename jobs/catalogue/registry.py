"""Finds the installed plugins. Only what a package declares as an entry point is ever imported."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points

from jobs import models
from jobs.catalogue import credentials
from plugins.base import Plugin
from plugins.errors import RefusedError

GROUP = "resman.plugins"


@cache
def _entry_points() -> dict[tuple[str, str], EntryPoint]:
    return {(point.module, point.attr): point for point in entry_points(group=GROUP) if point.attr}


def installed_plugins() -> list[tuple[str, str]]:
    """The module and class name of each. None of them is imported."""
    return sorted(_entry_points())


def shipped_plugins() -> list[type[Plugin]]:
    """Those that come with resman."""
    return [point.load() for (module, _), point in sorted(_entry_points().items()) if module.startswith("plugins.")]


def plugin_class(record: models.Plugin) -> type[Plugin]:
    name = f"{record.module_name}.{record.class_name}"
    if (point := _entry_points().get((record.module_name, record.class_name))) is None:
        installed = ", ".join(f"{module} with {cls}" for module, cls in installed_plugins()) or "none"
        raise RefusedError(f"{name} is not an installed plugin. Installed (module_name with class_name): {installed}")
    try:
        found = point.load()
    except (ImportError, AttributeError) as error:
        raise RefusedError(f"{name} is installed, but cannot be imported: {error}") from error
    if not (isinstance(found, type) and issubclass(found, Plugin)):
        raise RefusedError(f"{name} is not a subclass of plugins.base.Plugin")
    return found


def plugin_class_or_none(record: models.Plugin) -> type[Plugin] | None:
    try:
        return plugin_class(record)
    except RefusedError:
        return None


def load_plugin(record: models.Plugin) -> Plugin:
    """The plugin with its attributes and credentials. May raise `RefusedError`."""
    cls = plugin_class(record)
    return cls(credentials.join(record.attributes, record.encrypted_credentials, cls.secret_paths))
