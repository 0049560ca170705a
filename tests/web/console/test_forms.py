from typing import Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from jobyard.model.errors import Refused
from jobyard.web.console.forms import Field, FieldKind, FormData
from jobyard.web.console.job_fields import changed_keys, job_sections

VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=8),
    lambda inner: (
        st.lists(inner | st.none(), max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3)
    ),
    max_leaves=6,
)


class Settings(BaseModel):
    code: str = "1"
    count: int = 1
    loud: bool = False
    colour: Literal["red", "blue"] | None = None
    names: list[str] = []
    headers: dict[str, str] = {}


SCHEMA = Settings.model_json_schema()


def changes(typed, keys=None, sources=None, schema=SCHEMA):
    sections = job_sections(keys or {}, sources or {}, schema)
    shown = {field.name: field.text for section in sections for field in section.fields}
    return changed_keys(
        sections, FormData({f"was:{name}": text for name, text in shown.items()} | shown | typed)
    )


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(VALUES)
def test_what_a_field_shows_reads_back_the_same(value):
    field, table = Field("x", "x", kind=FieldKind.VALUE), Field("x", "x", kind=FieldKind.TABLE)
    assert field.read(field.write(value)) == value
    assert table.read(table.write({"a key": value})) == {"a key": value}


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("code", "007", "007"),
        ("code", '{ secret = "pin" }', {"secret": "pin"}),
        ("count", " 12 ", 12),
        ("loud", "true", True),
        ("colour", "red", "red"),
        ("names", "a, b c,", ["a", "b c"]),
        ("names", '["a,b"]', ["a,b"]),
        ("headers", '{ Accept = "x" }', {"Accept": "x"}),
        ("headers", '{"Accept": "x"}', {"Accept": "x"}),
    ],
)
def test_a_setting_is_read_as_its_schema_says(name, text, value):
    assert changes({f"settings.{name}": text}) == {"settings": {name: value}}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (" @daily \n", "@daily"),
        ('@daily\n\n{ at = "08:00" }', ["@daily", {"at": "08:00"}]),
        ('[\n"@daily",\n"@hourly",\n]', ["@daily", "@hourly"]),
    ],
)
def test_schedules_are_one_to_a_line(text, value):
    assert changes({"schedule": text}) == {"schedule": value}


def test_only_what_was_changed_is_sent():
    keys = {"schedule": ["@daily", {"at": "08:00"}], "timeout": "1m", "env": {"A": "1", "B": "2"}}
    assert changes({}, keys) == {}
    assert changes({"env": 'A = "1"\nC = "3"'}, keys) == {"env": {"B": None, "C": "3"}}
    assert changes({"undo:timeout": "on"}, keys) == {"timeout": None}


def test_clearing_what_the_manifest_sets_takes_effect_or_is_refused():
    keys = {"schedule": "@daily", "timeout": "1m", "settings": {"a": 1}}
    sources = dict.fromkeys(["schedule", "timeout", "settings.a"], "manifest")
    assert changes({"schedule": ""}, keys, sources) == {"schedule": []}
    for name in ("timeout", "settings"):
        with pytest.raises(Refused, match="set in the manifest") as refusal:
            changes({name: ""}, keys, sources, schema=None)
        assert refusal.value.path == (name,)


def test_a_mistake_names_its_field():
    with pytest.raises(Refused, match="not valid TOML") as refusal:
        changes({"retry": "{ times = "})
    assert refusal.value.path == ("retry",)
