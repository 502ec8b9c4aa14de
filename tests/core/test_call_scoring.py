"""The scorer of benchmarks/tool_calls.py."""

import pytest

from benchmarks.tool_calls import is_right

ROW = {"function": [{"name": "f", "parameters": {"properties": dict.fromkeys("abc"), "required": ["a"]}}]}
TRUTH = [{"f": {"a": ["New York"], "b": ["", 2.0, True], "c": ["", [{"n": [1]}]]}}]


@pytest.mark.parametrize(
    ("arguments", "right"),
    [
        ({"a": "new-york"}, True),
        ({"a": "New York", "b": 2, "c": [{"n": 1}]}, True),
        ({"a": "York"}, False),
        ({"b": 2}, False),
        ({"a": "New York", "b": 1}, False),
        ({"a": "New York", "b": "2"}, False),
        ({"a": "New York", "c": [{"n": 2}]}, False),
        ({"a": "New York", "d": 1}, False),
    ],
)
def test_arguments(arguments, right):
    assert is_right([{"name": "f", "arguments": arguments}], ROW, TRUTH) == right


@pytest.mark.parametrize("names", ["", "g", "ff"])
def test_it_takes_one_call_of_the_right_name(names):
    assert not is_right([{"name": name, "arguments": {"a": "New York"}} for name in names], ROW, TRUTH)
