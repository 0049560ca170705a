"""The grid of executions by steps."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jobyard.model.execution import StepState
from jobyard.operations.pipelines.views import ExecutionView
from jobyard.web.console.graph import short_names
from jobyard.web.console.steps import step_status

PAGE_SIZE = 30


class Cell(NamedTuple):
    status: str
    url: str


class Row(NamedTuple):
    job: str
    label: str
    cells: list[Cell | None]  # None where the execution does not hold the step

    @property
    def has_failed(self) -> bool:
        return any(cell and cell.status == StepState.FAILED for cell in self.cells)


class Grid(NamedTuple):
    executions: Sequence[ExecutionView]
    rows: list[Row]
    statuses: list[str]  # those that its cells have


def build_grid(executions: Sequence[ExecutionView], jobs: Iterable[str] = ()) -> Grid:
    """A row for each of `jobs`, and for any other step that an execution has."""
    columns = [
        {
            step.job: Cell(
                step_status(step),
                f"/runs/{step.run}" if step.run else f"/executions/{execution.id}#step-{step.job}",
            )
            for step in execution.steps
        }
        for execution in executions
    ]
    labels = short_names(dict.fromkeys([*jobs, *(job for column in columns for job in column)]))
    rows = [Row(job, label, [column.get(job) for column in columns]) for job, label in labels.items()]
    return Grid(executions, rows, sorted({cell.status for column in columns for cell in column.values()}))
