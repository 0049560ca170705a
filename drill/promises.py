"""The promises of docs/architecture.md, checked against what the jobs themselves wrote."""

import itertools
from collections import Counter

import psutil

from drill import pipeline
from tests.support.hosts import instant
from tests.support.waiting import wait_for


def no_process_is_left(home):
    """Finds workers and their children by their working directory, a data folder."""

    def survivors():
        return [
            p for p in psutil.process_iter(["cwd", "cmdline"]) if (p.info["cwd"] or "").startswith(str(home))
        ]

    wait_for(lambda: not survivors(), 10, "every process to end with its host")


def check_all(drill):
    host = drill.host
    pipeline.finish(host)
    host.command("stop", "*")
    wait_for(lambda: not host.runs(status="queued,running"), what="the last runs to end")
    runs = {run["id"]: run for run in host.runs()}
    starts = [line.split() for line in drill.starts.read_text().splitlines()]
    _each_due_time_starts_once(runs, starts)
    lone = {key: run for key, run in runs.items() if not run["job"].startswith(f"{pipeline.NAME}.")}
    _no_due_time_vanishes(
        {key: run for key, run in runs.items() if key in lone or run["trigger"] == "schedule"}
    )
    _rows_match_starts(host, lone, starts)
    drill.counts |= pipeline.check(host, drill.pipeline_starts)
    assert drill.manual_run_ids <= runs.keys(), "a run that was acknowledged has no row"
    assert drill.results.items() <= {(key, run["status"]) for key, run in runs.items()}, (
        "a result has changed"
    )
    assert drill.broken_versions.isdisjoint(version for *_, version in starts), "a broken release ran"
    _each_alert_arrives_in_order(host, drill.hook)
    assert "Traceback" not in host.output, host.output[host.output.find("Traceback") - 500 :][:3000]
    drill.counts |= {"runs": len(runs), "alerts": len({alert["id"] for alert in drill.hook.received})}
    drill.counts |= Counter(run["status"] for run in runs.values())


def _each_due_time_starts_once(runs, starts):
    for key in (lambda start: start[2], lambda start: (start[0], start[1], runs[int(start[2])]["trigger"])):
        twice = [what for what, count in Counter(map(key, starts)).items() if count > 1]
        assert not twice, f"these started twice: {twice}"


def _no_due_time_vanishes(runs):
    """For the jobs that were never stopped, the rows cover every interval from the first to the last."""
    spans = {}
    for run in runs.values():
        if not run["job"].endswith("switched"):
            first = instant(run["scheduled_for"])
            is_range = run["status"] == "skipped" and run["value"]
            spans.setdefault(run["job"], []).append(
                (first, instant(run["value"]["to"]) if is_range else first)
            )
    for job, covered in spans.items():
        steps = {round(later[0] - earlier[1], 3) for earlier, later in itertools.pairwise(sorted(covered))}
        assert len(steps) == 1, f"{job} has gaps or duplicates: {steps}"


def _rows_match_starts(host, runs, starts):
    started = {int(run_id) for _, _, run_id, _ in starts}
    assert started <= runs.keys(), "something ran that has no row"
    for run in runs.values():
        if run["status"] in ("ok", "critical"):
            assert run["id"] in started, f"it never ran: {run}"
        else:
            assert run["status"] in ("lost", "crashed", "cancelled", "skipped"), run
            assert run["status"] != "skipped" or run["id"] not in started, f"it ran: {run}"
    for run in [run for run in runs.values() if run["status"] == "ok"][::25]:
        own = host.log(run).partition("jobyard: this run left")[0]
        assert own == f"run {run['id']}\n", f"its log is incomplete: {run}"


def _each_alert_arrives_in_order(host, hook):
    wait_for(lambda: not host.items("/notifiers")[0]["pending"], what="the outbox to empty")
    made = [delivery["id"] for delivery in reversed(host.items("/deliveries"))]
    alerts = list({alert["id"]: alert for alert in hook.received}.values())
    assert made and [alert["id"] for alert in alerts][-len(made) :] == made
    last = {}
    for alert in (alert for alert in alerts if alert["job"]):
        key = alert["event"], alert["status"], alert["code"]
        assert key != last.get(alert["job"]), f"sent twice: {alert}"
        assert alert["event"] != "recovery" or alert["job"] in last, f"a recovery with no failure: {alert}"
        last[alert["job"]] = key
