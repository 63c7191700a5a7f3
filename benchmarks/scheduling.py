"""The policy beside strict first-in-first-out. It needs no lab and no database."""

from collections.abc import Iterator

import django
from django.conf import settings


def run(rounds: int) -> Iterator[object]:
    # The policy words its amounts with the catalogue's code, which cannot be imported before the models are loaded.
    settings.configure(INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "jobs"])
    django.setup()
    from benchmarks.replay import compare

    yield compare(rounds)
