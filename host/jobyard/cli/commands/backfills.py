"""`jobyard backfill` and `backfills`."""

from contextlib import closing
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
from jobyard.cli.commands.pipelines import EXECUTION_HEADERS, execution_row
from jobyard.cli.formatting import coloured, describe_counts, due_time
from jobyard.cli.output import note, print_json, print_table, say
from jobyard.cli.waiting import ProgressBar, poll, remark_if_interrupted
from jobyard.model.units import format_count


@connected
def backfill(
    client: Client,
    job: JobArgument,
    first: Annotated[
        str, typer.Option("--from", metavar="DATE", help="A date like 2027-01-31, or a time, in its zone.")
    ],
    last: Annotated[str, typer.Option("--to", metavar="DATE", help="The last, which is included.")],
    parallel: Annotated[int, typer.Option(min=1, metavar="N", help="How many executions run at once.")] = 1,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the due times.")] = False,
    wait: Annotated[
        bool, typer.Option("--wait", help="Show progress, and exit 1 unless all are ok.")
    ] = False,
) -> None:
    """Run a job, and all that it sets off, for each of its past due times in a range."""
    body = {"from": first, "to": last, "parallel": parallel, "dry_run": dry_run}
    view = client.post(f"/jobs/{segment(job)}/backfills", body)
    span = f"{format_count(view['total'], 'due time')}, {_range_of(view)}"
    if view["ends_now"]:
        note("--to reaches into the future, so the backfill ends now. Later times are left to the schedule.")
    if dry_run:
        show_done(view, "\n".join(due_time(time, view["timezone"]) for time in view["times"]))
        note(f"{view['job']} would run for {span}. Nothing was started.")
        return
    text = f"Backfill {view['id']} of {view['job']} has begun: {span}."
    if wait:
        note(text)
        _report(client, _wait(client, view["id"]) | {"times": view["times"]})
    else:
        show_done(view, f"{text} Follow it with: jobyard backfills {view['job']}")


def _wait(client: Client, number: int) -> Json:
    bar, reported = ProgressBar(), 0
    with remark_if_interrupted(f"jobyard cancel --backfill {number}"), closing(bar):
        for view in poll(client, f"/backfills/{number}"):
            counts = view["counts"]
            done = sum(count for status, count in counts.items() if status not in ("running", "waiting"))
            bar.show(done, view["total"], describe_counts(counts))
            if done != reported and not bar.is_shown:
                note(f"{done:,}/{view['total']:,}: {describe_counts(counts)}")
                reported = done
    return view


def _report(client: Client, view: Json) -> None:
    text = f"Backfill {view['id']} of {view['job']}: {view['status']} ({_outcome_of(view)})"
    if as_json.get():
        print_json(view)
    else:
        say(*coloured(view["status"], text))
    if view["status"] == "ok":
        return
    executions = client.page("/executions", backfill=view["id"], runs=False)["items"]
    if wrong := [each for each in reversed(executions) if each["status"] != "ok"]:
        if as_json.get():
            note("Not ok: " + ", ".join(due_time(each["scheduled_for"], each["timezone"]) for each in wrong))
        else:
            print_table(EXECUTION_HEADERS, map(execution_row, wrong))
        note(f"See why with: jobyard execution {wrong[0]['id']}")
    raise typer.Exit(1)


@connected
def backfills(client: Client, job: AnyJob = None, limit: LimitOption = 20) -> None:
    """List backfills, the newest first."""
    page = client.page("/backfills", limit, job=job)
    if job and not page["items"]:
        client.get(f"/jobs/{segment(job)}")  # a misspelt name must not pass for a job with no backfills
    show_list(page, ["ID", "JOB", "STATUS", "BY", "DUE", "EXECUTIONS"], _row, empty="No backfills yet.")


def _row(view: Json) -> list[object]:
    cells = coloured(view["status"]), view["created_by"], _range_of(view), _outcome_of(view)
    return [view["id"], view["job"], *cells]


def _range_of(view: Json) -> str:
    return " to ".join(dict.fromkeys(due_time(view[end], view["timezone"]) for end in ("first", "last")))


def _outcome_of(view: Json) -> str:
    text = describe_counts(view["counts"])
    return f"{text}; the rest did not run: {view['cancelled']}" if view["cancelled"] else text
