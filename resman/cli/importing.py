"""Imports a command's module quickly, since that is much of the time that a short command takes."""

import gc
import sys
from importlib import import_module
from types import ModuleType


def import_command(name: str) -> ModuleType:
    if name in sys.modules:
        return sys.modules[name]
    # Wherever rich is installed, httpx imports it for a command line of its own. This makes it pass over that.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    gc.disable()  # what modules define is no garbage, so it is searched neither now nor at the exit
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()
