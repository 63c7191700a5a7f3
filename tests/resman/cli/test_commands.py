import subprocess
import sys

import pytest

from tests.support.commands import run_resman

pytestmark = pytest.mark.slow


def test_the_command_line_loads_without_django():
    check = "import sys, resman.cli; print(sorted({'django', 'celery', 'docker', 'httpx'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "[]\n"


def test_the_client_and_run_load_without_what_windows_lacks():
    """A stand-in for Windows: the modules and the flags of `open` that it lacks are taken away."""
    check = """
import os, subprocess, sys
del os.O_DIRECTORY, os.O_NOFOLLOW, os.O_NONBLOCK
sys.modules.update(fcntl=None, termios=None, tty=None)
import resman.client, resman.cli.run, resman.cli.jobs, resman.cli.logs
print("loaded")
"""
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "loaded\n"


@pytest.mark.parametrize("command", [["web"], ["worker"], ["manage", "migrate"]])
def test_a_missing_setting_is_named_in_one_line(command):
    result = run_resman(*command)
    assert result.returncode == 1
    assert result.stderr.startswith("Error: RESMAN_DATABASE_URL is not set.")
    assert result.stderr.count("\n") == 1


def test_manage_runs_django_commands_with_their_options(transactional_db, service_env):
    script = "from django.contrib.auth.models import User; print(User.objects.count())"
    result = run_resman("manage", "shell", "--verbosity", "0", "-c", script, **service_env)
    assert result.stdout == "0\n", result.stderr
