from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, slots=True)
class Idling:
    """What a reservation held, and none of its jobs did, on average over a span."""

    queue_id: int
    owner_id: int
    since: datetime
    until: datetime
    cpu_millis: float
    memory_bytes: float
    gpus: float
    private: bool = True
