"""`jobyard executions`, `execution` and `graph`."""

import json
from typing import Annotated

import typer

from jobyard.cli.client.api import Client, Json, segment
from jobyard.cli.client.connected import (
    AnyJob,
    JobArgument,
    LimitOption,
    as_json,
    connected,
    show_done,
    show_list,
)
from jobyard.cli.formatting import coloured, due_time, run_duration, time_cell
from jobyard.cli.options import WrongUsage
from jobyard.cli.output import note, print_json, print_table, say
from jobyard.cli.pipeline_graph import as_mermaid, as_tree
from jobyard.cli.steps import rerun_hints, state_of, step_message, summarise, title_of
from jobyard.model.units import clip

EXECUTION_HEADERS = ["ID", "JOB", "DUE", "STATUS", "TOOK", "STEPS"]


@connected
def executions(
    client: Client,
    job: AnyJob = None,
    backfill: Annotated[str | None, typer.Option(metavar="ID", help="Only those of this backfill.")] = None,
    limit: LimitOption = 20,
) -> None:
    """List executions with their steps, the newest first."""
    if job and backfill:
        raise WrongUsage("give either JOB or --backfill, not both")
    page = client.page("/executions", limit, job=job, backfill=backfill, runs=as_json.get())
    if not page["items"] and (job or backfill):  # a misspelt name must not pass for one with no executions
        client.get(f"/backfills/{segment(backfill)}" if backfill else f"/jobs/{segment(job or '')}")
    show_list(page, EXECUTION_HEADERS, execution_row, empty="No executions yet.")


def execution_row(view: Json) -> list[object]:
    cells = [view["job"], due_time(view["scheduled_for"], view["timezone"]), coloured(view["status"])]
    return [view["id"], *cells, run_duration(view), summarise(view)]


@connected
def execution(
    client: Client,
    number: Annotated[str, typer.Argument(metavar="ID", help='Its number, from "jobyard executions".')],
) -> None:
    """Show an execution, with every step."""
    view = client.get(f"/executions/{segment(number)}")
    if as_json.get():
        print_json(view)
        return
    trigger = f"backfill {view['backfill']}" if view["backfill"] else view["trigger"]
    say(*coloured(view["status"], f"{title_of(view)} ({trigger}): {view['status']}"))
    if view["payload"] is not None:
        say(f"Payload: {clip(json.dumps(view['payload'], ensure_ascii=False))}")
    runs = {run["id"]: run for run in view["runs"]}
    rows = (_step_row(step, runs.get(step["run"])) for step in view["steps"])
    print_table(["STEP", "STATE", "RUN", "STARTED", "TOOK", "MESSAGE"], rows)
    for hint in rerun_hints(view):
        note(hint)


def _step_row(step: Json, run: Json | None) -> list[object]:
    times = time_cell(step["started_at"]), run_duration(step)
    return [step["job"], coloured(state_of(step)), step["run"], *times, step_message(step, run)]


@connected
def graph(
    client: Client,
    job: JobArgument,
    mermaid: Annotated[bool, typer.Option("--mermaid", help="As a Mermaid flowchart.")] = False,
) -> None:
    """Draw the pipeline that a job is part of."""
    if mermaid and as_json.get():
        raise WrongUsage("give either --mermaid or --json, not both")
    view = client.get(f"/jobs/{segment(job)}/pipeline")
    show_done(view, (as_mermaid if mermaid else as_tree)(view["jobs"]))
