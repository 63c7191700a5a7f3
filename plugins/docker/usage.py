"""Reads a container's statistics, as cgroups of version 1 or 2 give them."""

import json
from collections.abc import Iterable, Iterator
from datetime import datetime

from docker.errors import APIError

from plugins.docker.client import Client
from plugins.docker.containers import Json
from plugins.errors import NotMeasurableError
from plugins.values import Usage

STATS_SECONDS = 10
GONE_OR_STOPPING = (404, 409)


def measure_each(client: Client, container_ids: Iterable[str]) -> Iterator[dict[str, Usage]]:
    """One call for each container. An error about one holds up none of the others."""
    refusal, measured_any = None, False
    for container_id in container_ids:
        try:
            usage = _measure(client, container_id)
        except APIError as error:
            refusal, usage = error, None
        measured_any |= usage is not None
        yield {container_id: usage} if usage else {}
    if refusal and not measured_any:
        raise refusal


def _measure(client: Client, container_id: str) -> Usage | None:
    query = {"stream": "false", "one-shot": "true"}  # or the engine waits a second, to measure twice
    try:
        with client.open_stream(
            "GET", f"/containers/{container_id}/stats", query, silence_seconds=STATS_SECONDS
        ) as stream:
            return read_usage(json.loads(stream.read() or b"{}"))
    except APIError as error:
        if error.status_code not in GONE_OR_STOPPING:
            raise
        return None


def read_usage(stats: Json) -> Usage | None:
    """None for a container that does not run."""
    if stats.get("read", "0001").startswith("0001"):
        return None
    memory = stats.get("memory_stats") or {}
    nanoseconds = stats["cpu_stats"]["cpu_usage"].get("total_usage", 0)
    if "usage" not in memory:
        if not (stats.get("pids_stats") or {}).get("current"):  # it is just ending
            return None
        raise NotMeasurableError("Docker reports no memory use, as when it has no memory cgroup")
    details = memory.get("stats") or {}
    reclaimable = details.get("total_inactive_file", details.get("inactive_file", 0))
    transfers = (stats.get("blkio_stats") or {}).get("io_service_bytes_recursive")
    networks = (stats.get("networks") or {}).values()

    def transferred(operation: str) -> int | None:
        return None if transfers is None else sum(it["value"] for it in transfers if it["op"].lower() == operation)

    return Usage(
        measured_at=datetime.fromisoformat(stats["read"]),
        cpu_seconds=nanoseconds / 1e9,
        memory_bytes=max(0, memory["usage"] - reclaimable),
        disk_read_bytes=transferred("read"),
        disk_written_bytes=transferred("write"),
        network_received_bytes=sum(each["rx_bytes"] for each in networks) if networks else None,
        network_sent_bytes=sum(each["tx_bytes"] for each in networks) if networks else None,
    )
