"""A pipeline as a submitter sends it: all that can be checked without the database."""

from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from jobs.catalogue import schemas
from jobs.submission.job_options import JobRequest, problems_across_fields
from jobs.util import limits
from jobs.util.errors import InvalidError, Problem, under


class StepRequest(JobRequest):
    """A job. Its name is the step's."""

    needs: Annotated[list[schemas.Name], Field(max_length=limits.MAX_STEPS)] = Field(
        [], description="The names of the steps that must succeed first. It gets their outputs."
    )


class PipelineRequest(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)

    name: schemas.Name
    steps: Annotated[list[StepRequest], Field(min_length=1, max_length=limits.MAX_STEPS)]


_REQUEST = TypeAdapter(PipelineRequest)


def parse_pipeline(data: Mapping[str, Any]) -> PipelineRequest:
    """Raises `InvalidError`, whose paths begin with `steps` and the index of the step at fault."""
    request = schemas.parse(_REQUEST, dict(data) if isinstance(data, Mapping) else data)
    if problems := list(islice(_problems(request.steps), limits.MAX_PROBLEMS)) or _cycle(request.steps):
        raise InvalidError(problems)
    return request


def in_stages(steps: Sequence[StepRequest]) -> Iterator[list[int]]:
    """The steps' indexes, in groups that need only earlier groups. Raises `CycleError`."""
    index_of = {step.name: index for index, step in enumerate(steps)}
    sorter = TopologicalSorter({index: [index_of[name] for name in step.needs] for index, step in enumerate(steps)})
    sorter.prepare()
    while stage := sorted(sorter.get_ready()):
        yield stage
        sorter.done(*stage)


def _problems(steps: Sequence[StepRequest]) -> Iterator[Problem]:
    names, seen = {step.name for step in steps}, set()
    for index, step in enumerate(steps):
        at = ("steps", index)
        yield from under(at, problems_across_fields(step))
        if step.interactive:
            yield Problem((*at, "interactive"), "A step has no client, so it cannot be interactive")
        if step.name in seen:
            yield Problem((*at, "name"), f"An earlier step is named {step.name!r} too. Give each step its own name")
        seen.add(step.name)
        if len(step.needs) + len(step.prerequisites) > limits.MAX_DEPENDENCIES:
            yield Problem((*at, "needs"), f"A step waits for at most {limits.MAX_DEPENDENCIES:,} jobs in all")
        for place, name in enumerate(step.needs):
            if name == step.name:
                yield Problem((*at, "needs", place), f"Step {name!r} needs itself")
            elif name not in names:
                hint = "".join(f". Did you mean {near!r}?" for near in get_close_matches(name, names - {step.name}, 1))
                yield Problem((*at, "needs", place), f"There is no step named {name!r}{hint}")


def _cycle(steps: Sequence[StepRequest]) -> list[Problem]:
    try:
        next(in_stages(steps))
    except CycleError as error:
        cycle: list[int] = error.args[1][::-1]  # each needs the next
        first, names = steps[cycle[0]], [repr(steps[index].name) for index in cycle]
        at = ("steps", cycle[0], "needs", first.needs.index(steps[cycle[1]].name))
        return [Problem(at, f"These steps form a cycle: {names[0]} needs {', which needs '.join(names[1:])}")]
    return []
