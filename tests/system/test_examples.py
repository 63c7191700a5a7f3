"""Runs examples/ as a newcomer would, from the demo. Jobs run as processes."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import plain_environment
from tests.support.demo import demo_shell

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    with demo_shell(tmp_path_factory.mktemp("newcomer")) as run:
        yield run


def test_the_sweep(shell):
    assert shell(f"python '{EXAMPLES}/sweep.py'").endswith("best rate: 0.3")


def test_the_pipeline(shell):
    assert shell(f"python '{EXAMPLES}/pipeline.py'") == "100 numbers add up to 5050"


def test_the_gpu_queue_gives_each_replica_a_device(shell):
    """Processes stand in for containers, since no engine here has a GPU."""
    shell(f"resman apply --dry-run -f '{EXAMPLES}/gpu-queue.yaml'")
    shell(f"sed 's/docker/process/; s/Docker/Process/' '{EXAMPLES}/gpu-queue.yaml' | resman apply -f -")
    output = shell("resman run -q gpu --image nvidia/cuda:12 --replicas 2 -- sh -c 'echo GPU=$NVIDIA_VISIBLE_DEVICES'")
    assert sorted(re.findall(r"GPU=(\S+)", output)) == ["0", "1"]


def test_the_plugin_installs_and_conforms(tmp_path):
    def python(*arguments):
        environment = plain_environment(PYTHONPATH=str(tmp_path / "site"), PYTHONDONTWRITEBYTECODE="1")
        result = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    plugin = EXAMPLES / "plugin"
    python("-m", "pip", "install", "--no-index", "--no-build-isolation", "--target", tmp_path / "site", plugin)
    find = "import importlib.metadata as m; print(m.entry_points(group='resman.plugins')['virtualenv'].load())"
    assert "VirtualenvPlugin" in python("-c", find)
    python("-m", "pytest", "-p", "no:cacheprovider", "--basetemp", tmp_path / "pytest", plugin)
