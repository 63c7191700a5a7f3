import logging
from importlib import import_module

from django.apps import AppConfig


class ServiceConfig(AppConfig):
    name = "resman"

    def ready(self) -> None:
        # Not in resman/__init__.py, as is usual: client commands import that package and must start at once.
        import_module("resman.celery")
        import_module("resman.audit").watch_models()
        logging.captureWarnings(True)
