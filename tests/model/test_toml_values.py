import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobyard.model.errors import Refused
from jobyard.model.toml_values import read_table, read_value, write_table, write_value

_TEXT = st.text(max_size=8) | st.text("\"'\\.a\x7f\u202e", max_size=8)
_VALUES = st.recursive(
    _TEXT | st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_TEXT, inner, max_size=3),
    max_leaves=5,
)


@settings(derandomize=True, deadline=None, database=None)
@given(_TEXT, _VALUES)
def test_what_is_written_reads_back_the_same(key, value):
    assert read_value(write_value(value)) == value
    assert read_table(write_table({key: value})) == {key: value}


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ({"a b": [1, True], "c": {}}, '{ "a b" = [1, true], c = {} }'),
        ({"a": None}, '{"a": null}'),
        ("C:\\logs", "'C:\\logs'"),
        ("é\n\u202e", '"é\\n\\U0000202e"'),
    ],
)
def test_a_value_is_written_on_one_printable_line(value, text):
    assert write_value(value) == text


@pytest.mark.parametrize("text", ["", "[1", "1\nother = 2", "[" * 9999])
def test_anything_but_one_value_is_refused(text):
    with pytest.raises(Refused):
        read_value(text)


def test_importing_it_loads_no_slow_library():
    code = "import sys, jobyard.model.toml_values; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"bs4", "pydantic"}.isdisjoint(imported)
