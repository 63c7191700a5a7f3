"""A column for any string at all. PostgreSQL's text takes neither NUL nor a lone surrogate."""

from typing import TYPE_CHECKING, Any

from django.db import models

if TYPE_CHECKING:
    _Field = models.Field[Any, Any]
else:
    _Field = models.Field


def encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def decode(stored: bytes) -> str:
    return str(stored, errors="surrogatepass")


class ExactTextField(_Field):
    """A `str`, stored as UTF-8 bytes, which sort by code point. It has the look-ups `exact`, `in` and `contains`."""

    def db_type(self, connection: Any) -> str:
        return "bytea"

    def get_prep_value(self, value: Any) -> Any:
        return encode(value) if isinstance(value, str) else value

    def from_db_value(self, value: bytes | None, *_: Any) -> str | None:
        return None if value is None else decode(value)


@ExactTextField.register_lookup
class Contains(models.Lookup):
    lookup_name = "contains"

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, Any]:
        (whole, whole_values), (part, part_values) = (
            self.process_lhs(compiler, connection),
            self.process_rhs(compiler, connection),
        )
        return f"position({part} IN {whole}) > 0", (*part_values, *whole_values)
