"""Who is at the other end of a request."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Concatenate, ParamSpec, TypeVar

from anyio import to_thread
from fastapi import Depends, Request

from jobyard.access.caller import Caller
from jobyard.model.accounts import TokenKind
from jobyard.operations.accounts.tokens import identify
from jobyard.operations.services import Services
from jobyard.store import Topic

P = ParamSpec("P")
T = TypeVar("T")

_LOOK_EVERY = 1.0


@dataclass
class RequestContext:
    services: Services
    caller: Caller
    token: str = field(repr=False)
    kind: TokenKind
    closing: threading.Event

    async def do(
        self, operation: Callable[Concatenate[Services, Caller, P], T], *args: P.args, **kw: P.kwargs
    ) -> T:
        return await to_thread.run_sync(lambda: operation(self.services, self.caller, *args, **kw))

    async def confirm(self) -> None:
        """Reads the caller's rights again. Call it after any wait whose length is the client's choice."""
        self.caller = await to_thread.run_sync(identify, self.services, self.token, self.kind)

    async def changes(self, *topics: Topic, at_most_every: float = 0.02) -> AsyncGenerator[None, None]:
        """Yields now, and then whenever there may be news, until the host stops.

        The caller's rights are read again each time, so a stream ends when its token is revoked.
        """
        loop, news = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            if not news.is_set():
                with suppress(RuntimeError):  # the server has stopped
                    loop.call_soon_threadsafe(news.set)

        with self.services.store.pubsub.subscribe(wake, *topics, Topic.CHANGES):
            while not self.closing.is_set():
                news.clear()
                yield
                await asyncio.sleep(at_most_every)
                with suppress(TimeoutError):
                    await asyncio.wait_for(news.wait(), _LOOK_EVERY)
                await self.confirm()


async def _visit(request: Request) -> RequestContext:
    visit: RequestContext = request.state.visit
    return visit


Visitor = Annotated[RequestContext, Depends(_visit)]
