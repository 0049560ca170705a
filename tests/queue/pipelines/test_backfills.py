import pytest

from jobyard.model.errors import Conflict, Refused
from jobyard.model.timestamps import rfc3339
from jobyard.operations.pipelines import backfills
from tests.support.waiting import wait_for

NIGHTLY = {"first": {"schedule": "0 2 * * *"}, "second": {"after": "first"}}


def begin(pipeline, first="2027-02-01", last="2027-02-05", job="first", **options):
    return pipeline.engine.do(backfills.begin_backfill, f"p.{job}", first, last, **options)


def ended(pipeline, backfill):
    wait_for(lambda: pipeline.engine.do(backfills.get_backfill, backfill.id).finished_at)
    return pipeline.engine.do(backfills.get_backfill, backfill.id)


def test_it_runs_one_execution_at_a_time_the_oldest_first_and_keeps_the_state(pipeline):
    pipeline.upload(**NIGHTLY)
    pipeline.hours(2)
    assert ended(pipeline, begin(pipeline)).counts == {"ok": 5}
    runs = sorted(pipeline.runs("first")[1:] + pipeline.runs("second")[1:], key=lambda run: run.started_at)
    assert [(run.job, run.value) for run in runs] == [
        (job, f"0{day} 02:00") for day in range(1, 6) for job in ("p.first", "p.second")
    ]
    assert pipeline.engine.state("p.second") == {0: {"last": "01 02:00"}}


def test_it_holds_up_no_due_time_and_survives_a_restart(pipeline):
    pipeline.upload(**NIGHTLY)
    pipeline.mark("hold-first")
    backfill = begin(pipeline, parallel=2)
    pipeline.engine.advance(7200)
    pipeline.wait_for("first", ["running"] * 3)
    with pytest.raises(Conflict, match="still running some of these"):
        begin(pipeline, "2027-02-05", "2027-02-06")
    pipeline.engine.stop()
    pipeline.mark()
    pipeline.engine.start()
    assert sum(ended(pipeline, backfill).counts.values()) == 5
    assert [run.value for run in pipeline.runs("second") if run.value] == ["03 02:00", "04 02:00", "05 02:00"]


@pytest.mark.parametrize("how", ["cancel", "stop --now"])
def test_it_can_be_cancelled(pipeline, how):
    pipeline.upload(**NIGHTLY)
    pipeline.mark("hold-first")
    backfill = begin(pipeline)
    if how == "cancel":
        pipeline.engine.do(backfills.cancel_backfill, backfill.id)
    else:
        pipeline.engine.command("stop", "p.first", now=True)
    assert (ended(pipeline, backfill).status, pipeline.statuses("first")) == ("cancelled", ["cancelled"])


def test_a_join_gets_each_days_own_input_whichever_side_is_backfilled_first(pipeline):
    pipeline.upload(**NIGHTLY, other={"schedule": "0 3 * * *"}, join={"after": ["second", "other"]})
    assert ended(pipeline, begin(pipeline, last="2027-02-02")).status == "skipped"
    assert pipeline.runs("join")[0].message.endswith(
        "did not run for 2027-02-01 03:00 UTC; backfill p.other for that time"
    )
    ended(pipeline, begin(pipeline, last="2027-02-03", job="other"))
    ended(pipeline, begin(pipeline, "2027-02-03", "2027-02-03"))
    pipeline.settle()
    assert [pipeline.inputs(run) for run in pipeline.runs("join")[2:]] == [
        {"second": f"0{day} 02:00", "other": f"0{day} 03:00"} for day in (1, 2, 3)
    ]


def test_the_dates_are_the_jobs_own_and_an_interval_keeps_its_rhythm(pipeline):
    pipeline.engine.upload(jobs={"first": {"schedule": "@every 8h", "timezone": "Asia/Tokyo"}})
    times = begin(pipeline, last="2027-02-01", dry_run=True).times
    assert [rfc3339(time)[5:16] for time in times] == ["01-31T16:30", "02-01T00:30", "02-01T08:30"]
    assert pipeline.runs("first") == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"first": "2027-02-06"}, "swap them"),
        ({"first": "2027-02-01T03:00", "last": "2027-02-01"}, "never due"),
        ({"first": "1990-01-01"}, "more than 10,000 due times; end at 2017-05-18"),
        ({"first": "2027-04-01", "last": "2027-04-02"}, "in the future"),
        ({"first": "yesterday"}, "is not a time"),
        ({"job": "second"}, r"backfill p\.first"),
        ({"parallel": 0}, "from 1 to"),
    ],
)
def test_a_bad_request_gets_the_cause_and_the_fix(pipeline, options, message):
    pipeline.upload(**NIGHTLY)
    with pytest.raises(Refused, match=message):
        begin(pipeline, **options)
