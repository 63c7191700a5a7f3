"""Runs scripts with the real `agentlightning` package, whose dependencies must stay apart from resman's."""

import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
SCRIPTS = Path(__file__).parent / "scripts"
PYTHON = Path(os.environ.get("RESMAN_AGL_PYTHON") or ROOT / "build" / "agentlightning" / "bin" / "python")
HOW_TO_INSTALL = "it needs Agent Lightning: run `make agentlightning`"
# Without these, importing it fetches a price list, and reads any .env file that it finds.
OFFLINE = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MODE": "PRODUCTION"}


class ScriptError(Exception):
    pass


class Lightning:
    def __init__(self, launcher: subprocess.Popen[str]) -> None:
        self._launcher = launcher

    def run(self, script: Path, *arguments: object, service_url: str, timeout: int = 240, **variables: str) -> str:
        """Return what the script printed. An exporter that does not follow its store is refused by `service_url`."""
        variables["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = f"{service_url}/v1/logs"
        with tempfile.NamedTemporaryFile("r") as output, tempfile.NamedTemporaryFile("r") as errors:
            order = {
                "argv": [str(word) for word in (script, *arguments)],
                "variables": variables,
                "files": [output.name, errors.name],
                "timeout": timeout,
            }
            print(json.dumps(order), file=self._launcher.stdin, flush=True)
            status = self._launcher.stdout.readline().strip()
            if status != "0":
                ending = f"ended with status {status}" if status else "could not be launched"
                raise ScriptError(f"{script.name} {ending}:\n{output.read()}\n{errors.read()[-20_000:]}")
            return output.read()


@contextmanager
def lightning() -> Iterator[Lightning]:
    """Returns at once, and imports the package meanwhile."""
    inherited = {name: os.environ[name] for name in ("PATH", "HOME", "LANG", "TMPDIR") if name in os.environ}
    with subprocess.Popen(
        [PYTHON, SCRIPTS / "launcher.py"],
        env=inherited | OFFLINE,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as launcher:
        try:
            yield Lightning(launcher)
        finally:
            os.killpg(launcher.pid, signal.SIGKILL)  # with whatever a failed script left running


def store_url(service_url: str, token: str, name: str | None = None) -> str:
    """The address that the client is given."""
    return service_url.replace("://", f"://token:{token}@") + (f"/stores/{name}" if name else "")
