"""Pods in states that the lab's one node cannot be brought to. These records stand in for them."""

import pytest

from plugins.kubernetes.states import read_state
from plugins.values import Failure, Phase


@pytest.mark.parametrize(("reason", "code"), [("Unknown", 255), ("ContainerStatusUnknown", 137)])
def test_an_exit_code_that_a_restarted_node_invents_is_lost(reason, code):
    ended = {"exitCode": code, "reason": reason, "startedAt": "2026-01-01T10:00:00Z"}
    pod = {
        "metadata": {"namespace": "team", "name": "job", "uid": "1"},
        "spec": {"containers": [{"name": "main"}]},
        "status": {"phase": "Failed", "containerStatuses": [{"name": "main", "state": {"terminated": ended}}]},
    }
    state = read_state(pod)
    assert (state.phase, state.failure, state.exit_code) == (Phase.ENDED, Failure.LOST, None)
    assert "did not see it end" in state.message
