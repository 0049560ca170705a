from typing import Annotated

import pytest
from pydantic import BaseModel, Field, SecretBytes, SecretStr, StringConstraints

from jobyard.model.errors import Refused
from jobyard.model.hidden_passwords import hide, unhide
from jobyard.model.password_schemas import hide_defaults
from jobyard.model.secret_refs import ENCRYPTED


class Login(BaseModel):
    host: str = "a"
    password: SecretStr | None = None
    fallback: "Login | None" = None


class Settings(BaseModel):
    plain: str = "shown"
    text: SecretStr = Field("the default", examples=["an example"])
    data: SecretBytes | None = None
    pin: int = Field(0, json_schema_extra={"writeOnly": True})
    headers: dict[str, list[str]] = Field({}, json_schema_extra={"writeOnly": True})
    login: Login | SecretStr = {"host": "b", "password": "a nested default"}
    logins: list[Login] = []
    tokens: list[SecretStr] = []
    by_name: dict[str, SecretStr] = {}
    by_pattern: dict[Annotated[str, StringConstraints(pattern="^a")], SecretStr] = {}
    pair: tuple[str, SecretStr] | None = None


SCHEMA = hide_defaults(Settings.model_json_schema())
A, B = {ENCRYPTED: "a"}, {ENCRYPTED: "b"}


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [
        ("plain", "x", "x"),
        ("unknown", "x", "x"),
        ("text", "x", "***"),
        ("text", "", ""),
        ("text", {"secret": "name"}, {"secret": "name"}),
        ("data", "x", "***"),
        ("pin", 1234, "***"),
        ("headers", {"a": ["x"]}, {"a": ["***"]}),
        ("login", "x", "***"),
        (
            "login",
            {"host": "x", "fallback": {"password": "x"}},
            {"host": "x", "fallback": {"password": "***"}},
        ),
        ("logins", [{"password": "x"}, {"password": None}], [{"password": "***"}, {"password": None}]),
        ("tokens", ["x", {"secret": "name"}], ["***", {"secret": "name"}]),
        ("by_name", {"a": "x"}, {"a": "***"}),
        ("by_pattern", {"a": "x"}, {"a": "***"}),
        ("pair", ["x", "x"], ["x", "***"]),
    ],
)
def test_a_password_is_found_wherever_the_schema_has_it(name, value, shown):
    assert hide({name: value}, [SCHEMA]) == {name: shown}


def test_defaults_and_examples_are_hidden():
    fields = SCHEMA["properties"]
    assert [fields[name]["default"] for name in ("plain", "text")] == ["shown", "***"]
    assert fields["text"]["examples"] == ["***"]
    assert fields["login"]["default"] == {"host": "b", "password": "***"}


@pytest.mark.parametrize(
    "node", [{"$ref": "#/properties/a"}, {"anyOf": 1, "items": 2, "properties": 3}, True]
)
def test_a_malformed_schema_finds_nothing(node):
    settings = {"a": [{"b": "x"}]}
    assert hide(settings, [{"properties": {"a": node}}]) == settings


def login(host, password="***"):
    return {"host": host, "password": password}


STORED = {"text": A, "tokens": [A, B], "logins": [login("a", A), login("b", B)]}


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (hide(STORED), {}),
        ({"login": login("b")}, {}),
        ({"plain": "***", "text": None}, {"plain": "***", "text": None}),
        ({"tokens": ["new", "***"]}, {"tokens": ["new", B]}),
        ({"tokens": ["***", "***", "new"]}, {"tokens": [A, B, "new"]}),
        ({"logins": [login("b")]}, {"logins": [login("b", B)]}),
        ({"logins": [login("b"), login("a")]}, {"logins": [login("b", B), login("a", A)]}),
        ({"logins": [login("c"), login("b")]}, {"logins": [login("c", A), login("b", B)]}),
    ],
)
def test_the_mask_keeps_the_stored_password(given, kept):
    assert unhide(given, STORED, SCHEMA) == kept


@pytest.mark.parametrize(
    "given", [{"data": "***"}, {"tokens": ["***"]}, {"logins": [login("b"), login("c")]}, {"plain": A}]
)
def test_a_mask_with_no_certain_password_and_a_ciphertext_are_refused(given):
    with pytest.raises(Refused, match="type the password"):
        unhide(given, STORED, SCHEMA)
