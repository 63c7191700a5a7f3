"""The rules of plugins, queues, applications and runtime configs. The API, the admin and the CLI all write here.

These names load on first use, so that `shapes` and `images` can be imported without Django.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

_MODULES = {
    "check_deletable": "deleting",
    "delete": "deleting",
    "installed_plugins": "registry",
    "load_plugin": "registry",
    "locked": "locking",
    "save": "saving",
    "validate": "rules",
}
__all__ = ["check_deletable", "delete", "installed_plugins", "load_plugin", "locked", "save", "validate"]

if TYPE_CHECKING:
    from jobs.catalogue.deleting import check_deletable, delete
    from jobs.catalogue.locking import locked
    from jobs.catalogue.registry import installed_plugins, load_plugin
    from jobs.catalogue.rules import validate
    from jobs.catalogue.saving import save
else:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
