"""What is kept of a result. Finished work never becomes an exception because of what it hands back."""

import subprocess
import sys
from datetime import date
from decimal import Decimal
from unittest.mock import Mock

import numpy as np
import pytest

from jobyard_sdk import BaseJob, Result
from jobyard_sdk.testing import run_job

NAN, LARGE = float("nan"), "x" * 2**20
CIRCULAR = {"n": 1}
CIRCULAR["self"] = CIRCULAR


class Broken:
    def tolist(self):
        raise OSError

    __str__ = tolist


def returning(returned, state=None, old_state=None):
    class Job(BaseJob):
        def run(self, ctx):
            ctx.state.update(state or {})
            return returned

    return run_job(Job, state=old_state)


def test_only_a_false_boolean_is_critical():
    falses = [False, (np.arange(3) > 5).all(), np.array(False)]
    assert {returning(each).status for each in falses} == {"critical"}
    others = [0, "", [], {}, [False], np.True_, np.int64(0), np.array(0.0), np.array([False, False])]
    assert {returning(each).status for each in others} == {"ok"}


@pytest.mark.parametrize("missing", [NAN, -np.inf, np.float32("nan"), Decimal("sNaN"), Decimal("Infinity")])
def test_a_number_that_is_not_finite_is_null(missing):
    result = Result.ok(value=[missing, np.array([1, NAN])], metrics={"rate": missing, "rows": np.int64(3)})
    run = returning(result, {"last": missing})
    assert (run.status, run.value) == ("ok", [None, [1, None]])
    assert (run.result.metrics, run.state) == ({"rows": 3}, {"last": None})


def test_a_key_that_has_a_usual_text_gets_it():
    run = returning({200: 1, np.int64(404): 2, date(2027, 1, 2): 3})
    assert (run.status, run.value) == ("ok", {"200": 1, "404": 2, "2027-01-02": 3})


LOSSES = {
    "value at ['rows'][1] could not be stored: object is not": ({"rows": [1, object()]}, {"rows": [1, None]}),
    "a key is tuple": ({(1, 2): 1, "n": 1}, {"n": 1}),
    "two keys are the same": ({1: "a", "1": "b"}, {"1": "a"}),
    "['self'] could not be stored: it contains itself": (CIRCULAR, {"n": 1, "self": None}),
    "['rows'] could not be stored: it is too large": ({"rows": LARGE, "n": 1}, {"n": 1}),
    "['b'] could not be stored: it is too large": ({"b": LARGE[:-20], "a": "x" * 30}, {"a": "x" * 30}),
    "value could not be stored: it is too large": ([[[[0] * 999] * 999] * 999], None),
    "4,300 digits": ([10**4300, 1], [None, 1]),
    "Broken raised OSError": ([Broken(), 1], [None, 1]),
    "Mock is not JSON": (Mock(), None),
    "generator is not JSON": ([(n for n in [1])], [None]),
    "95 more": ([object()] * 100, [None] * 100),
}


@pytest.mark.parametrize("message", LOSSES)
def test_what_a_value_cannot_hold_is_named_in_a_warning_and_the_rest_is_kept(message):
    value, kept = LOSSES[message]
    run = returning(value, {"cursor": 5})
    assert (run.status, run.value, run.state) == ("warning", kept, {"cursor": 5})
    assert message in run.message


def test_a_bad_metric_or_detail_is_a_warning():
    run = returning(Result.ok("done", detail=Broken(), metrics={"a": "3", "b": 10**400, "c": 1}))
    assert (run.status, run.result.metrics) == ("warning", {"c": 1})
    assert all(part in run.message for part in ("done", "['a']", "['b']", "the detail"))
    assert "must be a dict" in returning(Result.ok(metrics=[1])).message


def test_a_critical_result_stays_critical():
    run = returning(Result.critical("down", code=3, value=object()))
    assert (run.status, run.result.code) == ("critical", 3)
    assert run.message.startswith("down\nthe value could not be stored")


@pytest.mark.parametrize("bad", [object(), [1, object()], LARGE, CIRCULAR], ids=range(4))
def test_an_entry_of_state_that_cannot_be_stored_keeps_its_old_value(bad):
    run = returning(1, {"cursor": 5, "seen": bad, "new": bad}, {"cursor": 4, "seen": [1]})
    assert (run.status, run.value, run.state) == ("warning", 1, {"cursor": 5, "seen": [1]})
    assert "ctx.state at ['seen']" in run.message and "ctx.state at ['new']" in run.message


def test_a_run_that_yields_has_done_no_work():
    class Job(BaseJob):
        def run(self, ctx):
            yield

    assert run_job(Job).status == "exception"


def test_a_returned_generator_has_done_no_work():
    async def rows():
        yield

    for generator in ((n for n in [1]), rows()):
        run = returning(generator, {"cursor": 5})
        assert (run.status, run.state) == ("exception", {})
        assert "returned a generator" in run.message


@pytest.mark.parametrize("name", ["ok", "warning", "critical"])
def test_a_result_without_parentheses_is_an_exception(name):
    run = returning(getattr(Result, name))
    assert run.status == "exception" and f"write Result.{name}()" in run.message


@pytest.mark.parametrize(
    ("returned", "status", "has_comma"),
    [
        ([Result.ok("a"), Result.critical("bad")], "critical", False),
        ((Result.critical("bad"),), "critical", True),
        ((Result.ok("bad"),), "warning", True),
        ({"disk": [Result.critical("bad")]}, "warning", False),
        (Result.ok(value=Result.critical("bad")), "warning", False),
    ],
)
def test_a_result_inside_a_value_is_never_ok(returned, status, has_comma):
    run = returning(returned)
    assert (run.status, "stray comma" in run.message) == (status, has_comma)
    assert "return one Result" in run.message and "bad" in str(run.value)


def test_a_returned_command_that_failed_is_critical():
    run = returning(subprocess.run([sys.executable, "-c", "raise SystemExit(3)"], check=False))
    assert (run.status, run.result.code) == ("critical", 3)
    assert "return code 3" in run.message
    assert returning(subprocess.CompletedProcess([], 0)).status == "warning"


@pytest.mark.parametrize(
    ("given", "dtype", "text"),
    [
        ("2026-01-01", "datetime64[ns]", "2026-01-01T00:00:00.000000000"),
        ("2026-01-01", "datetime64[D]", "2026-01-01"),
        (5, "timedelta64[ns]", "5 nanoseconds"),
        (5, "timedelta64[M]", "5 months"),
        (5, "timedelta64[s]", "0:00:05"),
    ],
)
def test_numpy_times_are_text(given, dtype, text):
    times = np.array([given, "NaT"], dtype)
    records = np.array([(times[0], 1)], [("at", dtype), ("n", int)])
    run = returning([*times, np.array(times[0]), times.reshape(1, 2), {times[0]: 1}, records])
    assert (run.status, run.value) == ("ok", [text, None, text, [[text, None]], {text: 1}, [[text, 1]]])
