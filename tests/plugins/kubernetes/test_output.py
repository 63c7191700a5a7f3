"""A Pod's whole output, as a flow's results are read from it."""

import pytest

from plugins.conformance import eventually
from plugins.output import OutputLostError
from plugins.values import Phase


def test_a_rotation_is_seen_though_nothing_was_read_before_it(connect):
    harness = connect()
    script = "trap exit TERM; echo first; yes $(printf %0999d 0) | head -n 11000; while sleep 0.1; do echo later; done"
    container_id = harness.start(script, needs_whole_output=True)

    def is_rotated():
        chunk = next(iter(harness.engine.logs(container_id, "")), None)
        return chunk and not chunk.data.startswith(b"first")

    eventually(is_rotated, "the kubelet to rotate its log")
    harness.engine.stop(container_id, force=False)
    eventually(lambda: harness.state(container_id).phase == Phase.ENDED, "its end")
    with pytest.raises(OutputLostError, match="dropped part of it"):
        list(harness.engine.output(container_id))
