import pytest

from jobyard.engine import step_inputs
from jobyard.operations.jobs import job_editing
from jobyard.operations.runs import run_control
from jobyard.queue.pipelines import step_results
from jobyard.workers.process.worker import Worker
from tests.support.waiting import wait_for

BODY = """
scope = dict(globals(), ctx=ctx)
exec(ctx.settings["first"], scope)
return eval(ctx.settings["value"], scope)
"""


def step(value, first="", **keys):
    return {"settings": {"value": value, "first": first}} | keys


def run_all(engine, job, **options):
    run = engine.run(job, **options)
    engine.wait_until_idle()
    return run


def values(engine, job):
    runs = engine.runs(job)
    assert {(run.status, run.message) for run in runs} == {("ok", "")}
    return [run.value for run in runs]


def test_a_step_is_given_the_payload_and_the_results_that_it_follows(engine):
    seen = "[ctx.payload, ctx.item, {j: [r.status, r.message, r.value, r.files] for j, r in ctx.upstream.items()}]"
    jobs = {"a": step("Result.warning('é', value={'n': ctx.payload['n']})"), "b": step(seen, after=["a"])}
    engine.upload(BODY, jobs=jobs | {"lone": step(seen)})
    run_all(engine, "p.a", payload={"n": 1})
    run_all(engine, "p.lone")
    run_all(engine, "p.lone", payload=0)
    assert values(engine, "p.b") == [[{"n": 1}, None, {"p.a": ["warning", "é", {"n": 1}, {}]}]]
    assert values(engine, "p.lone") == [[None, None, {}], [0, None, {}]]


def test_an_upstream_is_named_as_any_job_is(engine):
    names = "[ctx.upstream[name].value for name in ('a', 'P.A', 'p.a', 'Derived')] + ['c' in ctx.upstream]"
    engine.upload(BODY, jobs={"a": step("[ctx.job]"), "b": step(names)})
    engine.do(job_editing.create_job, "derived", {"uses": "p.a", "after": ["p.a"]})
    engine.do(job_editing.edit_job, "p.b", {"after": ["p.a", "derived"]})
    run_all(engine, "p.a")
    assert values(engine, "p.b") == [[["p.a"], ["p.a"], ["p.a"], ["derived"], False]]


def test_a_missing_result_says_why(engine):
    jobs = {
        "a": step("1"),
        "slow": step("ctx.sleep(600)", after=["a"]),
        "any": step("ctx.upstream['slow']", after_any=["a", "slow"]),
        "other": step("ctx.upstream['slow']", after=["a"]),
        "b": step("ctx.upstream['a'].value", after=["a"]),
    }
    engine.upload(BODY, jobs=jobs)
    engine.run("p.a")
    wait_for(lambda: all(run.finished_at for job in ("p.any", "p.other", "p.b") for run in engine.runs(job)))
    wait_for(lambda: [run.status for run in engine.runs("p.b")] == ["ok"])
    engine.do(run_control.cancel_run, engine.runs("p.slow")[0].id)
    run_all(engine, "p.b")
    assert "no result of p.slow: that job has not ended" in engine.runs("p.any")[0].message
    assert "does not follow slow; it follows p.a" in engine.runs("p.other")[0].message
    assert "started by hand" in (message := engine.runs("p.b")[1].message)
    assert f"jobyard rerun {engine.runs('p.b')[0].id}" in message


def test_each_item_has_its_own_state_and_its_own_copy_of_the_inputs(engine):
    change = (
        "ctx.payload.append(9); ctx.upstream['a'].value.append(9); ctx.state['n'] = ctx.state.get('n', 0) + 1"
    )
    jobs = {
        "a": step("ctx.payload"),
        "each": step(
            "[ctx.item, ctx.state['n'], ctx.payload, ctx.upstream['a'].value]", change, for_each="a"
        ),
        "join": step("ctx.upstream['each'].value", after=["each"]),
    }
    engine.upload(BODY, jobs=jobs)
    run_all(engine, "p.a", payload=[0, None])
    run_all(engine, "p.a", payload=["x", 0])
    first, second = [[0, None, 9]] * 2, [["x", 0, 9]] * 2
    assert values(engine, "p.join") == [
        [[0, 1, *first], [None, 1, *first]],
        [["x", 1, *second], [0, 2, *second]],
    ]
    assert engine.services.fleet.retired_workers() == []


def test_the_inputs_of_many_items_are_read_once_and_sent_to_each_worker_once(engine, monkeypatch):
    reads, sent = [], []
    read, send = step_inputs.upstream_results, Worker._send
    monkeypatch.setattr(step_inputs, "upstream_results", lambda *a: reads.append(a[2]) or read(*a))
    monkeypatch.setattr(Worker, "_send", lambda worker, *m: sent.append((worker, m[0])) or send(worker, *m))
    engine.configure("[host]\nmax_runs = 1")
    engine.upload(BODY, jobs={"a": step("list(range(200))"), "each": step("len(ctx.payload)", for_each="a")})
    run_all(engine, "p.a", payload="x" * 500_000)
    assert values(engine, "p.each") == [500_000] * 200
    assert reads == ["p.a", "p.each"]
    receivers = [worker for worker, kind in sent if kind == "inputs"]
    assert len(receivers) <= len(set(receivers)) + 1


@pytest.mark.parametrize("shards", [1, 2])
def test_a_step_whose_inputs_cannot_be_given_whole_does_not_start(engine, monkeypatch, shards):
    monkeypatch.setattr(step_results, "MAX_INPUT_SIZE", 10)
    engine.upload(BODY, jobs={"a": step("['x' * 20]"), "b": step("1", after=["a"], shards=shards)})
    run_all(engine, "p.a")
    wait_for(lambda: [run.status for run in engine.runs("p.b")] == ["exception"] * shards)
    assert "hand on files with ctx.attach" in engine.runs("p.b")[0].message
