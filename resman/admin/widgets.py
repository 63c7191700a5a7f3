"""Controls that stand for a JSON value."""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

from django import forms
from django.utils.html import format_html, format_html_join

MAX_ROWS = 20

Row = dict[str, str]

MEDIA = forms.Media(css={"all": ["resman/forms.css"]}, js=["resman/forms.js"])


class CodeBox(forms.Textarea):
    """As tall as its text."""

    media = MEDIA

    def __init__(self, example: str = "", spare_rows: int = 1) -> None:
        super().__init__({"class": "code-box", "spellcheck": "false", "placeholder": example})
        self._spare_rows = spare_rows

    def get_context(self, name: str, value: Any, attrs: dict[str, Any] | None) -> dict[str, Any]:
        rows = min(MAX_ROWS, (value or "").count("\n") + 1 + self._spare_rows)
        return super().get_context(name, value, {**(attrs or {}), "rows": rows})


class Group(forms.Widget):
    """Boxes side by side, each with a caption. A box is named `FIELD_KEY`."""

    media = MEDIA

    def __init__(self, captions: Mapping[str, str]) -> None:
        super().__init__()
        self._captions = captions

    def value_from_datadict(self, data: Any, files: Any, name: str) -> Row:
        return {key: data.get(f"{name}_{key}", "") for key in self._captions}

    def value_omitted_from_data(self, data: Any, files: Any, name: str) -> bool:
        return False

    def id_for_label(self, id_: str) -> str:
        return f"{id_}_{next(iter(self._captions))}"

    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> Any:
        boxes = format_html_join(
            "",
            '<label><input type="text" name="{0}" id="id_{0}" value="{1}" autocomplete="off"> {2}</label>',
            ((f"{name}_{key}", value.get(key, ""), caption) for key, caption in self._captions.items()),
        )
        return format_html('<div class="box-group">{}</div>', boxes)


class Rows(forms.Widget):
    """Any number of rows, and an empty one, so that it works without JavaScript. A column is named `FIELD_KEY`."""

    media = MEDIA

    def __init__(self, columns: Mapping[str, forms.Widget]) -> None:
        super().__init__()
        self.columns = columns

    def value_from_datadict(self, data: Any, files: Any, name: str) -> list[Row]:
        cells = zip_longest(*(data.getlist(f"{name}_{key}") for key in self.columns), fillvalue="")
        rows = [dict(zip(self.columns, row, strict=True)) for row in cells]
        typed = [key for key, widget in self.columns.items() if not isinstance(widget, forms.Select)]
        return [row for row in rows if any(row[key].strip() for key in typed)]

    def value_omitted_from_data(self, data: Any, files: Any, name: str) -> bool:
        return False

    def id_for_label(self, id_: str) -> str:
        return ""

    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> Any:
        rows: list[Any] = [*value, {}]
        return format_html(
            '<div class="rows" id="id_{}">{}<template>{}</template>'
            '<button type="button" class="button add-row-button">Add a row</button></div>',
            name,
            format_html_join("", "{}", ((self._row(name, row),) for row in rows)),
            self._row(name, {}),
        )

    def _row(self, name: str, row: Row) -> str:
        cells = (
            (widget.render(f"{name}_{key}", row.get(key), {"aria-label": f"{name} {key}"}),)
            for key, widget in self.columns.items()
        )
        remove = '<button type="button" class="remove-row-button" aria-label="Remove this row">&times;</button>'
        return format_html(f'<div class="row">{{}}{remove}</div>', format_html_join("", "{}", cells))
