"""`jobyard runs`, `stats` and `audit`."""

import csv
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from jobyard.cli.client.api import Client, Json, segment
from jobyard.cli.client.connected import AnyJob, LimitOption, as_json, connected, show_list
from jobyard.cli.formatting import attempt_and_shard, coloured, run_duration, time_cell
from jobyard.cli.options import WrongUsage
from jobyard.cli.output import print_json
from jobyard.model.run_status import FAILURES, Status
from jobyard.model.units import clip, format_percent, format_size
from jobyard_sdk.units import Duration

_METRICS = ("duration_seconds", "lateness_seconds", "cpu_seconds", "peak_memory")
_POINTS = ("p50", "p95", "max")


@connected
def runs(
    client: Client,
    job: AnyJob = None,
    failed: Annotated[bool, typer.Option("--failed", help="Only failures.")] = False,
    statuses: Annotated[
        list[str] | None,
        typer.Option("--status", metavar="STATUS", help="Only with this status. Repeatable."),
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Only those of the last 12h, say.")
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            "--limit", "-n", min=1, metavar="N", help="At most this many. By default 20; with --since, 1000."
        ),
    ] = None,
) -> None:
    """List runs, the newest first."""
    wanted = (statuses or []) + ["failed"] * failed
    page = client.page("/runs", limit or (1000 if since else 20), job=job, status=wanted, since=since)
    if job and not page["items"] and not client.get("/runs", job=job, limit=1)["items"]:
        client.get(f"/jobs/{segment(job)}")  # a misspelt name must not pass for a job with no failures
    columns = {"RUN": True, "JOB": not job, "HOST": len({run["host"] for run in page["items"]} - {None}) > 1}
    headers = [name for name, shown in columns.items() if shown]
    headers += ["STATUS", "STARTED", "TOOK", "DUE", "MESSAGE"]
    show_list(page, headers, lambda run: [*map(_run_cells(run).get, headers)], empty="No such runs.")


def _run_cells(run: Json) -> dict[str, object]:
    notes = ["former job"] * run["former_job"] + attempt_and_shard(run)
    if run["status"] == Status.RUNNING and run["progress"]:
        notes.append(f"{run['progress']:.0%}")
    return {
        "RUN": run["id"],
        "JOB": run["job"],
        "HOST": run["host"],
        "STATUS": coloured(run["status"]),
        "STARTED": time_cell(run["started_at"] or run["finished_at"]),
        "TOOK": run_duration(run),
        "DUE": time_cell(run["scheduled_for"]),
        "MESSAGE": (f"({', '.join(notes)}) " if notes else "") + clip(run["message"]),
    }


@connected
def stats(
    client: Client,
    job: AnyJob = None,
    latest: Annotated[
        int | None,
        typer.Option("--runs", min=1, metavar="N", help="How many of each job's latest runs count."),
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Every figure, for a spreadsheet.")] = False,
) -> None:
    """Show success rates, durations, lateness, CPU and memory."""
    if as_csv and as_json.get():
        raise WrongUsage("give either --csv or --json, not both")
    if job is None:
        answer = page = client.page("/stats", runs=latest)
    else:
        answer = client.get(f"/jobs/{segment(job)}/stats", runs=latest)
        page = {"items": [answer], "next": None}
    if as_json.get():
        print_json(answer)
    elif as_csv:
        write_csv(page["items"])
    else:
        headers = ["JOB", "RUNS", "FAILED", "SUCCESS", "P50", "P95", "LATE", "CPU", "MEMORY"]
        show_list(page, headers, _stats_row, empty="No jobs yet.")


def _stats_row(view: Json) -> list[object]:
    def figure(metric: str, point: str, show: Callable[[float], str] = Duration.about) -> str | None:
        return show(view[metric][point]) if view[metric] else None

    rate = view["success_rate"]
    return [
        view["job"],
        view["runs"],
        sum(count for status, count in view["statuses"].items() if status in FAILURES),
        None if rate is None else format_percent(rate),
        figure("duration_seconds", "p50"),
        figure("duration_seconds", "p95"),
        figure("lateness_seconds", "p95"),
        figure("cpu_seconds", "p95"),
        figure("peak_memory", "max", format_size),
    ]


def write_csv(views: list[Json]) -> None:
    figures = [(metric, point) for metric in _METRICS for point in _POINTS]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["job", "runs", "since", "success_rate", *Status, *map("_".join, figures)])
    for view in views:
        row = [_as_text(view["job"]), view["runs"], view["since"], view["success_rate"]]
        row += [view["statuses"].get(status, 0) for status in Status]
        writer.writerow(row + [view[metric] and view[metric][point] for metric, point in figures])


def _as_text(name: str) -> str:
    """A spreadsheet would compute with a cell like =1+1, and turn the job 1e5 or 3-4 into a number or a date."""
    return name if name[0].isalpha() or name[0] == "_" else f"'{name}"


@connected
def audit(client: Client, limit: LimitOption = 50) -> None:
    """List who did what, the newest first."""
    headers = ["WHEN", "WHO", "ACTION", "GROUP", "OUTCOME", "TARGET"]
    show_list(client.page("/audit", limit), headers, _audit_row, empty="Nothing has been done yet.")


def _audit_row(entry: Json) -> list[object]:
    target = entry["target"] + (f" ({entry['detail']})" if entry["detail"] else "")
    cells = [entry[key] for key in ("user", "action", "group")]
    return [time_cell(entry["at"]), *cells, coloured(entry["outcome"]), target]
