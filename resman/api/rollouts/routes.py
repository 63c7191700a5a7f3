"""Every operation of the protocol."""

from resman.api.rollouts.committer import Committer
from resman.api.rollouts.routing import Operation
from resman.api.rollouts.writes import Writes
from resman.api.streaming.threads import DatabaseThreads


def store_operations(threads: DatabaseThreads) -> list[Operation]:
    committer = Committer(DatabaseThreads(1))  # its own thread, so that no search holds up a write
    return [*Writes(committer).operations()]
