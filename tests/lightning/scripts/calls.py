"""Calls to the store, written with aliases for ids, so that either side can make them."""

import gzip
from dataclasses import dataclass, field

from agentlightning import Span
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue, KeyValueList

NANOSECONDS = 1_600_000_000_250_000_000


class Call:
    def __init__(self, method, *arguments, **options):
        self.method, self.arguments, self.options = method, arguments, options

    def __call__(self, side):
        options = {name: _for_side(value, side) for name, value in self.options.items()}
        return getattr(side, self.method)(*_for_side(self.arguments, side), **options)

    def __repr__(self):
        return f"{self.method} {self.arguments!r} {self.options!r}"


@dataclass
class Traces:
    """The body of an OTLP request, with a span for each set of attributes."""

    rollout_id: str
    attempt_id: str
    spans: dict[int, dict] = field(default_factory=dict)
    zipped: bool = False

    def encode(self, side):
        request = ExportTraceServiceRequest()
        block = request.resource_spans.add(schema_url="https://schemas.invalid/1")
        routing = {"agentlightning.rollout_id": self.rollout_id, "agentlightning.attempt_id": self.attempt_id}
        block.resource.attributes.extend(_pairs({key: side.real(value) for key, value in routing.items()}))
        scope = block.scope_spans.add()
        for number, attributes in self.spans.items():
            span = scope.spans.add(
                name=f"exported {number % 3}",
                trace_id=b"\xab" * 16,
                span_id=number.to_bytes(8, "big"),
                parent_span_id=b"\xcd" * 8 if number % 2 else b"",
                start_time_unix_nano=NANOSECONDS + number,
                end_time_unix_nano=NANOSECONDS * (number % 2),
                attributes=_pairs(attributes),
                status={"code": number % 3, "message": "why" * (number % 2)},
            )
            span.events.add(name="event", time_unix_nano=NANOSECONDS, attributes=_pairs(attributes))
            span.links.add(trace_id=b"\x01" * 16, span_id=b"\x02" * 8, attributes=_pairs(attributes))
        return gzip.compress(request.SerializeToString()) if self.zipped else request.SerializeToString()


def span(rollout_id, attempt_id, **fields):
    defaults = {
        "sequence_id": 0,
        "trace_id": "ab" * 16,
        "span_id": "01" * 8,
        "parent_id": None,
        "name": "step",
        "status": {"status_code": "OK"},
        "attributes": {},
        "events": [],
        "links": [],
        "start_time": 1.0,
        "end_time": None,
        "context": None,
        "parent": None,
        "resource": {"attributes": {}, "schema_url": ""},
    }
    return Span(rollout_id=rollout_id, attempt_id=attempt_id, **defaults | fields)


def _for_side(value, side):
    match value:
        case str():
            return side.real(value)
        case list() | tuple():
            return [_for_side(item, side) for item in value]
        case Span():
            return value.model_copy(
                update={key: side.real(getattr(value, key)) for key in ("rollout_id", "attempt_id")}
            )
        case Traces():
            return value.encode(side)
    return value


def _pairs(attributes):
    return [KeyValue(key=key, value=_any_value(value)) for key, value in attributes.items()]


def _any_value(value):
    if isinstance(value, list):
        return AnyValue(array_value=ArrayValue(values=map(_any_value, value)))
    if isinstance(value, dict):
        return AnyValue(kvlist_value=KeyValueList(values=_pairs(value)))
    kind = {bool: "bool", int: "int", float: "double", str: "string", bytes: "bytes"}[type(value)]
    return AnyValue(**{f"{kind}_value": value})
