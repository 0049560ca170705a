"""What a jobyard plugin is written with."""

from jobyard_sdk._context import Context
from jobyard_sdk._job import BaseJob
from jobyard_sdk._result import Result

__all__ = ["BaseJob", "Context", "Result"]
