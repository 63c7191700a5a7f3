"""Translates between resman's values and the Docker API's description of a container."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from plugins import workspaces
from plugins.docker.attributes import DockerAttributes
from plugins.docker.logs import log_config
from plugins.values import ContainerSpec, ContainerState, Endpoint, Failure, Mount, Phase, Resources, Workload

Json = dict[str, Any]

INSTALLATION_LABEL = "resman.installation"
JOB_LABEL = "resman.job"
PORTS_LABEL = "resman.ports"
NETWORK_LABEL = "resman.network"  # that of its `Link`

MIN_MEMORY_BYTES = 6 * 1024**2
MIN_CPU_QUOTA_MICROSECONDS = 1000
MIN_CPU_SHARES, MAX_CPU_SHARES = 2, 262_144

STOP_SIGNAL = "SIGKILL"  # `endings` says why
PHASES = {"created": Phase.CREATED, "running": Phase.RUNNING, "paused": Phase.RUNNING, "restarting": Phase.RUNNING}


def shares_network(workload: Workload) -> bool:
    return workload.network == "host" or (workload.network or "").startswith("container:")


def create_request(
    spec: ContainerSpec, attributes: DockerAttributes, *, installation: str, publish_address: str, init: bool
) -> Json:
    workload = spec.workload
    # Set last, and always: many images, and any job, may say "all".
    env = {**workload.env, "NVIDIA_VISIBLE_DEVICES": ",".join(spec.gpu_ids) or "void"}
    mounts = [_mount(mount) for mount in workload.mounts]
    mounts += [volume_mount(each.name, each.path) | {"ReadOnly": each.read_only} for each in workload.volumes]
    if workload.workspace:
        env[workspaces.VARIABLE] = workspaces.MOUNT_PATH
        mounts.append(volume_mount(workload.workspace, workspaces.MOUNT_PATH))
    published = [] if shares_network(workload) else [f"{port}/tcp" for port in workload.ports]
    gpus = {"Driver": "nvidia", "DeviceIDs": list(spec.gpu_ids), "Capabilities": [["gpu"]]}
    return {
        "Image": workload.image,
        "Entrypoint": list(workload.command) or None,  # giving one also drops the image's CMD
        "Cmd": list(workload.arguments) or None,
        "Env": [f"{name}={value}" for name, value in env.items()],
        "WorkingDir": workspaces.working_dir(spec),
        "StopSignal": STOP_SIGNAL,  # resman's own stops name their signals
        "Labels": {
            INSTALLATION_LABEL: installation,
            JOB_LABEL: str(spec.job_id),
            PORTS_LABEL: " ".join(map(str, workload.ports)),
            **({NETWORK_LABEL: spec.link.network} if spec.link else {}),
        },
        "ExposedPorts": {port: {} for port in published},
        "HostConfig": {
            **_limits(workload.resources),
            "PidsLimit": attributes.pids_limit,
            "ShmSize": workload.shm_bytes or 0,
            "DeviceRequests": [gpus] if spec.gpu_ids else None,
            "Mounts": mounts,
            "NetworkMode": workload.network or "default",
            "PortBindings": {port: [{"HostIp": publish_address, "HostPort": ""}] for port in published},
            "Init": init,
            "LogConfig": log_config(attributes.log_buffer_mb),
            # resman reads the exit code and logs before it removes, and does its own retrying.
            "AutoRemove": False,
            "RestartPolicy": {"Name": "no"},
        },
    }


def _limits(resources: Resources) -> Json:
    limits: Json = {}
    if millis := resources.cpu_millis:
        # A quota, because Docker refuses NanoCpus above the machine's count, which a host's `cpu` may exceed.
        period = 100_000 if millis * 100 >= MIN_CPU_QUOTA_MICROSECONDS else 1_000_000
        limits |= {"CpuPeriod": period, "CpuQuota": millis * period // 1000}
    if share := resources.guaranteed_cpu_millis or resources.cpu_millis:
        limits["CpuShares"] = min(max(share * 1024 // 1000, MIN_CPU_SHARES), MAX_CPU_SHARES)
    if memory := resources.memory_bytes:
        limits |= {"Memory": memory, "MemorySwap": memory}  # MemorySwap counts memory too, so this allows no swap
    if reservation := resources.guaranteed_memory_bytes or resources.memory_bytes:
        limits["MemoryReservation"] = max(min(reservation, memory or reservation), MIN_MEMORY_BYTES)
    return limits


def _mount(mount: Mount) -> Json:
    kind = "bind" if mount.source.startswith("/") else "volume"
    return {"Type": kind, "Source": mount.source, "Target": mount.path, "ReadOnly": mount.read_only}


def volume_mount(name: str, path: str) -> Json:
    """Without NoCopy, an empty volume would take the content and the mode of the image's folder."""
    return {"Type": "volume", "Source": name, "Target": path, "VolumeOptions": {"NoCopy": True}}


