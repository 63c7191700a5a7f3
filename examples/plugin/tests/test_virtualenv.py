import venv
from pathlib import Path

import pytest
from resman_virtualenv import VirtualenvPlugin

from plugins.conformance import EngineConformance, Harness
from plugins.errors import RefusedError
from plugins.values import Workload


class TestVirtualenvPlugin(EngineConformance):
    reports_out_of_memory = False  # only where this user may make cgroups

    @pytest.fixture
    def plugin(self, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> VirtualenvPlugin:
        monkeypatch.setenv("RESMAN_ALLOW_PROCESS_PLUGIN", "1")
        venv.create(tmp_path / "science", symlinks=True)
        environments = {"science": str(tmp_path / "science")}
        return VirtualenvPlugin({"environments": environments, "state_dir": str(tmp_path / "state"), "gpus": []})

    @pytest.fixture
    def workload(self) -> Workload:
        return Workload(image="science")

    def test_python_is_the_environments(self, harness: Harness, tmp_path: Path) -> None:
        ended = harness.run("python -c 'import sys; print(sys.prefix)'")
        assert harness.output(ended.id).decode() == f"{tmp_path / 'science'}\n"

    def test_an_unknown_environment_is_refused(self, harness: Harness) -> None:
        with pytest.raises(RefusedError, match="science"):
            harness.spec("true", image="other")
