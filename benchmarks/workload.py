"""A seeded day's work for a small team, and the machines that it has."""

import math
from dataclasses import dataclass
from random import Random

from jobs.scheduling.values import Candidate, HostView, Limits, Load

GIB = 1024**3
MINUTE = 60
SUBMITTING_SECONDS = 10 * 3600
OFFERED_LOAD = 1.2  # of all CPU
OWNER_WEIGHTS = (8, 4, 2, 1, 1)
WITHOUT_TIMEOUT = 0.1
OVERESTIMATE = (1.2, 4.0)
GIB_PER_CPU = (1, 2, 4)

HOSTS = [
    HostView(n, f"host-{n}", f"host-{n}", Limits(32_000, 128 * GIB, gpus), n, "engine", tuple(map(str, range(gpus))))
    for n, gpus in enumerate((0, 0, 0, 0, 0, 0, 4, 4), 1)
]
CAPACITY = sum((Load(32_000, 128 * GIB, len(host.gpu_ids)) for host in HOSTS), Load())


@dataclass(frozen=True)
class Kind:
    weight: int
    cpus: tuple[int, ...]
    minutes: tuple[int, int]
    replicas: tuple[int, ...] = (1,)
    gpus: tuple[int, ...] = (0,)
    is_array: bool = False


KINDS = (
    Kind(55, cpus=(1, 2), minutes=(2, 30)),
    Kind(22, cpus=(4, 8), minutes=(10, 60)),
    Kind(5, cpus=(16, 32), minutes=(20, 90)),
    Kind(4, cpus=(4, 8), minutes=(20, 90), replicas=(2, 4, 8)),
    Kind(5, cpus=(1, 2), minutes=(5, 20), replicas=(20, 50, 100), is_array=True),
    Kind(9, cpus=(4, 8), minutes=(10, 60), gpus=(1, 1, 2, 4)),
)


@dataclass(frozen=True)
class Submission:
    at: float
    job: Candidate
    seconds: float  # how long each replica really runs


def generate(seed: int) -> list[Submission]:
    random, work = Random(seed), 0.0
    drawn: list[tuple[Candidate, float]] = []
    while work < OFFERED_LOAD * CAPACITY.cpu_millis * SUBMITTING_SECONDS:
        (kind,) = random.choices(KINDS, [kind.weight for kind in KINDS])
        (owner,) = random.choices(range(len(OWNER_WEIGHTS)), OWNER_WEIGHTS)
        cpus, seconds = random.choice(kind.cpus), random.uniform(*kind.minutes) * MINUTE
        each = Load(cpus * 1000, cpus * random.choice(GIB_PER_CPU) * GIB, random.choice(kind.gpus), 1)
        timeout = math.inf if random.random() < WITHOUT_TIMEOUT else seconds * random.uniform(*OVERESTIMATE)
        replicas = random.choice(kind.replicas)
        job = Candidate(len(drawn) + 1, 1, 1, each, replicas, owner, is_array=kind.is_array, duration=timeout)
        drawn.append((job, seconds))
        work += each.cpu_millis * replicas * seconds
    moments = sorted(random.uniform(0, SUBMITTING_SECONDS) for _ in drawn)
    return [Submission(at, job, seconds) for at, (job, seconds) in zip(moments, drawn, strict=True)]
