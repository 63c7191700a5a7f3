"""Which machine this is, and what it offers."""

import hashlib
import os
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from plugins import nvidia
from plugins.attributes import to_bytes, to_millis
from plugins.errors import UnreachableError
from plugins.process.attributes import HostAttributes
from plugins.values import Gpu, HostInfo

GPU_QUERY_SECONDS = 15


def machine_key() -> str:
    """Hashed, because machine-id(5) asks that the id itself be kept private."""
    machine_id = ""
    with suppress(OSError):
        machine_id = Path("/etc/machine-id").read_text().strip()
    return hashlib.sha256(f"resman {machine_id or socket.gethostname()}".encode()).hexdigest()[:12]


def describe_host(host: HostAttributes) -> HostInfo:
    return HostInfo(
        name=host.name or socket.gethostname(),
        cpu_millis=to_millis(host.cpu or _count_cores()),
        memory_bytes=to_bytes(host.memory_gb) if host.memory_gb else psutil.virtual_memory().total,
        gpus=_detect_gpus() if host.gpus is None else tuple(Gpu(**gpu.model_dump()) for gpu in host.gpus),
    )


def _count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _detect_gpus() -> tuple[Gpu, ...]:
    try:
        query = subprocess.run(nvidia.QUERY, capture_output=True, text=True, check=True, timeout=GPU_QUERY_SECONDS)
    except (OSError, subprocess.CalledProcessError):  # no driver, or no device
        return ()
    except subprocess.TimeoutExpired:
        raise UnreachableError("nvidia-smi does not answer; set the plugin's gpus to do without it") from None
    return nvidia.parse_gpus(query.stdout)
