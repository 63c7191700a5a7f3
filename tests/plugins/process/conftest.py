from contextlib import closing

import pytest

from plugins.conformance import Harness
from plugins.process import ProcessPlugin, limits
from plugins.values import Workload


@pytest.fixture(autouse=True)
def _allowed(monkeypatch):
    monkeypatch.setenv("RESMAN_ALLOW_PROCESS_PLUGIN", "1")


@pytest.fixture
def state_dir(tmp_path):
    return tmp_path / "état des jobs"


@pytest.fixture
def plugin(state_dir):
    return ProcessPlugin({"state_dir": str(state_dir), "gpus": []})


@pytest.fixture
def harness(plugin):
    with closing(Harness(plugin, Workload())) as harness:
        yield harness


@pytest.fixture
def folder_of(state_dir):
    return lambda attempt_id: next(state_dir.glob(f"*/*/attempts/{attempt_id}"))


@pytest.fixture
def with_cgroups():
    if not limits.find_hierarchy():
        pytest.skip("this user may not make cgroups here")


@pytest.fixture
def without_cgroups(monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "PROC_SELF", tmp_path / "no-proc")


@pytest.fixture(params=["with_cgroups", "without_cgroups"])
def with_and_without_cgroups(request):
    request.getfixturevalue(request.param)
