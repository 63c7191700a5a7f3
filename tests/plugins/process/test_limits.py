import os
import sys
from contextlib import closing
from pathlib import Path

import pytest

from plugins.conformance import Harness
from plugins.process import ProcessPlugin, limits
from plugins.values import Failure, Resources, Workload

MIB = 1024**2
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="limits are held only on Linux")


def run_python(harness, code, **resources):
    return harness.run("", command=(sys.executable, "-I", "-S", "-c", code), resources=Resources(**resources))


@pytest.mark.usefixtures("with_cgroups")
class TestCgroups:
    def test_busy_loop_is_held_to_its_cpu_limit(self, harness):
        # A busy machine can only lower the share.
        code = (
            "import time; wall, cpu = time.monotonic(), time.process_time()\n"
            "while time.monotonic() - wall < 1.5: pass\n"
            "print((time.process_time() - cpu) / (time.monotonic() - wall))"
        )
        state = run_python(harness, code, cpu_millis=100)
        assert state.enforcement == "cgroup"
        assert float(harness.output(state.id)) < 0.13

    @pytest.mark.parametrize(("mib", "outcome"), [(16, (0, None)), (128, (137, Failure.OUT_OF_MEMORY))])
    def test_memory_is_held(self, harness, mib, outcome):
        state = run_python(harness, f"b'x' * {mib * MIB}", memory_bytes=64 * MIB, guaranteed_memory_bytes=32 * MIB)
        assert (state.exit_code, state.failure, state.enforcement) == (*outcome, "cgroup")

    def test_the_kill_of_a_child_is_out_of_memory(self, harness):
        script = "(x=x; for i in $(seq 28); do x=$x$x; done); true"
        state = harness.run(script, resources=Resources(memory_bytes=32 * MIB))
        assert (state.exit_code, state.failure) == (0, Failure.OUT_OF_MEMORY)

    def test_process_count_is_held(self, state_dir):
        with closing(Harness(ProcessPlugin({"state_dir": str(state_dir), "pids_limit": 4}), Workload())) as harness:
            state = harness.run("for i in 1 2 3 4 5 6; do sleep 60 & done")
            assert b"fork" in harness.output(state.id)

    def test_cgroups_lie_under_the_workers_own_and_go_at_the_end(self, harness):
        attempt_id = harness.start("exec sleep 60")
        cgroups = {parent / f"resman-{attempt_id}" for parent in limits.find_hierarchy().parents.values()}
        assert all((cgroup / "cgroup.procs").read_text() for cgroup in cgroups)
        harness.engine.stop(attempt_id, force=True)
        harness.wait(attempt_id)
        assert not any(cgroup.exists() for cgroup in cgroups)


@pytest.mark.usefixtures("without_cgroups")
@pytest.mark.parametrize(("mib", "exit_code"), [(16, 0), (128, 1)])
def test_without_cgroups_an_rlimit_holds_memory(harness, mib, exit_code):
    state = run_python(harness, f"b'x' * {mib * MIB}", memory_bytes=64 * MIB)
    assert (state.exit_code, state.enforcement) == (exit_code, "rlimit")
    assert (b"MemoryError" in harness.output(state.id)) == bool(exit_code)


class TestVersion2:
    """Plain folders stand in for the kernel's, so these show what is written, not that it is obeyed."""

    @pytest.fixture
    def service(self, tmp_path, monkeypatch):
        proc, service = tmp_path / "proc", tmp_path / "cgroup/worker.service"
        proc.mkdir()
        service.mkdir(parents=True)
        (proc / "cgroup").write_text("0::/worker.service\n")
        (proc / "mountinfo").write_text(f"35 24 0:30 / {service.parent} rw shared:9 - cgroup2 cgroup2 rw,nsdelegate\n")
        (service / "cgroup.controllers").write_text("cpuset cpu io memory pids\n")
        (service / "cgroup.subtree_control").write_text("\n")
        (service / "cgroup.procs").write_text("41\n")
        monkeypatch.setattr(limits, "PROC_SELF", proc)
        return service

    def test_delegated_cgroup_gets_a_leaf_for_the_worker_and_one_for_the_attempt(self, service, monkeypatch):
        monkeypatch.setattr(os, "listxattr", lambda _: ["user.delegate"])
        confinement = limits.confine("job", Resources(cpu_millis=1500, memory_bytes=MIB), 99)
        assert (confinement.enforcement, confinement.entrances) == ("cgroup", [f"{service}/job/cgroup.procs"])
        assert (service / "resman-worker/cgroup.procs").read_text() == "41"
        assert (service / "cgroup.subtree_control").read_text() == "+cpu +memory +pids"
        assert {path.name: path.read_text() for path in (service / "job").iterdir()} == {
            "cpu.max": "150000 100000",
            "cpu.weight": "150",
            "memory.max": str(MIB),
            "pids.max": "99",
        }

    def test_worker_already_in_its_leaf_makes_siblings(self, service):
        Path(limits.PROC_SELF, "cgroup").write_text("0::/worker.service/resman-worker\n")
        assert limits.confine("job", Resources(), 99).cgroups == [f"{service}/job"]

    def test_cgroup_that_is_not_delegated_is_left_alone(self, service):
        assert limits.confine("job", Resources(memory_bytes=MIB), 99) == limits.Confinement("rlimit", data_rlimit=MIB)
        assert not [path for path in service.iterdir() if path.is_dir()]
