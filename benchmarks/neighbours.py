"""A quiet user's requests beside each load of a noisy one, against the same on the idle service."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from multiprocessing import get_context
from statistics import median

from benchmarks import instant
from benchmarks.measuring import Comparison, scaled, seconds_for
from benchmarks.neighbour_loads import LOADS, Load, Noisy, Statuses
from benchmarks.processes import Ceiling, peak_megabytes, process_of
from benchmarks.seeding import History, seed
from benchmarks.service import Service, running_service
from resman.cli.startup import allow_many_open_files

MOST_SLOWDOWN = 10
MOST_MEGABYTES = 300
SECONDS_APART = 0.1
IDLE_SECONDS = 3
FEWEST_SAMPLES = 20  # waves are repeated until a round has so many
MOST_UNANSWERED = 100


@dataclass(frozen=True)
class Slowdown(Comparison):
    worst: float = 0
    statuses: str = ""

    def __str__(self) -> str:
        return f"{super().__str__()}\n  the slowest took {self.worst:.0f} ms; the load's replies: {self.statuses}"


class Site:
    """Two ordinary users, each with a store. The noisy one owns the history."""

    def __init__(self, service: Service, stored: int) -> None:
        request = service.job_request(instant.__name__, "InstantPlugin", {}) | {"auto_clean": False}
        noisy_id, noisy = _user(service, "noisy")
        _, self._quiet = _user(service, "quiet")
        self._url, self._job = service.env["RESMAN_URL"], self._quiet.post("/jobs", request)
        self._quiet.await_success(self._job)
        history = History(stored, 0, self._job, self._job, [request["queue_id"]], [noisy_id])
        seed(service.env["RESMAN_DATABASE_URL"], history)
        self.noisy = Noisy(self._url, noisy.env["RESMAN_TOKEN"], "noisy", request | {"hold": True})

    def read_status(self) -> None:
        self._quiet.get(f"/jobs/{self._job}/status")

    def write(self) -> None:
        self._quiet.post(f"{self._url}/stores/quiet/v1/agl/queues/rollouts/enqueue", {"rollouts": [{"input": 1}]})


def _user(service: Service, name: str) -> tuple[int, Service]:
    user_id = service.post("/users", {"username": name})["id"]
    user = Service(service.env | {"RESMAN_TOKEN": service.post("/tokens", {"name": "bench", "user": name})["secret"]})
    user.post("/stores", {"name": name})
    return user_id, user


def sample(ask: Callable[[], None], is_over: Callable[[], bool]) -> list[float]:
    """In milliseconds. It asks by the clock, and not after each answer, so that a stall counts for its whole length."""

    def timed(due: float) -> float:
        return 1000 * (time.perf_counter() - due + seconds_for(ask))

    with ThreadPoolExecutor(MOST_UNANSWERED) as threads:
        asked = []
        while not is_over():
            asked.append(threads.submit(timed, time.perf_counter()))
            time.sleep(SECONDS_APART)
        return [each.result() for each in asked]


def _idle(ask: Callable[[], None]) -> list[float]:
    ends = time.monotonic() + IDLE_SECONDS
    return sample(ask, lambda: time.monotonic() > ends)


def _beside(load: Load, noisy: Noisy, ask: Callable[[], None], neighbour: Executor, statuses: Statuses) -> list[float]:
    times: list[float] = []
    while len(times) < FEWEST_SAMPLES:
        if load.before_each:
            load.before_each(noisy)
        wave = neighbour.submit(load.wave, noisy)
        times += sample(ask, wave.done)
        statuses.update(wave.result())
    return times


def _measure(load: Load, rounds: int, neighbour: Executor) -> Iterator[Comparison | Ceiling]:
    """On a service of its own, since web keeps much of the memory that it has once needed."""
    stored, statuses = scaled(100_000), Counter[int]()
    with running_service(**instant.ENV) as service:
        site, web = Site(service, stored), process_of(service, "web")
        noisy = replace(site.noisy, size=scaled(load.size))
        ask, what = (site.write, "one write") if load.against_a_write else (site.read_status, "a job's status")
        with peak_megabytes({"web": web}) as peak:
            if load.once:
                load.once(noisy)
            times = [(_idle(ask), _beside(load, noisy, ask, neighbour, statuses)) for _ in range(rounds)]
    yield Slowdown(
        f"With {stored:,} jobs stored: {what} beside {load.title.format(noisy.size)}",
        "ms",
        "idle",
        ours=[median(loaded) for _, loaded in times],
        baseline=[median(idle) for idle, _ in times],
        at_most=MOST_SLOWDOWN,
        worst=max(max(loaded) for _, loaded in times),
        statuses=", ".join(f"{count} of {status or 'none'}" for status, count in sorted(statuses.items())),
    )
    yield Ceiling("Web's peak memory under that load", "MB", peak, MOST_MEGABYTES)


def run(rounds: int, names: Collection[str] = tuple(LOADS)) -> Iterator[Comparison | Ceiling]:
    with ProcessPoolExecutor(1, get_context("spawn")) as neighbour:
        neighbour.submit(allow_many_open_files).result()
        for name in names:
            yield from _measure(LOADS[name], rounds, neighbour)
