"""What is done with an attempt's cgroups once it has ended."""

import os


def saw_oom_kill(cgroups: list[str]) -> bool:
    for path in (f"{cgroup}/{name}" for cgroup in cgroups for name in ("memory.events", "memory.oom_control")):
        if os.path.exists(path):
            with open(path) as counters:
                return dict(line.split() for line in counters).get("oom_kill", "0") != "0"
    return False


def remove_cgroups(cgroups: list[str]) -> None:
    """Remove those that are empty, with any that the job made inside them."""
    for cgroup in cgroups:
        for folder, _, _ in os.walk(cgroup, topdown=False):
            try:  # noqa: SIM105
                os.rmdir(folder)
            except OSError:
                pass
