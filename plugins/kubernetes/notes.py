"""What one worker remembers of its Pods. It spares calls, and keeps the last words of a Pod that has vanished."""

from collections import OrderedDict
from dataclasses import dataclass
from threading import Lock

from plugins.values import ContainerState

MAX_NOTES = 20_000


@dataclass(slots=True)
class Note:
    ending: ContainerState | None = None  # as the watch first saw it
    node: str = ""
    finished: bool = False
    exit: ContainerState | None = None  # once it has an exit code
    prints_first_line: bool = False
    has_result: bool = False
    last_log_cursor: str | None = None  # once its log was read after its end
    has_service: bool = False
    has_aliases: bool = False
    takes_one_attachment: bool = False  # the first closes its input as it leaves, even one that only listens
    announced: bool = False
    has_live_sidecar: bool = False
    delete_once_read: bool = False  # nothing else stops its sidecar, but its log is still wanted
    other_gates: bool = True  # until it is known to have only ours
    troubled_since: float | None = None
    removed: bool = False


class Notes:
    """Holds only Pods of this installation, and forgets the longest unused."""

    def __init__(self) -> None:
        self._notes: OrderedDict[str, Note] = OrderedDict()
        self._lock = Lock()

    def get(self, container_id: str) -> Note | None:
        return self._notes.get(container_id)

    def keep(self, container_id: str) -> Note:
        with self._lock:
            note = self._notes.setdefault(container_id, Note())
            self._notes.move_to_end(container_id)
            if len(self._notes) > MAX_NOTES:
                self._notes.popitem(last=False)
            return note
