"""The stand-in runtime, noting each call in a file. Like Docker, it needs a call to measure each container."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from benchmarks.instant import InstantEngine, InstantPlugin
from plugins.base import Engine
from plugins.values import Usage

CALLS = ("describe", "create", "start", "inspect", "list", "watch", "logs", "stop", "remove", "tidy")


class CountingEngine(InstantEngine):
    def __init__(self, journal: Path) -> None:
        super().__init__()
        self._journal = journal
        for name in CALLS:
            setattr(self, name, self._noting(name, getattr(self, name)))

    def usage(self, container_ids: Sequence[str]) -> Iterator[Mapping[str, Usage]]:
        for container_id in container_ids:
            self._note("usage")
            yield {container_id: Usage(measured_at=datetime.now(UTC), memory_bytes=0, cpu_seconds=0)}

    def _noting(self, name: str, call: Callable[..., Any]) -> Callable[..., Any]:
        def noted(*arguments: Any, **options: Any) -> Any:
            self._note(name)
            return call(*arguments, **options)

        return noted

    def _note(self, name: str) -> None:
        with self._journal.open("a") as journal:
            journal.write(f"{name}\n")


class CountingPlugin(InstantPlugin):
    def __init__(self, attributes: Mapping[str, Any]) -> None:
        self._journal = Path(attributes["journal"])

    def engines(self, installation: str) -> Sequence[Engine]:
        return [CountingEngine(self._journal)]


def calls_in(journal: Path) -> Counter[str]:
    return Counter(journal.read_text().split())
