import pytest

from plugins.docker.usage import read_usage


@pytest.mark.parametrize(
    ("details", "operations"),
    [
        ({"total_inactive_file": 30, "inactive_file": 5}, ("Read", "Write", "Total")),
        ({"inactive_file": 30}, ("read", "write")),
    ],
    ids=["cgroup v1", "cgroup v2"],
)
def test_both_versions_of_cgroups_read_alike(details, operations):
    transfers = [{"op": name, "value": value} for value, name in enumerate(operations, 1)] * 2
    usage = read_usage(
        {
            "read": "2025-01-01T00:00:00.123456789Z",
            "cpu_stats": {"cpu_usage": {"total_usage": 1_500_000_000}},
            "memory_stats": {"usage": 100, "stats": details},
            "blkio_stats": {"io_service_bytes_recursive": transfers},
        }
    )
    assert (usage.cpu_seconds, usage.memory_bytes, usage.disk_read_bytes, usage.disk_written_bytes) == (1.5, 70, 2, 4)
    assert usage.network_sent_bytes is None


def test_a_stopped_container_has_no_usage():
    assert read_usage({"read": "0001-01-01T00:00:00Z", "memory_stats": {}}) is None
