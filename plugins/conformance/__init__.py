"""Tests of every promise in `plugins.base`, for a plugin's own test suite to inherit. Needs pytest.

    class TestMyPlugin(EngineConformance):
        @pytest.fixture
        def plugin(self):
            return MyPlugin({})

        @pytest.fixture
        def workload(self):
            return Workload(image="busybox")

The workload needs only a POSIX `sh` and busybox's tools.
"""

from plugins.conformance.harness import IDLE, Harness, drain, eventually
from plugins.conformance.suite import MIB, EngineConformance

__all__ = ["IDLE", "MIB", "EngineConformance", "Harness", "drain", "eventually"]
