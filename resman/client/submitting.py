"""The client's calls that submit jobs, flows and pipelines."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from resman.client.inputs import InputCalls
from resman.client.params import as_texts
from resman.client.pipelines import Pipeline, PipelineCalls
from resman.client.records import Job, Record
from resman.client.submissions import FlowFields, JobFields, JobKeywords, as_list, check_keywords, fill, fill_field
from resman.client.workdir import StoredWorkdir
from resman.client.workdir.calls import WorkdirCalls

Earlier = Record | int | str  # a job or a pipeline


class SubmitCalls(PipelineCalls, InputCalls, WorkdirCalls):
    def submit(self, name: str, *, idempotency_key: str | None = None, **keywords: Unpack[JobKeywords]) -> Job:
        """`command` replaces the entrypoint, and `arguments` follow it. However often it is sent, one job is made."""
        check_keywords(self.submit, JobKeywords, keywords)
        return self.job(self._create("/jobs", self.job_body(name, **keywords), idempotency_key))

    def job_body(
        self,
        name: str,
        *,
        queue: int | str | None = None,
        application: int | str | None = None,
        image: str | None = None,
        command: Sequence[str] | None = None,
        arguments: Sequence[str] = (),
        cpu: float | None = None,
        memory_gb: float | None = None,
        gpus: int | None = None,
        **fields: Unpack[JobFields],
    ) -> dict[str, Any]:
        """What `submit` would send to `POST /jobs`. It stores the inputs, and submits nothing."""
        check_keywords(self.job_body, JobFields, fields)
        body: dict[str, Any] = {"name": name, "arguments": as_list("arguments", arguments), **fields}
        fill_field(body, "attributes", image=image, command=None if command is None else as_list("command", command))
        fill_field(body, "resources_requested", cpu=cpu, memory_gb=memory_gb, nvidia_gpu=gpus)
        if (params := fields.get("params")) is not None:
            body["params"] = as_texts(params)
        body["queue_id"] = self._queue_id(queue)
        application_id = self.application(application).id if isinstance(application, str) else application
        if "after" in fields:
            body["after"] = self._earlier_ids(fields["after"])
            [body] = self.with_stored_workdirs([body])
        if "inputs" in fields:
            body["inputs"] = self._stored_inputs(fields["inputs"])
        if (workdir := body.pop("workdir", None)) is not None:
            body = self._with_workdir(body, workdir)
        return fill(body, application_id=application_id)

    def check_job(self, body: Mapping[str, Any]) -> dict[str, Any]:
        """Refuses what `job_body` returned as a submission would, or says what would become of it."""
        return self.request("POST", "/jobs/dry-run", json=body, repeatable=True)

    def submit_flow(
        self,
        name: str,
        *,
        queue: int | str | None = None,
        definition: Mapping[str, Any],
        cpu: float | None = None,
        memory_gb: float | None = None,
        gpus: int | None = None,
        idempotency_key: str | None = None,
        **fields: Unpack[FlowFields],
    ) -> Job:
        """The amounts are for each op."""
        check_keywords(self.submit_flow, FlowFields, fields)
        body: dict[str, Any] = {"name": name, "definition": dict(definition), **fields}
        fill_field(body, "resources_requested", cpu=cpu, memory_gb=memory_gb, nvidia_gpu=gpus)
        body["queue_id"] = self._queue_id(queue)
        return self.job(self._create("/flows", body, idempotency_key))

    def submit_batch(self, jobs: Sequence[Mapping[str, Any]], *, idempotency_key: str | None = None) -> list[int]:
        """Stores all of up to 1,000 bodies of `POST /jobs`, or none."""
        return self._create("/jobs/batch", [dict(each) for each in jobs], idempotency_key)

    def submit_pipeline(
        self, name: str, steps: Sequence[Mapping[str, Any]], *, idempotency_key: str | None = None
    ) -> Pipeline:
        """Submits all the steps or none. Each has the keywords of `submit`, a `name`, and the names that it `needs`."""
        return self.pipeline(self._create("/pipelines", self.pipeline_body(name, steps), idempotency_key))

    def pipeline_body(self, name: str, steps: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """What `submit_pipeline` would send to `POST /pipelines`. It stores the inputs, and submits nothing."""
        if not all(isinstance(step, Mapping) and "name" in step for step in steps):
            raise TypeError("steps is a list of mappings, each with a name.")
        return {
            "name": name,
            "steps": [self._step_body(**step) for step in self.with_stored_workdirs(steps)],
        }

    def check_pipeline(self, body: Mapping[str, Any]) -> dict[str, Any]:
        """Refuses what `pipeline_body` returned as a submission would, or says what would become of its `steps`."""
        return self.request("POST", "/pipelines/dry-run", json=body, repeatable=True)

    def with_stored_workdirs(
        self, steps: Sequence[Mapping[str, Any]], store: Callable[[str, list[str]], StoredWorkdir] | None = None
    ) -> list[dict[str, Any]]:
        """Has each local folder stored once, without the outputs of any step or of a job in its `after`.

        So no step finds those of an earlier run.
        """
        copies = [dict(step) for step in steps]
        if not (local := [step for step in copies if isinstance(step.get("workdir"), str | os.PathLike)]):
            return copies
        outputs = [path for step in steps for path in as_list("outputs", step.get("outputs", ()))]
        outputs += self._outputs_of(pk for step in steps for pk in self._earlier_ids(step.get("after") or ()))
        stored: dict[Path, StoredWorkdir] = {}
        for step in local:
            if (key := Path(step["workdir"]).resolve()) not in stored:
                stored[key] = (store or self.store_workdir)(os.fspath(step["workdir"]), list(dict.fromkeys(outputs)))
            step["workdir"] = stored[key]
        return copies

    def _step_body(self, name: str, needs: Sequence[str] = (), **keywords: Any) -> dict[str, Any]:
        try:
            return self.job_body(name, **keywords) | {"needs": as_list("needs", needs)}
        except TypeError as error:
            raise TypeError(f"Step {name}: {error}") from None

    def _earlier_ids(self, after: Earlier | Sequence[Earlier]) -> list[int]:
        """A pipeline stands for its last steps, which no other needs."""
        ids = []
        for each in [after] if isinstance(after, Earlier) else after:
            found = each if isinstance(each, Job) else self.job_or_pipeline(_id_or_name(each))
            if isinstance(found, Job):
                ids.append(found.id)
            else:
                needed = {name for step in found.steps for name in step.needs}
                ids += [step.job_id for step in found.steps if step.name not in needed]
        return ids


def _id_or_name(earlier: Earlier) -> int | str:
    if isinstance(earlier, Pipeline):
        return earlier.id
    if isinstance(earlier, int | str):
        return earlier
    raise TypeError(f"after takes jobs and pipelines, or their ids or names, and not {earlier!r}.")
