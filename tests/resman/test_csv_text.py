"""The CSV that resman writes."""

import csv
import io

import pytest

from resman.csv_text import csv_lines


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_no_cell_is_a_formula_whichever_separator_a_spreadsheet_expects(delimiter):
    values = ["=1+1", " @a", "a;=1+1;", "a\t+1+1", "a\n-1+1", 'a;"=1+1']
    text = "".join(csv_lines(["n", "v"], enumerate(values)))
    cells = [cell for row in csv.reader(io.StringIO(text), delimiter=delimiter) for cell in row]
    assert not [cell for cell in cells if cell.lstrip(' "').startswith(("=", "+", "-", "@"))]


def test_other_values_stay_as_they_are():
    assert list(csv_lines(["a"], [["-1e-3", -2, "a;b-c", None]]))[1] == "-1e-3,-2,a;b-c,\r\n"
