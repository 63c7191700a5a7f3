"""The keys of a job file. Their descriptions make its JSON Schema and its reference.

Every scalar arrives as the text that was typed, and is converted here. What only the server can judge is left to it.
"""

from functools import cache
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    JsonValue,
    PlainValidator,
    WithJsonSchema,
)
from pydantic_core.core_schema import no_info_plain_validator_function

from resman.client import quantities

_SCALAR = {"type": ["string", "number", "boolean"]}
_PLACEHOLDER = {"type": "object", "minProperties": 1, "maxProperties": 1, "additionalProperties": {"type": "null"}}
_WORDS = {"type": "array", "items": {"anyOf": [_SCALAR, _PLACEHOLDER]}}

NO_ATTRIBUTES = ("command", "image")  # the API has them among the attributes


def _text(value: object) -> str:
    if value is None:
        raise ValueError('Expected a value. Write "" for empty text, and put quotes around null')
    if isinstance(value, dict) and list(value.values()) == [None]:  # to YAML, a bare {lr} is a mapping
        return f"{{{next(iter(value))}}}"
    if isinstance(value, dict):
        raise ValueError("Expected text. Put quotes around text that has a colon and a space, or begins with {")
    if not isinstance(value, str):
        raise ValueError("Expected one value, not a list")
    return value


def _listed(value: object) -> object:
    if isinstance(value, str) and "," in value:
        raise ValueError('Write several as [a, b], and one that has a comma as ["a,b"]')
    return [value] if isinstance(value, str) else value


def _amount(kind: quantities.Quantity) -> GetPydanticSchema:
    types = ["string", "number"] if "" in kind.units else "string"
    schema = {"type": types, "pattern": kind.pattern, "minimum" if kind.may_be_zero else "exclusiveMinimum": 0}
    return GetPydanticSchema(lambda *_: no_info_plain_validator_function(kind.parse), lambda *_: dict(schema))


def _command(value: object) -> object:
    if isinstance(value, str) and value.strip():
        return ["sh", "-c", value]
    if isinstance(value, list) and value:
        return value
    raise ValueError("Expected text for `sh -c`, or a list of words. Put quotes around text with a colon and a space")


Text = Annotated[str, PlainValidator(_text), WithJsonSchema(_SCALAR)]
Texts = Annotated[
    list[Text], BeforeValidator(_listed), WithJsonSchema({"anyOf": [_SCALAR | {"pattern": "^[^,]*$"}, _WORDS]})
]
Words = Annotated[list[Text], WithJsonSchema(_WORDS)]
Command = Annotated[
    list[Text],
    BeforeValidator(_command),
    WithJsonSchema({"anyOf": [_SCALAR | {"pattern": r"\S"}, _WORDS | {"minItems": 1}]}),
]
Attributes = Annotated[
    dict[str, JsonValue], WithJsonSchema({"type": "object", "propertyNames": {"not": {"enum": list(NO_ATTRIBUTES)}}})
]


