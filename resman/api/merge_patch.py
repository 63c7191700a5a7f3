"""JSON Merge Patch (RFC 7396), on the bodies that replace a whole record."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, JsonValue, WithJsonSchema, create_model
from pydantic.fields import FieldInfo

from resman.api.parsing import Shape, parse

_DESCRIPTION = (
    "A JSON Merge Patch. What is left out stays as it is. An object is merged key by key, and a list is replaced. "
    "Null removes a key, or gives a field its default."
)


def merged(target: object, patch: object) -> Any:
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), value)
    return result


def patched(shape: type[Shape], shown: BaseModel, patch: Mapping[str, Any]) -> Shape:
    """The body that replaces the record which reads as `shown` with its patched form."""
    stored = {name: getattr(shown, name) for name in shown.model_fields_set & shape.model_fields.keys()}
    body = parse(shape, merged(stored, patch), "body")
    # All count as sent. Otherwise, some that the patch removed would be kept, as when a PUT leaves them out.
    return body.model_copy(update=dict(body))


def patch_shape(name: str, shape: type[BaseModel], example: JsonValue) -> type[BaseModel]:
    """Describes the patches of `shape`. It states no defaults, which a generated client would send."""
    fields: dict[str, Any] = {
        key: (_patch_type(key, field), Field(default_factory=lambda: None)) for key, field in shape.model_fields.items()
    }
    config = ConfigDict(json_schema_extra={"examples": [example]})
    return create_model(name, __config__=config, __doc__=_DESCRIPTION, **fields)


def _patch_type(name: str, field: FieldInfo) -> Any:
    whole: Any = field.annotation
    if name == "attributes":  # any key, at any depth, may be null or absent
        return Annotated[whole, WithJsonSchema({"type": ["object", "null"], "additionalProperties": True})]
    if whole == dict[str, str]:
        return dict[str, str | None] | None
    return whole if field.is_required() else whole | None
