"""What resman costs while nothing happens: with no job, and with many that sleep."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import NamedTemporaryFile

import psutil
import psycopg

from benchmarks import instant
from benchmarks.instant import counting
from benchmarks.measuring import scaled, wait_until
from benchmarks.service import Service, running_service

IDLE_ROUND_SECONDS = 10
BUSY_ROUND_SECONDS = 50  # each of 1,000 quiet containers is asked for output once in this time
SETTLE_SECONDS = 12  # PostgreSQL's statistics lag by up to 10 s
LOGS_SETTLE_SECONDS = 30  # new containers are asked for output more often
TRANSACTIONS = "SELECT xact_commit + xact_rollback FROM pg_stat_database WHERE datname = %s"
BATCH = 1000


@dataclass(frozen=True)
class Costs:
    title: str
    rounds: list[dict[str, float]]
    ceilings: dict[str, float]

    def figure(self, name: str) -> float:
        return median(each.get(name, 0) for each in self.rounds)

    @property
    def met(self) -> bool:
        return all(self.figure(name) <= most for name, most in self.ceilings.items())

    def __str__(self) -> str:
        lines = [f"{self.title}, over {len(self.rounds)} rounds"]
        for name in sorted({name for each in self.rounds for name in each}):
            figure, most = self.figure(name), self.ceilings.get(name)
            verdict = f"; target {most} or less: {'met' if figure <= most else 'MISSED'}" if most else ""
            lines.append(f"  {name}: {figure:.2f}{verdict}")
        return "\n".join(lines)


def totals(service: Service, journal: Path) -> dict[str, float]:
    """Everything so far. Divided by seconds, each is the rate that its name says."""
    so_far: dict[str, float] = {}
    for process in psutil.Process().children(recursive=True):
        try:
            for role in {"web", "worker"} & set(process.cmdline()):
                so_far[f"{role}, % of a core"] = 100 * sum(process.cpu_times()[:2])
        except psutil.NoSuchProcess:
            continue
    url = service.env["RESMAN_DATABASE_URL"]
    with psycopg.connect(url, dbname="postgres") as server:
        ((so_far["transactions a second"],),) = server.execute(TRANSACTIONS, [url.rpartition("/")[2]])
    calls = counting.calls_in(journal)
    so_far["runtime calls a second"] = calls.total()
    return so_far | {f"runtime calls a second, {name}": count for name, count in calls.items()}


def rates(service: Service, journal: Path, span: float) -> dict[str, float]:
    before, began = totals(service, journal), time.monotonic()
    time.sleep(span)
    after, seconds = totals(service, journal), time.monotonic() - began
    return {name: (after[name] - before.get(name, 0)) / seconds for name in after if after[name] != before.get(name)}


def run(rounds: int) -> Iterator[Costs]:
    count = scaled(1000)
    with NamedTemporaryFile() as file, running_service(**instant.ENV) as service:
        journal = Path(file.name)
        request = service.job_request(counting.__name__, "CountingPlugin", {"journal": file.name})
        service.run_jobs(request, 1)
        time.sleep(SETTLE_SECONDS)
        ceilings = {"web, % of a core": 1.0, "worker, % of a core": 2.0}
        yield Costs("With no job", [rates(service, journal, IDLE_ROUND_SECONDS) for _ in range(rounds)], ceilings)

        sleeper = service.post("/applications", {"name": "sleeper", "version": "1"})
        runtime = {"attributes": {"image": "busybox:lab", "command": ["sleep"]}}
        service.post(f"/app-runtime-config/{request['queue_id']}/application/{sleeper}", runtime)
        for done in range(0, count, BATCH):
            service.post("/jobs/batch", [request | {"application_id": sleeper}] * min(BATCH, count - done))
        wait_until(lambda: not service.any_job("status in ('pending', 'scheduled')"), pause=0.5)
        time.sleep(LOGS_SETTLE_SECONDS)
        measured = [rates(service, journal, BUSY_ROUND_SECONDS) for _ in range(rounds)]
        yield Costs(f"With {count:,} sleeping jobs", measured, {"runtime calls a second": 50})
