"""Default headers for responses."""

from starlette.datastructures import MutableHeaders
from starlette.types import Message, Send


def with_headers(send: Send, defaults: dict[str, str]) -> Send:
    async def wrapped(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            for name, value in defaults.items():
                headers.setdefault(name, value)
        await send(message)

    return wrapped
