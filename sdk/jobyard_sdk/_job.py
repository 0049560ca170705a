from abc import ABC, abstractmethod
from collections.abc import Awaitable

from jobyard_sdk._context import Context


class BaseJob(ABC):
    """Subclass this and write `run`. Any of the three methods may be `async def`.

    A nested pydantic model named `Settings` checks the job's settings and becomes `ctx.settings`.
    """

    def setup(self) -> Awaitable[None] | None:
        """Called once per worker, before this job's first run there."""
        return None

    @abstractmethod
    def run(self, ctx: Context) -> object:
        """Returns a `Result`. `False` is `critical`; anything else is `ok`, and is stored as the value."""

    def teardown(self) -> Awaitable[None] | None:
        """Called when a worker in which `setup` succeeded is retired."""
        return None
