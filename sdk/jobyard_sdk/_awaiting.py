import asyncio
from collections.abc import Awaitable


class Awaiter:
    """Awaits `async def` methods, all on one loop, so that clients made in `setup` keep working."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._kept: set[asyncio.Task[object]] = set()

    @property
    def has_tasks(self) -> bool:
        return bool(self._kept)

    def open(self) -> asyncio.AbstractEventLoop:
        self._loop = self._loop or asyncio.new_event_loop()
        return self._loop

    def loop_settings(self) -> object:
        """What a run can change about the loop. Kept tasks have timers of their own, so then none count."""
        if (loop := self._loop) is None:
            return None
        timers = [] if self._kept else [t for t in getattr(loop, "_scheduled", ()) if not t.cancelled()]
        executor = getattr(loop, "_executor_shutdown_called", None)
        return (
            loop.is_closed(),
            loop.get_debug(),
            loop.get_exception_handler(),
            loop.get_task_factory(),
            timers,
            executor,
        )

    def finish(self, returned: object, *, keep_tasks: bool = False) -> object:
        """Cancels leftover tasks, so that their `finally` runs, unless `keep_tasks` is set."""
        if returned is None or not isinstance(returned, Awaitable):
            return returned
        loop = self.open()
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
