"""What a jobyard plugin is written with."""

from jobyard_sdk._context import Context
from jobyard_sdk._job import BaseJob
from jobyard_sdk._result import Result
from jobyard_sdk._upstream import Upstream

__all__ = ["BaseJob", "Context", "Result", "Upstream"]
