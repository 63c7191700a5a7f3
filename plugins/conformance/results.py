"""Tests of `Engine.result`."""

from contextlib import closing
from dataclasses import replace

import pytest

from plugins.conformance.harness import Harness
from plugins.results import MAX_BYTES, UnreadableResultError


class ResultConformance:
    def test_each_container_has_a_result_file_that_any_worker_reads_whole_or_not_at_all(self, harness: Harness) -> None:
        if not harness.plugin.has_results:
            pytest.skip("this runtime gives no result file")
        scripts = (
            """printf '{"é": "$$"}' > "$RESMAN_RESULT_FILE"; exit 3""",
            "true",
            f"""head -c {MAX_BYTES + 1} /dev/zero | tr '\\0' 1 > "$RESMAN_RESULT_FILE" """,
        )
        specs = [replace(harness.spec(script), has_result_file=True) for script in scripts]
        ids = written, silent, too_large = [harness.create(spec) for spec in specs]
        for container_id in ids:
            harness.engine.start(container_id)
        assert [harness.wait(container_id).exit_code for container_id in ids] == [3, 0, 0]
        workload = specs[0].workload
        with closing(harness.new_engine()) as other:
            assert other.create(specs[0]) == written
            assert other.result(written, workload) == '{"é": "$$"}'.encode()
            assert other.result(silent, workload) == b""
            with pytest.raises(UnreadableResultError, match="larger than"):
                other.result(too_large, workload)
