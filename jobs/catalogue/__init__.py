"""The rules of plugins, queues, applications and runtime configs. The API, the admin and the CLI all write here."""

from jobs.catalogue.deleting import check_deletable, delete
from jobs.catalogue.registry import installed_plugins, load_plugin
from jobs.catalogue.rules import validate
from jobs.catalogue.saving import save

__all__ = ["check_deletable", "delete", "installed_plugins", "load_plugin", "save", "validate"]
