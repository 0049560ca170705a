"""Turns a job's result and state into the message that the host stores."""

import json
from typing import Any

from jobyard_runner.protocol import MAX_MESSAGE_LENGTH, ResultMessage, Task
from jobyard_sdk import Result
from jobyard_sdk._json_data import encode
from jobyard_sdk._stored_result import stored_parts


def build_result_message(
    result: Result, failure: BaseException | None, state: Any, task: Task, limit: int
) -> ResultMessage:
    result, value, new_state = stored_parts(result, state, task.state, limit)
    if new_state == task.state or (new_state and _canonical(new_state) == _canonical(task.state)):
        new_state = None
    raised = type(failure).__mro__[:-1] if failure is not None and result.status == "exception" else ()
    # One character too many tells the host that the text is cut, perhaps in the middle of a secret.
    return ResultMessage(
        status=result.status,
        message=result.message[: MAX_MESSAGE_LENGTH + 1],
        detail=result.detail[: limit + 1],
        code=result.code,
        value=value,
        metrics=encode(result.metrics) if result.metrics else None,
        state=new_state,
        exception_types=[f"{base.__module__}.{base.__name__}" for base in raised],
    )


def _canonical(text: str) -> str:
    return json.dumps(json.loads(text))