class _Keys(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Resources(_Keys):
    cpu: Annotated[float, _amount(quantities.CPU)] | None = Field(None, description="CPUs, such as 2, 0.5 or 500m.")
    memory: Annotated[float, _amount(quantities.MEMORY)] | None = Field(
        None, description="Memory, with its unit, such as 512Mi or 16Gi."
    )
    gpu: Annotated[int, Field(ge=0)] | None = Field(None, description="A number of GPUs.")


class JobKeys(_Keys):
    name: Text | None = Field(None, description="The job's name. By default it is the name of the file.")
    queue: Text | None = Field(None, description="The queue. It may be left out where `--queue` may.")
    image: Text | None = Field(None, description="The image to run. Give either this or `app`.")
    app: Text | None = Field(None, description="The application to run, as `NAME` or `NAME:VERSION`.")
    command: Command | None = Field(
        None, description="What to run, in place of the image's entrypoint. Text goes to `sh -c`, and a list does not."
    )
    arguments: Words | None = Field(
        None, description="Words that follow the entrypoint, or a `command` that is a list."
    )
    workdir: Text | None = Field(None, description="A local folder to send. The command starts in its copy.")
    inputs: Texts | None = Field(None, description="Other local files and folders to send, each as `LOCAL[:PATH]`.")
    outputs: Texts | None = Field(None, description="The files and folders that the job writes, to keep.")
    resources: Resources | None = Field(None, description="What each replica gets: `cpu`, `memory` and `gpu`.")
    timeout: Annotated[float, _amount(quantities.SECONDS)] | None = Field(
        None, description="The time limit of each attempt, such as 90s, 10m or 4h."
    )
    grace: Annotated[float, _amount(quantities.SECONDS_OR_ZERO)] | None = Field(
        None, description="How long a job that is stopped has between SIGTERM and SIGKILL."
    )
    retries: Annotated[int, Field(ge=0)] | None = Field(
        None, description="How many more times a replica is run if it fails."
    )
    env: dict[str, Text] | None = Field(None, description="Environment variables, with their values exactly as typed.")
    secrets: dict[str, Text] | None = Field(
        None, description="Environment variables, each with the name of the secret that is its value."
    )
    labels: dict[str, Text] | None = Field(None, description="Labels by which to find the job.")
    params: dict[str, Texts] | None = Field(
        None, description="Names with their values. The job is a sweep, with a replica for each combination."
    )
    params_from: Text | None = Field(
        None, description="A CSV or JSON lines file with a row for each replica. Each row is combined with `params`."
    )
    replicas: Annotated[int, Field(ge=1)] | None = Field(
        None, description="The number of replicas. They all start together, unless `parallelism` is given."
    )
    parallelism: Annotated[int, Field(ge=1)] | None = Field(None, description="The most replicas that run at once.")
    on_failure: Literal["continue", "stop", "restart"] | None = Field(
        None, description="What the other replicas do when one fails: `continue`, `stop` or `restart`."
    )
    after: Texts | None = Field(None, description="Jobs that must succeed first, by id or by name.")
    notify: Texts | None = Field(None, description="When to tell you, such as `[end, fail, timeout-15m]`.")
    priority: int | None = Field(None, description="Jobs with a higher priority start first.")
    preemptible: bool | None = Field(None, description="Whether more urgent jobs may stop it. It then waits again.")
    spare: bool | None = Field(None, description="Whether it uses only spare capacity, and gives way to any other job.")
    require: dict[str, JsonValue] | None = Field(None, description="What the host must have, such as `{vram_gb: 80}`.")
    reservation: Annotated[int, Field(ge=1)] | None = Field(None, description="The id of a reservation to run in.")
    hold: bool | None = Field(None, description="Whether it waits until `resman release`.")
    workspace: bool | None = Field(None, description="Whether it has a folder for `resman cp`, even without files.")
    private_workspace: bool | None = Field(
        None, description="Whether its files and outputs are kept from the queue's viewers and operators."
    )
    rm: bool | None = Field(None, description="Whether its containers and workspace are removed when it ends.")
    attributes: Attributes | None = Field(
        None, description="The runtime's attributes that a job may set, such as `{shm_size_gb: 8}`."
    )


class StepKeys(JobKeys):
    name: Text = Field(description="The step's name, by which others need it.")
    needs: Texts | None = Field(None, description="The steps that must succeed first, and whose outputs it gets.")


class FileKeys(JobKeys):
    model_config = ConfigDict(title="A job of resman")

    steps: Annotated[list[StepKeys], Field(min_length=1)] | None = Field(
        None, description="The jobs of a pipeline. The file's other keys, apart from `name`, are their defaults."
    )


def is_text(path: tuple[str | int, ...]) -> bool:
    """Whether a scalar stays as it was typed. The others go to the server with the types that YAML gives them."""
    key = path[2:3] if path[:1] == ("steps",) else path[:1]
    return key not in {("require",), ("attributes",)}


def names_beside(path: tuple[str | int, ...]) -> list[str]:
    """The keys that could have been meant in place of the path's last."""
    if path[-2:-1] == ("resources",):
        return list(Resources.model_fields)
    shape = StepKeys if len(path) > 1 else FileKeys
    return [*shape.model_fields, *(f"resources.{name}" for name in Resources.model_fields)]


def is_ignored(key: str) -> bool:
    """`x-` keys are a place for anchors, as in Compose."""
    return key.startswith("x-") or key == "$schema"


@cache
def json_schema() -> dict[str, Any]:
    schema = FileKeys.model_json_schema()
    for shape in (schema, *schema["$defs"].values()):
        for key in shape.get("properties", {}).values():
            key.pop("default", None)  # an editor would complete the key with null
    schema["properties"]["$schema"] = {"type": "string"}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "patternProperties": {"^x-": {}}}