def phase_of(status: str) -> Phase:
    return PHASES.get(status, Phase.ENDED)


def read_state(container: Mapping[str, Any], *, image_digest: str, endpoints: tuple[Endpoint, ...]) -> ContainerState:
    state = container["State"]
    phase, started_at, error = phase_of(state["Status"]), _moment(state["StartedAt"]), state.get("Error", "")
    finished_at = _moment(state["FinishedAt"])
    if started_at and finished_at and phase == Phase.ENDED:
        started_at = min(started_at, finished_at)  # Docker notes the start so late that a quick command ends first
    exit_code, failure = None, None
    if error and started_at is None:  # Docker leaves it "created", with an exit code of its own invention
        phase, failure = Phase.ENDED, Failure.START_FAILED
    elif phase == Phase.ENDED and (started_at is None or state["ExitCode"] < 0):
        failure = Failure.LOST
    elif phase == Phase.ENDED:
        exit_code = state["ExitCode"]
        failure = Failure.OUT_OF_MEMORY if state.get("OOMKilled") else None
    return ContainerState(
        id=container["Id"],
        phase=phase,
        exit_code=exit_code,
        failure=failure,
        message=error,
        started_at=started_at,
        finished_at=finished_at,
        image_digest=image_digest,
        endpoints=endpoints,
        ip_address=linked_address(container),
        enforcement="cgroup",
    )


def exit_time(container: Mapping[str, Any]) -> datetime | None:
    state = container["State"]
    return _moment(state["FinishedAt"]) if phase_of(state["Status"]) == Phase.ENDED else None


def linked_network(container: Mapping[str, Any]) -> str:
    return container["Config"]["Labels"].get(NETWORK_LABEL, "")


def linked_address(container: Mapping[str, Any]) -> str:
    """Empty unless it runs, and has a `Link`."""
    network = linked_network(container)
    return container["NetworkSettings"]["Networks"].get(network, {}).get("IPAddress", "") if network else ""


def read_endpoints(container: Mapping[str, Any], machine: str) -> tuple[Endpoint, ...]:
    """`machine` names the host where a port is open on all of its addresses."""
    ports = [int(port) for port in container["Config"]["Labels"].get(PORTS_LABEL, "").split()]
    if container["HostConfig"]["NetworkMode"] == "host":
        return tuple(Endpoint(port=port, host=machine, host_port=port) for port in ports)
    bindings = container["NetworkSettings"].get("Ports") or {}
    return tuple(
        Endpoint(
            port=port,
            host=machine if binding["HostIp"] in ("", "0.0.0.0", "::") else binding["HostIp"],
            host_port=int(binding["HostPort"]),
        )
        for port in ports
        for binding in (bindings.get(f"{port}/tcp") or [])[:1]
    )


def _moment(text: str) -> datetime | None:
    return None if text.startswith("0001-") else datetime.fromisoformat(text)
