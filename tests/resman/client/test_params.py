"""Params from a program or a file."""

import pytest

from resman.client import ParamsError, read_params
from resman.client.params import as_texts, combine, parse_grid

ROWS = [{"lr": "0.10", "tag": 'é, "b"\nc'}, {"lr": "1e-3", "tag": ""}, {"lr": "007", "tag": "true"}]
CSV = 'lr,tag\n0.10,"é, ""b""\nc"\n1e-3,\n007,true\n'
SEMICOLONS = 'lr;tag\n0.10;"é, ""b""\nc"\n1e-3;\n007;true\n'
JSON_LINES = '{"lr": 0.10, "tag": "é, \\"b\\"\\nc"}\n\n{"tag": "", "lr": 1e-3}\n{"lr": "007", "tag": true}'
SPELLINGS = {
    "csv": CSV,
    "semicolons": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "declared": f"sep=;\n{SEMICOLONS}",
    "empty rows and columns": '\n,,\n"lr","tag",\n0.10,"é, ""b""\nc",\n\n,,\n1e-3,,\n007,true,\n \n',
    "padded": 'lr   , tag\n0.10 , "é, ""b""\nc"\n1e-3 ,\n007  , true\n',
    "json lines": JSON_LINES,
    "json list": "[" + JSON_LINES.replace("}\n", "},\n") + "]",
}


@pytest.fixture
def read(tmp_path):
    def read(content):
        (path := tmp_path / "rows").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_params(path)

    return read


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_file_reads_the_same_however_it_was_saved(read, spelling):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be"):
        for newline in ("\n", "\r\n", "\r"):
            assert read(SPELLINGS[spelling].replace("\n", newline).encode(encoding)) == ROWS


def test_one_column_keeps_its_spaces_and_its_empty_value(read):
    assert read('v\n a \n\n""\n') == [{"v": " a "}, {"v": ""}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "line 1: The file has no row"),
        ("lr,bs\n", "line 1: The file has no row"),
        ("\nMy runs\nlr,bs\n1,2\n", "line 2: 'My runs' cannot name a param"),
        ("0.1,8\n0.2,8\n", "line 1: '0.1' cannot name a param"),
        ("lr,lr\n1,2\n", "line 1: The name lr comes twice"),
        ('lr,bs\n"a\nb",2\n3\n', "line 4: This row has 1 of the 2 values"),
        ("lr\n0,1\n", "line 2: This row has a value for which line 1 has no name"),
        ("lr;bs\n0,01;8\n", "line 2: 0,01 may be a number with a decimal comma. Write 0.01"),
        ("lr,bs\n1,2\nlr,bs\n", "line 3: This repeats the line of names"),
        ("model,lr,n\na,0.1,8\nb,0.2,16\nTotal,0.3,24\n", "line 4: This looks like a row of totals"),
        ("lr;model;n\n0.1;a;8\n0.2;b;16\n;;\n;Grand total:;2\n", "line 5: This looks like a row of totals"),
        (",lr,bs\n0,0.1,8\n", "line 1: The first column has no name.*index=False"),
        ('lr,bs\n1,"2\n3,4\n', "line 2: This is not valid CSV"),
        (b"lr\n1\n\xe9\n", "line 3: The file is neither UTF-8 nor UTF-16"),
        (b"PK\x03\x04", "This is a workbook"),
        ('{"a": 1}\n{"a": 2,}\n', "line 2: This is not valid JSON"),
        ('{"a": 1}\n\n{"b": 2}\n', "line 3: Only one of this row and the first has a"),
        ('{"a": 1, "a": 2}', "line 1: The name a comes twice"),
        ('{"a": null}', "line 1: The value of a must be text"),
        ("[1]", "line 1: A row is a JSON object"),
    ],
)
def test_a_bad_file_is_refused_with_its_line_and_the_cause(read, content, message):
    with pytest.raises(ParamsError, match=message):
        read(content)


@pytest.mark.parametrize(
    "content",
    ["loss,n\nmean,1\nmax,2\nsum,3\n", "loss,n\npart,8\nmean,8\ntotal,8\n", "loss\na\nb\nTotal\n"],
)
def test_a_value_that_only_reads_like_a_total_is_kept(read, content):
    assert len(read(content)) == 3


def test_a_programs_values_become_text():
    assert as_texts({"lr": [0.1, "1e-3"], "seed": range(2), "model": "vit"}) == {
        "lr": ["0.1", "1e-3"],
        "seed": ["0", "1"],
        "model": ["vit"],
    }
    assert as_texts({"n": n} for n in (1, 2)) == [{"n": "1"}, {"n": "2"}]
    with pytest.raises(TypeError, match="not NoneType"):
        as_texts({"lr": [None]})


def test_a_huge_grid_is_not_combined_with_rows():
    with pytest.raises(ParamsError, match="1,099,511,627,776 rows"):
        combine([{"a": "1"}], parse_grid(f"p{n}=0,1" for n in range(40)))
