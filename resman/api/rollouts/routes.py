"""Every operation of the protocol."""

from resman.api.rollouts.committer import Committer
from resman.api.rollouts.otlp import Otlp
from resman.api.rollouts.reads import Reads
from resman.api.rollouts.replies import Replies
from resman.api.rollouts.resources import StoreResources
from resman.api.rollouts.routing import Operation
from resman.api.rollouts.waits import Waits
from resman.api.rollouts.writes import Writes
from resman.api.streaming.threads import DatabaseThreads


def store_operations(threads: DatabaseThreads) -> list[Operation]:
    committer, replies = Committer(), Replies(threads)
    parts = (
        Writes(committer, replies),
        Reads(threads, replies),
        StoreResources(committer, replies),
        Waits(threads, replies),
        Otlp(committer),
    )
    return [operation for part in parts for operation in part.operations()]
