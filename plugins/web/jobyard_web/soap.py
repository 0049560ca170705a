"""Calling a SOAP operation by its WSDL."""

# Most of zeep has no annotations.
# mypy: allow-untyped-calls

import base64
import os
from typing import Any

import zeep
from lxml import etree
from pydantic import TypeAdapter
from zeep.exceptions import Error, Fault, TransportError
from zeep.helpers import serialize_object

from jobyard_web.session import Session, public_form
from jobyard_web.settings import CallSettings
from jobyard_web.trouble import Code, Trouble


def call_operation(session: Session, settings: CallSettings) -> tuple[str, Any]:
    """A message and the answer."""
    client, service = _open(session, settings)
    name = str(settings.operation or settings.method)
    operations = dict(service)
    if name not in operations:
        raise Trouble(f"there is no operation {name}; there are: {', '.join(operations)}", Code.WRONG_CALL)
    try:
        arguments = _with_booleans(service._binding.get(name), settings.arguments)
        client.create_message(service, name, **arguments)
    except (Error, TypeError, ValueError, AttributeError) as error:
        raise Trouble(f"the arguments do not fit {name}: {error}", Code.WRONG_CALL) from None
    try:
        answer = operations[name](**arguments)
    except Fault as fault:
        detail = "" if fault.detail is None else str(_plain(fault.detail))
        raise Trouble(f"{name} failed: {fault.message}", Code.FAULT, detail) from None
    except TransportError as error:
        code = error.status_code if error.status_code >= 300 else Code.UNREADABLE
        message = f"{name} was answered with status {error.status_code} and no SOAP message"
        raise Trouble(message, code, (error.content or b"").decode(errors="replace")) from None
    except Error as error:
        raise Trouble(f"cannot read the answer to {name}: {error}", Code.UNREADABLE) from None
    return f"{name} answered", _plain(serialize_object(answer, dict))


def _open(session: Session, settings: CallSettings) -> tuple[Any, Any]:
    wsdl = os.path.expanduser(str(settings.wsdl))
    try:
        client = zeep.Client(wsdl, transport=zeep.Transport(session=session))
        service = client.service
    except (Error, OSError, ValueError) as error:
        raise Trouble(f"cannot use {public_form(wsdl)} as a WSDL: {error}", Code.WSDL) from None
    return client, client.create_service(service._binding.name, settings.url) if settings.url else service


def _with_booleans(operation: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """zeep would send the text "False" as true."""
    elements = getattr(operation.input.body and operation.input.body.type, "elements", [])
    flags = {
        name for name, element in elements if isinstance(getattr(element, "type", None), zeep.xsd.Boolean)
    }
    return {
        name: TypeAdapter(bool).validate_python(value) if name in flags and isinstance(value, str) else value
        for name, value in arguments.items()
    }


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, dict):
        return {name: _plain(part) for name, part in value.items()}
    if isinstance(value, list):
        return [_plain(part) for part in value]
    if etree.iselement(value):
        return etree.tostring(value, encoding="unicode")
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value if isinstance(value, str | int | float | None) else str(value)
