"""The rollout store against Agent Lightning's in-memory one, and with many stored spans against a hundredth of them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.history import FLAT, compare_times
from benchmarks.measuring import Comparison, UnavailableError, in_turns, scaled
from benchmarks.memory import MOST_GROWTH
from benchmarks.processes import MOST_MEGABYTES, Ceiling, peak_megabytes, process_of
from benchmarks.rollout_seeding import public_id_of, seed_spans
from benchmarks.service import Service, running_service
from tests.lightning.environment import HOW_TO_INSTALL, PYTHON, Lightning, lightning, store_url

RUNNERS_SCRIPT = Path(__file__).with_name("rollout_runners.py")
FEW_SPANS = 10_000
BATCH = 100


class Site:
    """An installation, and the default store in it."""

    def __init__(self, service: Service, client: Lightning) -> None:
        self.service, self._client = service, client
        self._url = service.env["RESMAN_URL"]
        self.web = process_of(service, "web")
        self.seeded = 0

    def rate(self, rollouts: int) -> float:
        return self._run(rollouts, store_url(self._url, self.service.env["RESMAN_TOKEN"]))

    def rate_of_original(self, rollouts: int) -> float:
        return self._run(rollouts)

    def seed(self, spans: int) -> None:
        self.rate(1)
        self.seeded = seed_spans(self.service.env["RESMAN_DATABASE_URL"], spans)
        if (stored := self.ask("/statistics")["total_spans"]) < spans - spans % 10:
            raise RuntimeError(f"the store counts {stored} spans, not {spans}")

    def ask(self, path: str, body: Any = None) -> Any:
        method = "GET" if body is None else "POST"
        return self.service.http.request(method, f"{self._url}/v1/agl{path}", json=body).raise_for_status().json()

    def batch(self) -> list[str]:
        return [public_id_of(self.seeded // 2 + number) for number in range(BATCH)]

    def _run(self, *arguments: object) -> float:
        return float(self._client.run(RUNNERS_SCRIPT, *arguments, service_url=self._url).split()[-1])


@contextmanager
def running_site(client: Lightning) -> Iterator[Site]:
    with running_service() as service:
        yield Site(service, client)


def _reads() -> Iterator[tuple[str, Callable[[Site], object], float | None]]:
    yield "a rollout", lambda site: site.ask(f"/rollouts/{site.batch()[0]}"), FLAT
    yield "a rollout's spans", lambda site: site.ask("/spans/search", {"rollout_id": site.batch()[0]}), FLAT
    yield (
        f"a wait for {BATCH}",
        lambda site: site.ask("/waits/rollouts", {"rollout_ids": site.batch(), "timeout": 0}),
        FLAT,
    )
    yield "the running rollouts", lambda site: site.ask("/rollouts/search", {"status_in": ["running"]}), FLAT
    # These report a total over every rollout.
    yield "the statistics", lambda site: site.ask("/statistics"), None
    yield "the first page of rollouts", lambda site: site.ask("/rollouts/search", {"limit": 50}), None


def _with_many_spans(rounds: int, rollouts: int, long: Site, short: Site) -> Iterator[Comparison | Ceiling]:
    spans = max(scaled(1_000_000), FEW_SPANS)
    long.seed(spans)
    short.seed(FEW_SPANS)
    title, baseline_name = f"With {spans:,} stored spans", f"with {FEW_SPANS:,}"
    with peak_megabytes({"long": long.web, "short": short.web}) as peak:
        rates = in_turns(rounds, partial(long.rate, rollouts), partial(short.rate, rollouts))
        yield Comparison(f"{title}: 16 runners", "rollouts/s", baseline_name, *rates, at_least=0.85)
        for name, read, target in _reads():
            times = compare_times(rounds, partial(read, long), partial(read, short))
            yield Comparison(f"{title}: {name}", "ms", baseline_name, *times, at_most=target)
    peaks = [peak["long"]], [peak["short"]]
    yield Comparison(f"{title}: web's peak memory", "MB", baseline_name, *peaks, at_most=MOST_GROWTH)
    with peak_megabytes({"web": long.web}) as peak:
        listed = len(long.ask("/rollouts/search", {})["items"])
    yield Ceiling(f"Peak memory while all {listed:,} rollouts are listed at once", "MB", peak, MOST_MEGABYTES)


def run(rounds: int) -> Iterator[Comparison | Ceiling]:
    if not PYTHON.exists():
        raise UnavailableError(HOW_TO_INSTALL)
    rollouts = scaled(500)
    with lightning() as client:
        with running_site(client) as site:
            rates = in_turns(rounds, partial(site.rate, rollouts), partial(site.rate_of_original, rollouts))
        title = f"{rollouts} rollouts by 16 runners: enqueue, dequeue, 10 spans of 1 KB, succeed"
        yield Comparison(title, "rollouts/s", "Agent Lightning in memory", *rates, at_least=1.5)
        with running_site(client) as long, running_site(client) as short:
            yield from _with_many_spans(rounds, rollouts, long, short)
