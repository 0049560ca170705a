import asyncio
from collections.abc import Awaitable


class Awaiter:
    """Awaits `async def` methods, all on one loop, so that clients made in `setup` keep working."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._kept: set[asyncio.Task[object]] = set()

    def finish(self, returned: object, *, keep_tasks: bool = False) -> object:
        """Cancels leftover tasks, so that their `finally` runs, unless `keep_tasks` is set."""
        if returned is None or not isinstance(returned, Awaitable):
            return returned
        loop = self._loop = self._loop or asyncio.new_event_loop()
        try:
            value = loop.run_until_complete(returned)
            if keep_tasks:
                self._kept = asyncio.all_tasks(loop)
            return value
        finally:
            if left := asyncio.all_tasks(loop) - self._kept:
                for task in left:
                    task.cancel()
                loop.run_until_complete(asyncio.wait(left))

    def close(self) -> None:
        if self._loop:
            self._kept = set()
            self.finish(self._loop.shutdown_asyncgens())
            self._loop.close()
