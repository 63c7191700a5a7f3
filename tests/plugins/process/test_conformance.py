import pytest

from plugins.conformance import EngineConformance


@pytest.mark.usefixtures("with_cgroups")
class TestWithCgroups(EngineConformance):
    pass


@pytest.mark.usefixtures("without_cgroups")
class TestWithoutCgroups(EngineConformance):
    test_memory_hog_ends_out_of_memory = None  # an rlimit fails the allocation instead: see test_limits.py
