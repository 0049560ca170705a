"""The fields of a form, and what was typed into them."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, Any
from urllib.parse import parse_qsl

from fastapi import Depends, Request
from starlette.datastructures import ImmutableMultiDict

from jobyard.model.errors import Refused
from jobyard.model.secret_refs import secret_name
from jobyard.model.toml_values import read_table, read_value, write_table, write_value
from jobyard.schedules import parse_schedule_text

_MAX_FIELDS = 5000


class FieldKind(StrEnum):
    TEXT = "text"  # as typed, or a reference to a secret
    PROSE = "prose"  # the same, on several lines
    PASSWORD = "password"
    SWITCH = "switch"
    VALUE = "value"  # TOML or JSON; anything else without brackets is text
    LIST = "list"  # the same, or words with commas between them
    TABLE = "table"  # lines of key = value
    SCHEDULE = "schedule"  # one on each line


@dataclass(frozen=True)
class Field:
    """`name` is the dotted path that errors about the field have."""

    name: str
    label: str
    help: str = ""
    kind: FieldKind = FieldKind.TEXT
    value: Any = None
    choices: Sequence[Any] = ()  # None among them stands for "not set"
    placeholder: str = ""
    required: bool = False
    source: str = ""  # which layer a job's key comes from
    inherited: Collection[str] = ()  # table entries that can be replaced but not removed
    autocomplete: str = "off"

    @property
    def text(self) -> str:
        return self.write(self.value)

    def write(self, value: Any) -> str:
        if value is None:
            return ""
        if self.kind == FieldKind.TABLE:
            return write_table(value)
        if self.kind == FieldKind.SCHEDULE:
            return "\n".join(map(_one_line, value if isinstance(value, list) else [value]))
        plain = ", ".join(map(str, value)) if isinstance(value, list) else value
        with suppress(Refused):
            if isinstance(plain, str) and self.read(plain) in (value, [value]):
                return plain
        return write_value(value)

    def read(self, text: str) -> Any:
        try:
            return _READERS[self.kind](text)
        except Refused as error:
            raise Refused(f"{self.label}: {error}", path=(self.name,)) from None


@dataclass(frozen=True)
class Section:
    title: str
    fields: Sequence[Field]
    help: str = ""
    folded: bool = False


@dataclass(frozen=True)
class Form:
    title: str
    action: str
    submit: str
    sections: Sequence[Section]
    back: str = ""
    intro: str = ""
    hidden: dict[str, str] = field(default_factory=dict)
    username: str = ""  # tells a password manager whose password this is


def _one_line(value: Any) -> str:
    return " ".join(value.split()) if isinstance(value, str) else write_value(value)


def _text(text: str) -> Any:
    with suppress(Refused):
        if text.lstrip().startswith("{") and secret_name(reference := read_value(text)):
            return reference
    return text


def _value(text: str) -> Any:
    try:
        return read_value(text)
    except Refused:
        if text.lstrip().startswith(("{", "[")):
            raise
        return text.strip()


def _list(text: str) -> Any:
    if text.lstrip().startswith(("{", "[")):
        return read_value(text)
    return [word.strip() for word in text.split(",") if word.strip()]


def _schedules(text: str) -> Any:
    lines = [line for line in text.split("\n") if line.strip()]
    if len(lines) < 2 or lines[0].lstrip().startswith("[") or lines[-1].strip() == "}":
        return parse_schedule_text(text)
    return [parse_schedule_text(line) for line in lines]


_READERS: dict[FieldKind, Callable[[str], Any]] = {
    FieldKind.TEXT: _text,
    FieldKind.PROSE: _text,
    FieldKind.PASSWORD: _text,
    FieldKind.SWITCH: bool,
    FieldKind.VALUE: _value,
    FieldKind.LIST: _list,
    FieldKind.TABLE: read_table,
    FieldKind.SCHEDULE: _schedules,
}


class FormData(ImmutableMultiDict[str, str]):
    """A form as it was sent."""

    def text(self, name: str) -> str:
        return self.get(name, "")

    def optional(self, name: str) -> str | None:
        return self.text(name).strip() or None

    def before(self, field: Field) -> str:
        """What the field held when the page was opened."""
        return self.text(f"was:{field.name}")

    def has_changed(self, field: Field) -> bool:
        return field.name in self and self[field.name] != self.before(field)

    def value(self, field: Field) -> Any:
        """`None` if it is blank."""
        text = self.text(field.name)
        return field.read(text) if text.strip() else None


@contextmanager
def errors_on_field(name: str) -> Iterator[None]:
    """Points refusals that have no path at this field."""
    try:
        yield
    except Refused as error:
        error.path = error.path or (name,)
        raise


async def _read_form(request: Request) -> FormData:
    body = (await request.body()).decode(errors="replace")
    if ctx := getattr(request.state, "context", None):
        await ctx.reauthenticate()
    try:
        pairs = parse_qsl(body, keep_blank_values=True, max_num_fields=_MAX_FIELDS)
    except ValueError:
        raise Refused(f"the form has over {_MAX_FIELDS:,} fields; send fewer") from None
    return FormData([(name, text.replace("\r\n", "\n")) for name, text in pairs])


FormDep = Annotated[FormData, Depends(_read_form)]
