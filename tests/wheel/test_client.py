"""`resman-client`, as `make test-wheel` installs it from its wheel, with the newest dependencies and nothing else."""

import subprocess
from pathlib import Path

from tests.support.commands import Up, plain_environment, run_resman

ENVIRONMENT = Path(__file__).parents[2] / "build" / "client"
PROGRAM = [ENVIRONMENT / "bin" / "resman"]
MOST_BYTES = 50 * 1000**2

LOAD_EVERYTHING = """
import importlib, importlib.util, pkgutil
import click, resman
from resman.cli import main

for module in pkgutil.walk_packages(resman.__path__, "resman."):
    if module.name != "resman.__main__":
        importlib.import_module(module.name)
context = click.Context(main)
assert all(main.get_command(context, name).help for name in main.list_commands(context))
print([name for name in ("jobs", "plugins", "django", "resman.settings") if importlib.util.find_spec(name)])
"""


def test_it_takes_less_than_50_mb_with_its_dependencies_and_bytecode():
    used = sum(path.lstat().st_blocks * 512 for path in ENVIRONMENT.rglob("*"))
    print(f"resman-client takes {used / 1000**2:.1f} MB")
    assert list(ENVIRONMENT.rglob("resman/cli/__pycache__/*.pyc"))
    assert used < MOST_BYTES


def test_every_module_and_command_loads_without_the_server():
    command = [ENVIRONMENT / "bin" / "python", "-I", "-c", LOAD_EVERYTHING]
    done = subprocess.run(command, env=plain_environment(), capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr
    assert run_resman("--version", program=PROGRAM).stdout.startswith("resman, version ")
    refused = run_resman("up", program=PROGRAM)
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert "`resman up` needs the server's code" in refused.stderr


def test_it_sets_a_server_up_and_runs_a_job_with_files(tmp_path):
    config = {"XDG_CONFIG_HOME": str(tmp_path / "config")}

    def command(*arguments):
        done = run_resman(*arguments, program=PROGRAM, **config)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    (tmp_path / "words").write_text("hello\n")
    with Up(tmp_path / "data", RESMAN_ALLOW_PROCESS_PLUGIN="1", **config):
        assert "name: default" in command("init")
        script = 'cat "$RESMAN_WORKSPACE/words"'
        assert command("run", "--image", "any", "--input", tmp_path / "words", "--", "sh", "-c", script) == "hello\n"
        assert "succeeded" in command("jobs")
        assert "FAIL" not in command("doctor")
