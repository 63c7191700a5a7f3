"""A Nomad agent on the lab's Docker engine, as a peer to compare with.

By default Nomad probes cloud metadata addresses, checks for updates, looks for Consul and deletes images. All of that
is off here, and it runs inside the lab's network namespace, which has no route out.
"""

import os
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx

from benchmarks.measuring import UnavailableError, wait_until
from benchmarks.service import lab_variable

LAB_NETWORK = "/run/netns/resman-lab"
HTTP_PORT = 4646
TASK_MHZ, TASK_MB = 100, 32
CONFIG = """
data_dir             = "{folder}/data"
disable_update_check = true
log_level            = "ERROR"
bind_addr            = "127.0.0.1"
addresses {{ http = "{address}" }}
advertise {{
  http = "{address}"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}}
consul {{
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}}
server {{
  enabled          = true
  bootstrap_expect = 1
}}
client {{
  enabled           = true
  network_interface = "lo"
  cpu_total_compute = {total_mhz}
  options {{
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist"     = "docker"
  }}
}}
plugin "docker" {{
  config {{
    endpoint = "{docker_url}"
    gc {{
      image = false
      dangling_containers {{ enabled = false }}
    }}
  }}
}}
"""


class Nomad:
    def __init__(self, http: httpx.Client) -> None:
        self._http = http

    def is_ready(self) -> bool:
        with suppress(httpx.HTTPError):
            nodes = self._http.get("/nodes").raise_for_status().json()
            return any(node["Status"] == "ready" and node["Drivers"]["docker"]["Healthy"] for node in nodes)
        return False

    def run_job(self) -> None:
        """Submit a batch job of `true`, and follow it with blocking queries until it has succeeded."""
        name = f"bench-{secrets.token_hex(6)}"
        self._http.post("/jobs", json={"Job": _job(name)}).raise_for_status()
        index = "0"

        def has_succeeded() -> bool:
            nonlocal index
            reply = self._http.get(f"/job/{name}/allocations", params={"index": index, "wait": "30s"})
            statuses = {allocation["ClientStatus"] for allocation in reply.raise_for_status().json()}
            index = reply.headers["X-Nomad-Index"]
            if statuses & {"failed", "lost"}:
                raise RuntimeError(f"a job of Nomad's failed: {reply.text}")
            return "complete" in statuses

        wait_until(has_succeeded, pause=0, timeout=60)


def _job(name: str) -> dict[str, Any]:
    task = {
        "Name": "main",
        "Driver": "docker",
        "Config": {"image": "busybox:lab", "command": "true"},
        "Resources": {"CPU": TASK_MHZ, "MemoryMB": TASK_MB},
    }
    group = {"Name": "main", "Tasks": [task], "RestartPolicy": {"Attempts": 0, "Mode": "fail"}}
    return {"ID": name, "Type": "batch", "TaskGroups": [group]}


@contextmanager
def running_nomad(at_once: int) -> Iterator[Nomad]:
    if (program := shutil.which("nomad")) is None:
        raise UnavailableError("the comparison with Nomad needs `nomad` on the PATH (conda-forge has it)")
    address, docker_url = lab_variable("LAB_NODE_IP"), lab_variable("DOCKER_HOST")
    with (
        tempfile.TemporaryDirectory(prefix="resman-bench-nomad-") as folder,
        httpx.Client(base_url=f"http://{address}:{HTTP_PORT}/v1", timeout=60, trust_env=False) as http,
    ):
        config = Path(folder, "agent.hcl")
        total_mhz = 2 * at_once * TASK_MHZ  # with room to spare, so that no job waits for a place
        config.write_text(CONFIG.format(folder=folder, address=address, docker_url=docker_url, total_mhz=total_mhz))
        command = ["nsenter", f"--net={LAB_NETWORK}", program, "agent", "-config", str(config)]
        process = subprocess.Popen(command, env={"PATH": os.environ["PATH"]}, stdout=subprocess.DEVNULL)
        try:
            nomad = Nomad(http)
            wait_until(lambda: process.poll() is not None or nomad.is_ready(), pause=0.2, timeout=60)
            if process.returncode is not None:
                raise RuntimeError(f"Nomad exited with {process.returncode}")
            yield nomad
        finally:
            process.terminate()
            process.wait()
            _unmount_below(folder)


def _unmount_below(folder: str) -> None:
    """Nomad leaves the secrets of each task mounted."""
    points = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()]
    if own := [point for point in points if point.startswith(f"{folder}/")]:
        subprocess.run(["umount", "--lazy", *reversed(own)], check=True)
