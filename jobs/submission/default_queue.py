"""The queue that a caller gets when they name none."""

from jobs import access
from jobs.models import Queue
from jobs.util.errors import ConflictError, MissingError

NAME = "default"
MAX_NAMED = 20


def default_queue(caller: access.Caller) -> Queue:
    """Of the queues that they may submit to, the one named `default`, or the only one.

    A pause or a drain changes nothing here, so that jobs never go somewhere else for a while.
    """
    access.check_writing(caller)
    queues = access.submittable_queues(caller).select_related("plugin")
    if named := queues.filter(name=NAME).first():
        return named
    found = list(queues.order_by("name")[: MAX_NAMED + 1])
    if len(found) == 1:
        return found[0]
    if not found:
        remedy = "Run `resman init` to make one" if access.is_administrator(caller) else "Ask an administrator"
        raise MissingError(f"There is no queue that you may submit to. {remedy}.")
    names = ", ".join(queue.name for queue in found[:MAX_NAMED]) + (", and more" if len(found) > MAX_NAMED else "")
    raise ConflictError(f"You may submit to several queues, and none is named {NAME}. Choose one of: {names}.")
