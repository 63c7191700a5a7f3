"""Every operation of the protocol."""

from resman.api.rollouts.routing import Operation
from resman.api.streaming.threads import DatabaseThreads


def store_operations(threads: DatabaseThreads) -> list[Operation]:
    return []
