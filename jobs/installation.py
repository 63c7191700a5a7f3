from functools import cache

from jobs.models import Installation


@cache
def key() -> str:
    """The mark that this installation puts on its containers and messages."""
    return Installation.objects.get_or_create(pk=1)[0].key
