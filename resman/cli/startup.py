"""What the commands that run the service do first."""

import logging
import os


def select_settings() -> None:
    # Not `setdefault`: the shell may hold the settings of another Django project.
    os.environ["DJANGO_SETTINGS_MODULE"] = "resman.settings"


def set_up_django() -> None:
    import django

    select_settings()
    django.setup()


def prepare_to_supervise() -> None:
    from resman.local import signals

    select_settings()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("resman").setLevel(logging.INFO)
    signals.interrupt_on_stop_signals()
