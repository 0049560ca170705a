"""The SDK as a plugin's own tests use it."""

import asyncio
import logging
import os
import sys
from datetime import date

import pytest
from pydantic import BaseModel

from jobyard_sdk import BaseJob, Result, Upstream
from jobyard_sdk.testing import run_job


def job_that(run):
    return type("Job", (BaseJob,), {"run": lambda self, ctx: run(ctx)})


class Counter(BaseJob):
    class Settings(BaseModel):
        step: int

    def setup(self):
        print("setup")

    async def run(self, ctx):
        await asyncio.sleep(0)
        ctx.state["count"] = ctx.state.get("count", 0) + ctx.settings.step
        ctx.log.info("counted")
        logging.getLogger("library").warning("careful")
        os.system("echo child")
        ctx.progress(2, "done")
        return (Result.ok if ctx.settings.step > 0 else Result.critical)("counted", value=date(2027, 1, 2))

    def teardown(self):
        print("teardown")


def test_it_gives_the_result_log_state_and_progress():
    run = run_job(Counter, settings={"step": "2"}, state={"count": 1})
    assert run.result == Result.ok("counted", value="2027-01-02")
    assert (run.status, run.message, run.value) == ("ok", "counted", "2027-01-02")
    assert (run.state, run.progress) == ({"count": 3}, [(1.0, "done")])
    assert [line.split()[-1] for line in run.log.splitlines()] == [
        "setup",
        "counted",
        "careful",
        "child",
        "teardown",
    ]


def test_a_failed_run_keeps_the_old_state():
    assert run_job(Counter, settings={"step": -1}, state={"count": 1}).state == {"count": 1}


def test_invalid_settings_are_an_exception_that_names_the_setting():
    run = run_job(Counter)
    assert (run.status, "settings.step: is missing" in run.message) == ("exception", True)


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (lambda ctx: 0, "ok", ""),
        (lambda ctx: False, "critical", "False"),
        (lambda ctx: sys.exit(), "ok", ""),
        (lambda ctx: sys.exit("no input"), "exception", "no input"),
        (lambda ctx: {}["key"], "exception", "KeyError: 'key'"),
        (lambda ctx: object(), "warning", "the value could not be stored"),
        (lambda ctx: setattr(ctx, "state", []), "warning", "it must be a dict"),
        (lambda ctx: Result.ok(metrics={"rows": "3"}), "warning", "must be a number"),
        (lambda ctx: Result.ok(metrics={"rate": float("inf")}), "ok", ""),
        (lambda ctx: Result.ok(code=2**63), "exception", "64 bits"),
        (lambda ctx: Result.warning(OSError("full")), "warning", "full"),
    ],
)
def test_it_follows_a_workers_rules(body, status, message):
    run = run_job(job_that(body))
    assert (run.status, message in run.message) == (status, True)


def test_it_runs_in_the_data_dir_and_restores_the_process(tmp_path):
    def body(ctx):
        logging.basicConfig()
        ctx.sleep(600)
        return [os.getcwd(), os.environ["REGION"], ctx.cancelled]

    before = os.getcwd(), dict(os.environ), list(logging.root.handlers), logging.root.level
    run = run_job(job_that(body), env={"REGION": "emea"}, data_dir=tmp_path, cancelled=True)
    assert run.value == [str(tmp_path), "emea", True]
    assert (os.getcwd(), dict(os.environ), logging.root.handlers, logging.root.level) == before


def attaching(name, text, result=None):
    def run(ctx):
        (ctx.data_dir / "draft").write_text(text)
        ctx.attach("draft", name)
        return result

    return run_job(job_that(run))


def seen(ctx):
    fetch = ctx.upstream["fetch"]
    return [
        fetch.status,
        fetch.message,
        fetch.value,
        {name: path.read_text() for name, path in fetch.files.items()},
    ]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ((1, 2), ["ok", "", [1, 2], {}]),
        ([], ["ok", "", [], {}]),
        (Result.warning("late", value=3), ["warning", "late", 3, {}]),
        (Upstream("timeout", "slow"), ["timeout", "slow", None, {}]),
        ([Result.warning("a", value=1), Result.critical("b"), 3], ["critical", "b", [1, None, 3], {}]),
    ],
)
def test_an_upstream_may_be_a_value_a_result_or_a_list_of_results(given, expected):
    assert run_job(job_that(seen), upstream={"fetch": given}).value == expected


def test_attached_files_outlive_the_run_and_are_handed_on_as_copies():
    first = attaching("a.csv", "one", Result.ok("done", value=7))
    run_job(job_that(lambda ctx: ctx.upstream["fetch"].files["a.csv"].unlink()), upstream={"fetch": first})
    assert first.files["a.csv"].read_text() == "one"
    assert run_job(job_that(seen), upstream={"fetch": first}).value == ["ok", "done", 7, {"a.csv": "one"}]
    items = [first, attaching("b.csv", "two"), attaching("a.csv", "three")]
    files = run_job(job_that(seen), upstream={"fetch": items}).value[3]
    assert files == {"0/a.csv": "one", "b.csv": "two", "2/a.csv": "three"}


def test_inputs_go_through_json():
    given = {1: (date(2027, 1, 31),)}
    job = job_that(lambda ctx: repr([ctx.payload, ctx.item, ctx.upstream["fetch"].value]))
    run = run_job(job, payload=given, item=given, upstream={"fetch": given})
    assert run.value == repr([{"1": ["2027-01-31"]}] * 3)


def test_a_missing_or_bad_input_names_the_fix():
    assert "give run_job upstream={" in run_job(job_that(seen)).message
    with pytest.raises(TypeError, match="needs the name of each job"):
        run_job(job_that(seen), upstream=Result.ok())
    with pytest.raises(Exception, match=r"the payload at \['at'\].*object is not JSON"):
        run_job(job_that(seen), payload={"at": object()})
