"""`jobyard dev --pipeline`: a job and all that it sets off."""

import json
import time
from collections.abc import Sequence

from jobyard.cli.dev.placeholder_jobs import AUTHOR
from jobyard.cli.dev.project import DevProject
from jobyard.cli.dev.run_inputs import GivenInputs
from jobyard.cli.dev.run_once import load_job
from jobyard.cli.dev.run_printer import printing_runs
from jobyard.cli.output import print_table, say
from jobyard.model.errors import Refused
from jobyard.model.execution import ExecutionStatus, StepState
from jobyard.operations.jobs.job_editing import edit_job
from jobyard.operations.pipelines.execution_reading import get_execution
from jobyard.operations.pipelines.views import ExecutionView
from jobyard.operations.plugins.commands import Action, CommandRequest, run_command
from jobyard.operations.runs.run_control import run_now
from jobyard.queue.pipelines.graph import PipelineGraph

_POLL_INTERVAL = 0.1


def run_pipeline(
    project: DevProject, names: Sequence[str], settings: dict[str, str], given: GivenInputs
) -> bool:
    """Runs an execution for each name, in turn, until one fails. `settings` are those of the first."""
    first = load_job(project, names[0], settings)
    jobs = [first.id, *(project.find_job(first.plugin, name) for name in names[1:])]
    with project.host.services.store.read() as tx:
        graph = PipelineGraph.read(tx)
        below = {step: needs for job in jobs for step, needs in list(graph.steps(job, False).items())[1:]}
        for job in jobs:
            for upstream in graph.needs(job).for_each:
                raise Refused(
                    f"{job} runs for each item of {upstream}; name that job, or use --once and --item"
                )
    _start_only(project, first.plugin, set(below))
    states: dict[str, StepState] = {}  # a join that lacks a result in one execution may run in the next
    for job in jobs:
        execution = _execute(project, job, given)
        _show(execution)
        if execution.status not in (ExecutionStatus.OK, ExecutionStatus.SKIPPED):
            return False
        states |= {step.job: step.state for step in execution.steps}
    for step, needs in below.items():
        if step not in states:
            lacking = ", ".join(job for job in needs.upstreams if job not in states)
            fix = f", as it also needs {lacking}; give each first job a --pipeline" if lacking else ""
            say(f"{step} did not run{fix}", "yellow")
    return StepState.SKIPPED not in states.values()


def _start_only(project: DevProject, plugin: str, steps: set[str]) -> None:
    """The other jobs stay stopped, and these lose their schedules, so that nothing else runs."""
    services, jobs = project.host.services, project.host.jobs(plugin)
    project.host.add_labels(jobs)
    for job in jobs:
        if job.id in steps and job.enabled:
            if job.schedule:
                edit_job(services, AUTHOR, job.id, {"schedule": []})
            if warning := project.missing_secrets(job):
                say(warning, "yellow")
            run_command(services, AUTHOR, CommandRequest(Action.START, [job.id]))


def _execute(project: DevProject, job: str, given: GivenInputs) -> ExecutionView:
    services, payload = project.host.services, json.loads(given.payload or "null")
    with printing_runs(project):
        run = run_now(services, AUTHOR, job, scheduled_for=given.scheduled_for, payload=payload)
        while True:
            execution = get_execution(services, AUTHOR, run.execution, with_runs=False)
            if execution.status is not ExecutionStatus.RUNNING:
                return execution
            time.sleep(_POLL_INTERVAL)


def _show(execution: ExecutionView) -> None:
    colour = "green" if execution.status is ExecutionStatus.OK else "red"
    say(f"\nThe execution of {execution.job} ended: {execution.status}", colour, bold=True)
    rows = []
    for step in execution.steps:
        counts = ", ".join(f"{count:,} {status}" for status, count in step.counts.items())
        rows.append(
            [
                step.job,
                step.state.replace("_", " "),
                counts if sum(step.counts.values()) > 1 else step.message,
            ]
        )
    print_table(None, rows, indent="  ")
