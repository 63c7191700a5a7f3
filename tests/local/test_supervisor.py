import subprocess
import sys

import pytest

from resman.local.child import Child
from resman.local.errors import LocalError
from resman.local.supervisor import RESTART_LIMIT, Supervisor
from tests.support.commands import is_running
from tests.support.waiting import wait_for

STUBBORN = "trap '' TERM; echo ready; while :; do sleep 1; done"


class Script(Child):
    stop_seconds = 1

    def __init__(self, folder, text):
        super().__init__("script", folder)
        self.text = text

    def launch(self):
        self.spawn(["sh", "-c", self.text])

    def answers(self):
        return "ready" in self.log_path.read_text()

    @property
    def pid(self):
        return int((self.folder / "script.pid").read_text())


def test_a_child_that_keeps_ending_is_reported_with_its_last_words(tmp_path):
    supervisor, child = Supervisor(), Script(tmp_path, "echo ready; echo out of luck; exit 3")
    supervisor.start(child)
    with pytest.raises(LocalError, match=r"(?s)script exited with code 3, after 5 restarts.*out of luck"):
        wait_for(supervisor.restart_ended, "the supervisor to give up")
    assert child.log_path.read_text().count("ready") == RESTART_LIMIT + 1


def test_a_child_that_ignores_the_request_to_stop_is_killed(tmp_path):
    supervisor, child = Supervisor(), Script(tmp_path, STUBBORN)
    supervisor.start(child)
    supervisor.stop()
    assert not is_running(child.pid)


def test_the_process_of_an_earlier_run_is_ended_first(tmp_path):
    earlier, later = Script(tmp_path, STUBBORN), Script(tmp_path, "echo ready")
    Supervisor().start(earlier)
    later.stop_seconds = 2
    later.start()
    assert wait_for(earlier.ending, "the earlier process to end") == "was killed by signal 9"
    later.stop()


def test_a_stale_pid_file_does_not_get_an_unrelated_process_killed(tmp_path):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE, start_new_session=True) as other:
        (tmp_path / "script.pid").write_text(str(other.pid))
        Script(tmp_path, "").end_leftover()
        other.communicate(b"\n")
    assert other.returncode == 0
