"""A sweep's params in a form, written as for `resman run --param`."""

from typing import Any

from django import forms

from resman.admin.fields import LinesField
from resman.client.params import Grid, ParamsError, parse_grid


class ParamsField(LinesField):
    def clean(self, value: Any) -> Grid:
        try:
            return parse_grid(super().clean(value) or [])
        except ParamsError as error:
            raise forms.ValidationError(str(error)) from None
