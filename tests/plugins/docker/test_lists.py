"""Reading the engine's list of containers piece by piece."""

import json

import pytest

from plugins.docker.client import CALL_ERRORS, json_array

ROWS = [{"Id": "a", "Command": 'sh -c "echo ],[{é€"'}, {"Id": "b", "Names": [], "Labels": {"x": "}"}}, {}]


def in_blocks(text, size):
    data = text.encode()
    return (data[start : start + size] for start in range(0, len(data), size))


@pytest.mark.parametrize("rows", [ROWS, []])
@pytest.mark.parametrize("indent", [None, 1])
def test_blocks_may_end_anywhere(rows, indent):
    text = json.dumps(rows, indent=indent, ensure_ascii=False) + "\n"
    for size in range(1, len(text) + 1):
        assert list(json_array(in_blocks(text, size))) == rows


def test_a_row_comes_before_the_next_is_read():
    blocks = iter([b'[{"Id": "a"}', b', {"Id": "b"}]'])
    assert next(json_array(blocks)) == {"Id": "a"}
    assert list(blocks) == [b', {"Id": "b"}]']


def test_a_list_that_is_cut_short_is_an_error():
    text = json.dumps(ROWS)
    for length in range(len(text)):
        with pytest.raises(CALL_ERRORS):
            list(json_array(in_blocks(text[:length], 7)))
