"""Holds an attempt to its limits: by cgroups under the worker's own where it may make them, else by an rlimit."""

import errno
import logging
import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from plugins.process.supervisor.cgroups import remove_cgroups
from plugins.values import Resources

logger = logging.getLogger(__name__)

PROC_SELF = Path("/proc/self")
CONTROLLERS = ("cpu", "memory", "pids")
WORKER_LEAF = "resman-worker"
PERIOD_MICROSECONDS = 100_000
LEAST_QUOTA_MICROSECONDS = 1000
SWAP_FILES = {"memory.memsw.limit_in_bytes", "memory.swap.max"}  # absent where the kernel does not count swap


@dataclass(frozen=True)
class Hierarchy:
    """For each controller, the cgroup under which attempts get theirs."""

    parents: dict[str, Path]
    unified: bool


@dataclass(frozen=True)
class Confinement:
    enforcement: str
    cgroups: list[str] = field(default_factory=list)
    entrances: list[str] = field(default_factory=list)  # the files to which a process writes 0 to join them
    data_rlimit: int | None = None


def confine(name: str, resources: Resources, pids_limit: int | None) -> Confinement:
    if hierarchy := find_hierarchy():
        cgroups = sorted({str(parent / name) for parent in hierarchy.parents.values()})
        try:
            _make_cgroups(hierarchy, name, resources, pids_limit)
        except OSError as error:
            remove_cgroups(cgroups)
            logger.warning("Cannot make the cgroup %s, so its limits fall back to rlimits: %s", name, error)
        else:
            # In version 1, moving a thread spares the kernel-wide lock that moving a process takes.
            entrance = "cgroup.procs" if hierarchy.unified else "tasks"
            return Confinement("cgroup", cgroups, [f"{cgroup}/{entrance}" for cgroup in cgroups])
    if sys.platform == "darwin":  # it does not count mapped memory against the rlimit
        return Confinement("none")
    # Not RLIMIT_AS: CUDA, Go and the JVM reserve far more address space than they use.
    return Confinement("rlimit", data_rlimit=resources.memory_bytes)


def find_hierarchy() -> Hierarchy | None:
    """None unless this process may make cgroups with all of the controllers."""
    try:
        own = _own_cgroups()
        if all(controller in own and os.access(own[controller], os.W_OK) for controller in CONTROLLERS):
            return Hierarchy({controller: own[controller] for controller in CONTROLLERS}, unified=False)
        if "" in own and (parent := _prepare_unified(own[""])):
            return Hierarchy(dict.fromkeys(CONTROLLERS, parent), unified=True)
    except OSError as error:
        logger.debug("No cgroups: %s", error)
    return None


def _own_cgroups() -> dict[str, Path]:
    """This process's cgroup for each version 1 controller, and under "" for version 2."""
    memberships = {}
    for line in (PROC_SELF / "cgroup").read_text(errors="replace").splitlines():
        _, controllers, path = line.split(":", 2)
        memberships.update(dict.fromkeys(controllers.split(","), PurePosixPath(path)))
    own: dict[str, Path] = {}
    for line in (PROC_SELF / "mountinfo").read_text(errors="replace").splitlines():
        mount, _, filesystem = line.partition(" - ")
        if not filesystem.startswith(("cgroup ", "cgroup2 ")):
            continue
        root, mount_point = mount.split()[3:5]
        for controller in [""] if filesystem.startswith("cgroup2") else filesystem.split()[-1].split(","):
            member = memberships.get(controller)
            if member and member.is_relative_to(root) and ".." not in member.parts:
                own.setdefault(controller, Path(mount_point, member.relative_to(root)))
    return own


def _prepare_unified(own: Path) -> Path | None:
    parent = own.parent if own.name == WORKER_LEAF else own
    if not os.access(parent, os.W_OK) or not _lists_controllers(parent / "cgroup.controllers"):
        return None
    subtree_control = parent / "cgroup.subtree_control"
    if _lists_controllers(subtree_control):
        return parent
    if own == parent and not _is_delegated(parent):
        return None
    # A cgroup may hold processes or pass controllers to its children, but not both.
    leaf = parent / WORKER_LEAF
    leaf.mkdir(exist_ok=True)
    for pid in (parent / "cgroup.procs").read_text().split():
        with suppress(ProcessLookupError):
            (leaf / "cgroup.procs").write_text(pid)
    subtree_control.write_text(" ".join(f"+{controller}" for controller in CONTROLLERS))
    return parent


def _lists_controllers(path: Path) -> bool:
    return set(CONTROLLERS) <= set(path.read_text().split())


def _is_delegated(cgroup: Path) -> bool:
    """Whether it is ours to rearrange: the root of a container's cgroup namespace, or marked so by systemd."""
    if cgroup.is_mount():
        return (cgroup / "cgroup.type").exists()  # the machine's own root has none
    return bool({"user.delegate", "trusted.delegate"} & set(os.listxattr(cgroup)))


def _make_cgroups(hierarchy: Hierarchy, name: str, resources: Resources, pids_limit: int | None) -> None:
    for parent in set(hierarchy.parents.values()):
        (parent / name).mkdir()
    settings = _unified_settings(resources) if hierarchy.unified else _legacy_settings(resources)
    for file, value in (settings | {"pids.max": pids_limit}).items():
        path = hierarchy.parents[file.partition(".")[0]] / name / file
        if value is None or (file in SWAP_FILES and not path.exists()):
            continue
        try:
            path.write_text(str(value))
        except OSError as error:
            # Version 1 refuses a quota above the parent's, which then holds the job to less than it asked for.
            if (file, error.errno) != ("cpu.cfs_quota_us", errno.EINVAL):
                raise


def _legacy_settings(resources: Resources) -> dict[str, object]:
    return {
        "cpu.cfs_period_us": PERIOD_MICROSECONDS,
        "cpu.cfs_quota_us": _quota(resources),
        "cpu.shares": _weight(resources, per_core=1024, most=262_144),
        "memory.limit_in_bytes": resources.memory_bytes,
        "memory.memsw.limit_in_bytes": resources.memory_bytes,
        "memory.soft_limit_in_bytes": resources.guaranteed_memory_bytes,
    }


def _unified_settings(resources: Resources) -> dict[str, object]:
    return {
        "cpu.max": f"{_quota(resources) or 'max'} {PERIOD_MICROSECONDS}",
        "cpu.weight": _weight(resources, per_core=100, most=10_000),
        "memory.max": resources.memory_bytes,
        "memory.swap.max": 0 if resources.memory_bytes else None,
        "memory.low": resources.guaranteed_memory_bytes,
    }


def _quota(resources: Resources) -> int | None:
    millis = resources.cpu_millis
    return max(LEAST_QUOTA_MICROSECONDS, millis * PERIOD_MICROSECONDS // 1000) if millis else None


def _weight(resources: Resources, *, per_core: int, most: int) -> int | None:
    millis = resources.guaranteed_cpu_millis or resources.cpu_millis
    return min(most, max(2, millis * per_core // 1000)) if millis else None
