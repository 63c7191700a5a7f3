"""Hands an attempt to a supervisor of its own."""

import fcntl
import json
import marshal
import os
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from plugins.errors import CannotRunError, UnreachableError
from plugins.process.attempt import LIMITS, RESULT, SPEC, STARTS_IN, Attempt, opened, try_lock, until_timeout
from plugins.process.attributes import Attributes
from plugins.process.interaction import gated
from plugins.process.limits import confine
from plugins.process.strays import MARKER_VARIABLE
from plugins.process.supervisor import files
from plugins.process.supervisor.cgroups import remove_cgroups
from plugins.values import ContainerSpec, Failure, Resources
from plugins.workspaces import VARIABLE

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
START_SECONDS = 60
BOOTSTRAP = "import sys; sys.path.append(sys.argv[1]); from supervisor.main import main; main()"


def lay_out(draft: Path, final: Path, spec: ContainerSpec) -> None:
    """Fill `draft` with all that an attempt needs once it is renamed to `final`."""
    for folder in (draft, draft / files.OUTPUT, draft / files.WORK, draft / "tmp"):
        folder.mkdir(mode=0o700)
    (draft / files.LOCK).touch()
    os.mkfifo(draft / files.CONTROL, 0o600)
    workload = spec.with_result_file(str(final / RESULT)).workload
    gpus = ",".join(spec.gpu_ids)
    env = {
        "PATH": DEFAULT_PATH,
        "HOME": str(final / files.WORK),
        "TMPDIR": str(final / "tmp"),
        **workload.env,
        "CUDA_VISIBLE_DEVICES": gpus,
        "NVIDIA_VISIBLE_DEVICES": gpus or "void",
        MARKER_VARIABLE: final.name,
    }
    if spec.starts_in is not None:
        (draft / STARTS_IN).write_bytes(os.fsencode(Path(env[VARIABLE], spec.starts_in)))
    argv = [*workload.command, *workload.arguments]
    if workload.interactive:
        argv = gated(draft, final, argv, workload.interactive)
    (draft / SPEC).write_text(json.dumps({"argv": argv, "env": env, "resources": asdict(workload.resources)}))


def launch(attempt: Attempt, watchers: Path, attributes: Attributes) -> None:
    """Start the attempt, unless that was done before, and return once its command runs."""
    folder = attempt.folder
    # The FIFO is open before the claim shows, so that no order to stop is lost while the supervisor starts.
    with opened(folder / files.LOCK) as lock, opened(folder / files.CONTROL, os.O_RDWR) as control:
        for _ in until_timeout(f"{attempt.id} is locked by another process"):
            if (folder / files.CLAIMED).exists():
                return
            if try_lock(lock, fcntl.LOCK_EX):
                break
        if not attempt.claim():
            return
        try:
            _run_supervisor(_plan(attempt, attributes) | {"lock": lock, "control": control, "watchers": str(watchers)})
        except (OSError, ValueError) as error:
            attempt.record_failure(Failure.START_FAILED, f"cannot start its supervisor: {error}")
    ended = files.read_record(folder / files.ENDED)
    if ended.get("failure") == Failure.START_FAILED:
        raise CannotRunError(ended["message"])


def _plan(attempt: Attempt, attributes: Attributes) -> dict[str, Any]:
    spec = json.loads((attempt.folder / SPEC).read_text())
    (attempt.folder / SPEC).unlink()
    confinement = confine(f"resman-{attempt.id}", Resources(**spec["resources"]), attributes.pids_limit)
    cgroups = {f"cgroup{index}": path for index, path in enumerate(confinement.cgroups)}
    try:
        files.write_record(str(attempt.folder / LIMITS), enforcement=confinement.enforcement, **cgroups)
    except OSError:
        remove_cgroups(confinement.cgroups)
        raise
    return {
        "id": attempt.id,
        "folder": str(attempt.folder),
        "work": str(attempt.working_dir()),
        "argv": [argument.encode() for argument in spec["argv"]],
        "env": {name.encode(): value.encode() for name, value in spec["env"].items()},
        "cgroups": confinement.cgroups,
        "cgroup_entrances": confinement.entrances,
        "data_rlimit": confinement.data_rlimit,
        "buffer_bytes": attributes.log_buffer_mb * 1024**2,
    }


def _run_supervisor(plan: dict[str, Any]) -> None:
    try:
        result = subprocess.run(
            # The id is there for those who read `ps`.
            [sys.executable, "-I", "-S", "-X", "utf8", "-c", BOOTSTRAP, str(Path(__file__).parent), plan["id"]],
            input=marshal.dumps(plan),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env={},
            cwd="/",
            pass_fds=(plan["lock"], plan["control"]),
            start_new_session=True,
            timeout=START_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise UnreachableError(f"{plan['id']} has not started within {START_SECONDS} seconds") from None
    if result.returncode > 0:  # it failed before it detached, so the command never ran
        raise OSError(result.stderr.decode(errors="replace").strip().rpartition("\n")[2])
