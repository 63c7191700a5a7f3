"""Forms whose rules are the domain's."""

import json
from dataclasses import replace
from typing import Any

from django import forms
from django.db import models
from django.forms.fields import InvalidJSONInput

from jobs.errors import DomainError, InvalidError
from resman.admin.display import indented

RESOURCES_EXAMPLE = '{"cpu": 2, "memory_gb": 4, "nvidia_gpu": 0}'
BUDGET_EXAMPLE = '{"cpu_hours": 5000, "gpu_hours": 200}'
EXAMPLES = {
    "env": '{"NAME": "value"}',
    "labels": '{"team": "ml"}',
    "arguments": '["--epochs", "10"]',
    "resources_requested": RESOURCES_EXAMPLE,
    "default_resources": RESOURCES_EXAMPLE,
    "maximum_resources": RESOURCES_EXAMPLE,
    "maximum_allowed_resources": RESOURCES_EXAMPLE,
    "maximum_resources_per_owner": RESOURCES_EXAMPLE,
    "monthly_budget": BUDGET_EXAMPLE,
    "monthly_budget_per_owner": BUDGET_EXAMPLE,
    "depends_on": '[{"job_id": 1, "condition": "succeeded"}]',
    "retry": '{"max_attempts": 3, "on_exit_codes": [75], "backoff_seconds": 10, "memory_factor": 2}',
}
MAX_ROWS = 20


class JsonBox(forms.Textarea):
    """As tall as its text."""

    def get_context(self, name: str, value: Any, attrs: dict[str, Any] | None) -> dict[str, Any]:
        rows = min(MAX_ROWS, (value or "").count("\n") + 2)
        extra = {"rows": rows, "class": "vLargeTextField", "spellcheck": "false", "placeholder": EXAMPLES.get(name, "")}
        return super().get_context(name, value, {**(attrs or {}), **extra})


class JsonField(forms.JSONField):
    """Says where the JSON is broken, and gives a refused text back as it was typed."""

    def to_python(self, value: Any) -> Any:
        text = (value or "").removeprefix("\ufeff").strip()
        try:
            return json.loads(text) if text else None
        except json.JSONDecodeError as error:
            message = f"This is not valid JSON. {error.msg}: line {error.lineno}, column {error.colno}."
        except RecursionError:
            message = "This JSON is nested too deeply."
        except ValueError:
            message = "This JSON holds a number that is too long."
        raise forms.ValidationError(message)

    def bound_data(self, data: Any, initial: Any) -> Any:
        return InvalidJSONInput(data or "")

    def prepare_value(self, value: Any) -> str:
        if isinstance(value, InvalidJSONInput):
            return value
        return "" if value in (None, {}, []) else indented(value)


FORM_FIELDS: Any = {
    models.JSONField: {"form_class": JsonField, "widget": JsonBox, "show_hidden_initial": False},
    models.TextField: {"widget": forms.Textarea({"rows": 1, "class": "vLargeTextField"})},
}


class DomainForm(forms.ModelForm):
    """Once its fields are readable, asks the domain, and shows each objection at the field that it is about."""

    field_for: dict[str, str] = {}  # where the domain's name for a field is not the form's

    def check_with_domain(self) -> None:
        """Raises `DomainError`."""
        raise NotImplementedError

    def clean(self) -> dict[str, Any]:
        super().clean()
        for field in self.instance._meta.fields:
            if isinstance(field, models.JSONField) and self.cleaned_data.get(field.name, ...) is None:
                self.cleaned_data[field.name] = field.get_default()
        if not self.errors:
            try:
                self.check_with_domain()
            except InvalidError as error:
                self._place(error)
            except DomainError as error:
                self.add_error(None, str(error))
        return self.cleaned_data

    def _place(self, error: InvalidError) -> None:
        for problem in error.problems:
            head = str(problem.path[0]) if problem.path else ""
            if (name := self.field_for.get(head, head)) in self.fields:
                self.add_error(name, str(replace(problem, path=problem.path[1:])))
            else:
                self.add_error(None, str(problem))
