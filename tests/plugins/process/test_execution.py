from contextlib import closing, suppress

import psutil
import pytest

from plugins.channels import TerminalSize
from plugins.conformance import IDLE, MIB, drain
from plugins.values import Resources

pytestmark = pytest.mark.usefixtures("with_and_without_cgroups")


def test_a_command_has_the_jobs_limits(harness):
    show = "cat /proc/self/cgroup; ulimit -d"
    job = harness.start(f"{show}; echo ready; {IDLE}", resources=Resources(memory_bytes=256 * MIB))
    harness.wait_for_output(job, b"ready")
    with closing(harness.engine.execute(job, ["sh", "-c", show], None)) as session:
        assert drain(session)[0] + b"ready\n" == harness.output(job)


def test_what_a_command_leaves_running_ends_with_the_job(harness):
    job = harness.start(IDLE)
    with closing(harness.engine.execute(job, ["sh", "-c", "setsid sleep 1000 & echo $!"], None)) as session:
        left = psutil.Process(int(drain(session)[0]))
    assert left.is_running()
    harness.engine.stop(job, force=True)
    assert harness.wait(job).exit_code == 137
    with suppress(psutil.NoSuchProcess):
        assert left.status() == psutil.STATUS_ZOMBIE


def test_control_c_interrupts_a_command_on_a_terminal(harness):
    command = ["sh", "-c", "echo ready; exec cat"]
    with closing(harness.engine.execute(harness.start(IDLE), command, TerminalSize(80, 24))) as session:
        drain(session, until=b"ready")
        session.send(b"\x03")
        drain(session)
        assert session.exit_code() == 130
