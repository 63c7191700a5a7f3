"""A whole `resman run --workdir` of an unchanged folder, which fetches one output, against a whole `docker run -v`."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

from benchmarks.latency import REST_SECONDS
from benchmarks.measuring import Comparison, UnavailableError, in_turns, scaled, seconds_for
from benchmarks.service import Service, lab_variable, running_service

FILES, FILE_BYTES, FILES_IN_A_FOLDER = 1000, 1000, 25
RUNS, WARM_UP_RUNS = 10, 5
IMAGE = "busybox:lab"
SCRIPT = 'mkdir -p out && { echo "$1"; find src -type f | wc -l; } > out/result.txt'


def make_project(folder: Path, files: int) -> None:
    """A git repository, so that reading its ignore files and its state is on the clock."""
    for number in range(files):
        path = folder / "src" / str(number // FILES_IN_A_FOLDER) / f"{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.urandom(FILE_BYTES))
    (folder / "train.sh").write_text(SCRIPT)
    (folder / ".gitignore").write_text("__pycache__/\n*.py[cod]\n.venv/\n.env\n/out/\n")
    for words in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        git = ["git", "-c", "user.name=bench", "-c", "user.email=bench@example.org"]
        subprocess.run([*git, *words], cwd=folder, check=True, capture_output=True)


class Contenders:
    """Each has a project of its own. A turn checks its result, and removes its container off the clock."""

    def __init__(self, service: Service, engine_url: str, scratch: Path, files: int) -> None:
        self._service, self._files = service, files
        self._ours, self._theirs = scratch / "resman", scratch / "docker"
        self._env = {**os.environ, **service.env, "DOCKER_HOST": engine_url, "XDG_STATE_HOME": str(scratch / "state")}
        self._env.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed program is compiled
        hosts = {"hosts": [{"name": "lab", "url": engine_url}]}
        request = service.job_request("plugins.docker", "DockerPlugin", hosts, attributes={"allowed_images": [IMAGE]})
        self._queue = str(request["queue_id"])
        make_project(self._ours, files)
        shutil.copytree(self._ours, self._theirs)

    def resman(self) -> float:
        options = ["--queue", self._queue, "--image", IMAGE, "--workdir", ".", "--output", "out", "--"]
        seconds = self._run([sys.executable, "-m", "resman", "run", *options], self._ours)
        [job] = self._service.get("/jobs", limit=1, order_by="id desc")
        self._service.post(f"/jobs/{job['id']}/clean")
        self._service.await_cleaned(job["id"])
        return seconds

    def docker(self) -> float:
        name = f"resman-bench-{secrets.token_hex(4)}"
        try:
            options = ["--name", name, "-v", f"{self._theirs}:/work", "-w", "/work", IMAGE]
            return self._run(["docker", "run", *options], self._theirs)
        finally:
            subprocess.run(["docker", "rm", "-f", name], env=self._env, check=False, capture_output=True)

    def _run(self, program: Sequence[str], folder: Path) -> float:
        command = [*program, "sh", "train.sh", mark := secrets.token_hex(8)]
        time.sleep(REST_SECONDS)
        seconds = seconds_for(
            lambda: subprocess.run(command, cwd=folder, env=self._env, check=True, capture_output=True)
        )
        if (folder / "out" / "result.txt").read_text().split() != [mark, str(self._files)]:
            raise RuntimeError("a run of the benchmark has a wrong result")
        return seconds


def run(rounds: int) -> Iterator[Comparison]:
    engine_url, files, runs = lab_variable("DOCKER_HOST"), scaled(FILES), scaled(RUNS)
    if not (shutil.which("docker") and shutil.which("git")):
        raise UnavailableError("it needs the commands docker and git")
    with tempfile.TemporaryDirectory(prefix="resman-bench-") as scratch, running_service() as service:
        both = Contenders(service, engine_url, Path(scratch), files)
        in_turns(scaled(WARM_UP_RUNS), both.resman, both.docker)
        turns = [in_turns(runs, both.resman, both.docker) for _ in range(rounds)]
    ours, bare = ([1000 * median(turn[side]) for turn in turns] for side in (0, 1))
    title = f"An unchanged folder of {files:,} files and one output, median of {runs}"
    yield Comparison(title, "ms", "docker run -v", ours, bare, at_most=3)
