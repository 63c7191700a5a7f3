"""The Helm program, from the lab's tools or the PATH, and the chart."""

import json
import os
import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.lab import skip_or_fail

CHART = Path(__file__).parents[2] / "deploy" / "helm" / "resman"


class HelmError(Exception):
    pass


def run_helm(*arguments, values=None):
    """Returns what Helm prints. Skips the test where there is no Helm."""
    tools = Path(os.environ.get("LAB_TOOLS", "/var/tmp/resman-lab-tools"), "bin")
    if not (program := shutil.which("helm", path=tools) or shutil.which("helm")):
        give_up = skip_or_fail if platform.machine() == "x86_64" else pytest.skip
        give_up("this test needs helm, which `tests/lab/lab install` brings on x86_64")
    command = [program, *map(str, arguments), *(["--values", "-"] if values is not None else [])]
    result = subprocess.run(command, input=json.dumps(values), capture_output=True, text=True, timeout=600)
    if result.returncode:
        raise HelmError(result.stdout + result.stderr)
    return result.stdout
