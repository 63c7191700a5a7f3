"""What a process of the service uses, as the operating system sees it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Event, Thread

import psutil

from benchmarks.service import Service

MOST_MEGABYTES = 200
SAMPLE_SECONDS = 0.05


@dataclass(frozen=True)
class Ceiling:
    """Figures that have no baseline, and one limit for each of them."""

    title: str
    unit: str
    figures: Mapping[str, float]
    at_most: float

    @property
    def met(self) -> bool:
        return max(self.figures.values()) <= self.at_most

    def __str__(self) -> str:
        figures = ", ".join(f"{name} {figure:.3g} {self.unit}" for name, figure in self.figures.items())
        return f"{self.title}\n  {figures}; target {self.at_most} or less: {'met' if self.met else 'MISSED'}"


def process_of(service: Service, name: str) -> psutil.Process:
    """`resman up` restarts a process that dies. This one then raises, so a crash cannot pass for thrift."""
    children = psutil.Process(service.pid).children()
    (process,) = (child for child in children if name in (child.name(), *child.cmdline()))
    return process


def resident_megabytes(process: psutil.Process) -> float:
    return float(process.memory_info().rss) / 1e6


@contextmanager
def peak_megabytes(processes: Mapping[str, psutil.Process]) -> Iterator[dict[str, float]]:
    peaks, done = dict.fromkeys(processes, 0.0), Event()

    def sample() -> None:
        for name, process in processes.items():
            peaks[name] = max(peaks[name], resident_megabytes(process))

    def keep_sampling() -> None:
        while not done.wait(SAMPLE_SECONDS):
            sample()

    sampler = Thread(target=keep_sampling)
    sampler.start()
    try:
        yield peaks
    finally:
        done.set()
        sampler.join()
    sample()
